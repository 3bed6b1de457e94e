"""What an agent can do: the tools that its file names, in its own project, with the caller's rights."""

from typing import Any

import msgspec

from datasphere_api.arguments import to_request
from datasphere_api.errors import CallError
from datasphere_api.plain import to_plain
from datasphere_api.tools import TOOLS
from datasphere_api.v1 import common_pb2
from datasphere_api.v1 import runtime_pb2 as pb
from sap_backend.domain.errors import InvalidArgument, SignInRequired
from sap_backend.projects import knowledge, queries, workflows
from sap_backend.projects.access import ProjectAccess
from sap_backend.projects.catalog import own_name
from sap_backend.projects.language_model import Function
from sap_backend.projects.project_files import AgentFile
from sap_backend.projects.published import published, slug

BUILT_IN = ("search_knowledge", "query_smart_table")

_RESULT_BYTES = 12_000  # Several results must fit the model's context.


def refers_to(listed: str, own: str) -> bool:
    """An agent's file may name a project's tool with or without run_."""
    return slug(own) in (slug(listed), slug(listed.removeprefix("run_")))


class AgentTools:
    def __init__(self, access: ProjectAccess, agent: AgentFile) -> None:
        self.sources: dict[str, None] = {}
        self.gaps: list[common_pb2.Gap] = []
        self._failures: dict[str, common_pb2.Gap] = {}
        self._access = access
        self._built_in = [name for name in BUILT_IN if name in agent.tools]
        self._saved = {
            name: tool
            for name, tool in published([access], with_agents=False).items()
            if any(refers_to(listed, own_name(tool.path, tool.file)) for listed in agent.tools)
        }

    @property
    def reads_tables(self) -> bool:
        return "query_smart_table" in self._built_in

    def all_gaps(self) -> list[common_pb2.Gap]:
        return [*self.gaps, *self._failures.values()]

    def offered(self) -> list[dict[str, Any]]:
        described = {name: (tool.description, tool.input_schema) for name, tool in self._saved.items()}
        for name in self._built_in:
            schema = TOOLS[name]["inputSchema"]
            properties = {key: value for key, value in schema["properties"].items() if key != "project_id"}
            described[name] = (TOOLS[name]["description"], schema | {"properties": properties})
        return [
            {"type": "function", "function": {"name": name, "description": text, "parameters": schema}}
            for name, (text, schema) in described.items()
        ]

    async def use(self, function: Function) -> str:
        """The result or the error, as JSON for the model."""
        try:
            result = await self._call(function)
        except SignInRequired:
            raise  # Only the caller can mend it, and the model would answer without the rows.
        except CallError as error:
            known = function.name if function.name in (*self._built_in, *self._saved) else "tool"
            failure = common_pb2.Gap(
                reason=common_pb2.GAP_REASON_UNAVAILABLE, subject=known, detail=error.message[:300]
            )
            # A mistake in the arguments is no gap once the model has put it right.
            if error.reason == InvalidArgument.REASON:
                self._failures[known] = failure
            else:
                self.gaps.append(failure)
            return msgspec.json.encode({"error": error.message}).decode()
        self._failures.pop(function.name, None)
        self._failures.pop("tool", None)
        self.gaps += result.coverage.gaps
        for part in (
            (*result.earlier_steps, result.result) if isinstance(result, pb.RunToolResponse) else [result]
        ):
            self.sources |= dict.fromkeys(passage.source for passage in getattr(part, "items", ()))
            if table := getattr(part, "table", ""):
                self.sources[f"table:{table}"] = None
        return msgspec.json.encode(to_plain(result)).decode()

    async def _call(
        self, function: Function
    ) -> pb.RunToolResponse | pb.QuerySmartTableResponse | pb.SearchKnowledgeResponse:
        wire = function.json
        if function.name in self._saved:
            return await workflows.run(self._saved[function.name], wire, _RESULT_BYTES)
        if function.name not in self._built_in:
            raise InvalidArgument(
                f"There is no such tool. Yours are: {', '.join([*self._built_in, *self._saved])}."
            )
        arguments = queries.json_object(wire, "The arguments")
        if arguments.pop("project_id", None) not in (None, "", self._access.project.id):
            raise InvalidArgument("You can read only your own project. Leave project_id out.")
        if function.name == "search_knowledge":
            asked = self._checked(pb.SearchKnowledgeRequest, arguments)
            return await knowledge.search(self._access, asked.query, asked.max_results, _RESULT_BYTES)
        return await queries.query(
            self._access, self._checked(pb.QuerySmartTableRequest, arguments), _RESULT_BYTES
        )

    def _checked(self, kind: Any, arguments: dict[str, Any]) -> Any:
        request = to_request(kind.DESCRIPTOR, arguments)
        self._access.call.validate(request)
        return request
