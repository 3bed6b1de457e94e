"""run_<tool>: a project's saved query or workflow."""

from datasphere_api.v1 import runtime_pb2 as pb
from sap_backend.projects import workflows
from sap_backend.projects.project_files import ToolFile
from sap_backend.tools.call import Call


async def run_tool(request: pb.RunToolRequest, call: Call) -> pb.RunToolResponse:
    return await workflows.run(await call.published_tool(request.tool, ToolFile), request.inputs)
