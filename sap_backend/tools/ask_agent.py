"""ask_<agent>: one turn of a chat with a project's agent."""

from datasphere_api.v1 import runtime_pb2 as pb
from sap_backend.domain.errors import NotFound
from sap_backend.projects import agents
from sap_backend.projects.project_files import AgentFile
from sap_backend.settings.model import AGENTS
from sap_backend.tools.call import Call


async def ask_agent(request: pb.AskAgentRequest, call: Call) -> pb.AskAgentResponse:
    if not call.model:
        cause = call.settings.faults.get(AGENTS, "DSP_MODEL_BASE_URL and DSP_MODEL_NAME are not set.")
        raise NotFound(f"There are no ask_ tools. {cause}")
    return await agents.ask(
        await call.published_tool(request.tool, AgentFile), request, call.model, call.chats
    )
