"""One function for each RPC, named like it in snake case, in one module for each gRPC service."""
