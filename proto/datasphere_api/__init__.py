"""The gRPC contract between the two services, and what both derive from it."""
