"""The MCP server. It holds no SAP credential, and turns each tool call into one RPC."""

import os

# With gRPC's fork handlers on, some child processes crash as they start. It reads this on import.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
