"""What every tool gets beside its request."""

from dataclasses import dataclass

from sap_backend.domain.errors import NotFound
from sap_backend.environments.context import CallContext
from sap_backend.projects.access import ProjectAccess, accessible_projects, project_access, withheld_projects
from sap_backend.projects.catalog import ProjectLoader
from sap_backend.projects.chats import Chats
from sap_backend.projects.language_model import LanguageModel
from sap_backend.projects.project_files import AgentFile, ToolFile
from sap_backend.projects.published import PublishedTool, published


@dataclass(frozen=True, slots=True, kw_only=True)
class Call(CallContext):
    projects: ProjectLoader
    chats: Chats
    model: LanguageModel | None

    async def project(self, project_id: str) -> ProjectAccess:
        """Raises: BackendError"""
        return project_access(self, await self.projects.load(), project_id)

    async def published_tools(self) -> dict[str, PublishedTool]:
        projects = accessible_projects(self, await self.projects.load())
        return published(projects, with_agents=self.model is not None)

    async def published_tool(self, name: str, kind: type[ToolFile | AgentFile]) -> PublishedTool:
        """Raises: NotFound"""
        tool = (await self.published_tools()).get(name)
        if not tool or not isinstance(tool.file, kind):
            for cause in withheld_projects(self, await self.projects.load()).values():
                raise cause  # The tool may be one of theirs.
            raise NotFound(f"You have no tool {name}. List the tools again; they change with the projects.")
        return tool
