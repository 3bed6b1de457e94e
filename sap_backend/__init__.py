"""The service that holds the credentials and talks to SAP Datasphere."""

import os

# With gRPC's fork handlers on, some child processes crash as they start. It reads this on import.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
