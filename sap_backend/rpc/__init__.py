"""The gRPC edge. Every RPC passes through `handler`, so none can skip a check."""
