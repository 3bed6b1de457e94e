"""Print what an object in DEV is built on: python grpc_client.py ADDRESS SPACE NAME, with DSP_API_KEY set."""

import os
import sys

import grpc
from google.rpc.error_details_pb2 import ErrorInfo
from grpc_status import rpc_status

from datasphere_api.v1 import common_pb2, lineage_pb2, lineage_pb2_grpc

address, space, name = sys.argv[1:]
request = lineage_pb2.GetDependenciesRequest(
    environment=common_pb2.ENVIRONMENT_DEV, space=space, technical_name=name
)
credential = [("authorization", f"Bearer {os.environ['DSP_API_KEY']}")]

# Beyond this machine: grpc.secure_channel(address, grpc.ssl_channel_credentials())
with grpc.insecure_channel(address) as channel:
    try:
        reply = lineage_pb2_grpc.LineageServiceStub(channel).GetDependencies(
            request, metadata=credential, timeout=60
        )
    except grpc.RpcError as error:
        info = ErrorInfo(reason=error.code().name)
        if status := rpc_status.from_call(error):
            status.details[0].Unpack(info)
        sys.exit(f"{info.reason}: {error.details()}")

for edge in reply.edges:
    print(edge.dependent, "->", edge.referenced)
for gap in reply.coverage.gaps:
    print("not seen:", gap.subject, gap.detail)
