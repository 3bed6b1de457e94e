"""Rows of a project's table."""

from datasphere_api.v1 import runtime_pb2 as pb
from sap_backend.projects import queries
from sap_backend.tools.call import Call


async def query_smart_table(request: pb.QuerySmartTableRequest, call: Call) -> pb.QuerySmartTableResponse:
    return await queries.query(await call.project(request.project_id), request)
