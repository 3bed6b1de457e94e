"""How far the index has come. A frontend polls this during a long call."""

from datasphere_api.v1 import lineage_pb2 as pb
from sap_backend.tools.call import Call


async def get_index_progress(request: pb.GetIndexProgressRequest, call: Call) -> pb.GetIndexProgressResponse:
    done, total, space = call.environment(request.environment).index_progress()
    return pb.GetIndexProgressResponse(done=done, total=total, space=space)
