"""RuntimeService: what projects publish."""

import asyncio
import time
from collections.abc import Sequence

import msgspec

from datasphere_api.v1 import common_pb2
from datasphere_api.v1 import runtime_pb2 as pb
from sap_backend.answers.paging import page_of
from sap_backend.coverage import coverage_of
from sap_backend.errors import BackendError, NotFound
from sap_backend.runtime import agents, knowledge, queries, workflows
from sap_backend.runtime.project_files import AgentFile, TableEntry, ToolFile
from sap_backend.runtime.projects import Shelf
from sap_backend.runtime.published import Published, published
from sap_backend.runtime.tables import Table, all_described
from sap_backend.runtime.visit import SOME_UNLOADED, Visit, visit, visits
from sap_backend.sap.edm import Field
from sap_backend.services.call import Call
from sap_backend.settings.model import AGENTS
from sap_backend.tasks import all_of

_Line = tuple[Visit, TableEntry | None, Table | None, Field | None]
"""One column, or a table or project that has none."""

_MOST_PROBLEMS = 10


async def _shelf(call: Call) -> Shelf:
    projects = call.backend.projects
    return projects.if_fresh() or await asyncio.to_thread(projects.current)


async def list_projects(request: pb.ListProjectsRequest, call: Call) -> pb.ListProjectsResponse:
    shelf = await _shelf(call)
    # They name files, so they are for the person who can mend them.
    warnings = [problem[:500] for problem in shelf.problems[:_MOST_PROBLEMS]] if call.caller.is_local else []
    if call.caller.is_local and not call.backend.settings.projects_dir:
        warnings.append("No project is published, because DSP_PROJECTS_DIR is not set.")
    one = request.project_id or (call.pinned_project and not warnings)
    mine = [visit(call, shelf, request.project_id)] if one else visits(call, shelf)
    lines: list[_Line] = []
    gaps = [] if one else _unloaded_projects(call, shelf)
    for own, tables in zip(mine, await all_of(map(all_described, mine)), strict=True):
        lines += [] if tables else [(own, None, None, None)]
        for entry, table in tables:
            if isinstance(table, BackendError):
                subject = f"{own.project.id}/{entry.name}"
                gaps.append(
                    common_pb2.Gap(
                        reason=common_pb2.GAP_REASON_UNAVAILABLE, subject=subject, detail=table.message
                    )
                )
                lines.append((own, entry, None, None))
            else:
                lines += [(own, entry, table, column) for column in table.columns or [None]]

    def build(shown: Sequence[_Line], page: common_pb2.Page) -> pb.ListProjectsResponse:
        response = pb.ListProjectsResponse(
            page=page, coverage=coverage_of(gaps, time.time()), warnings=warnings
        )
        for own, entry, table, column in shown:
            if not response.items or response.items[-1].id != own.project.id:
                file = own.project.file
                response.items.add(
                    id=own.project.id, name=file.name or own.project.id, description=file.description
                )
            listed = response.items[-1].tables
            if entry and (not listed or listed[-1].name != entry.name):
                listed.append(_table_info(entry, table))
            if column:
                listed[-1].columns.append(_field_info(column))
        return response

    return page_of(lines, request, build)


def _unloaded_projects(call: Call, shelf: Shelf) -> list[common_pb2.Gap]:
    causes = shelf.unloaded
    if causes and not call.caller.is_local:
        causes = {"projects": SOME_UNLOADED}
    return [
        common_pb2.Gap(reason=common_pb2.GAP_REASON_MALFORMED, subject=project, detail=cause[:500])
        for project, cause in causes.items()
    ]


def _table_info(entry: TableEntry, table: Table | None) -> pb.TableInfo:
    return pb.TableInfo(
        name=entry.name,
        label=table.label if table else entry.label,
        description=entry.description,
        aggregates=bool(table and table.asset.analytical),
        parameters=map(_field_info, table.open_parameters if table else ()),
    )


def _field_info(field: Field) -> pb.FieldInfo:
    label = "" if field.label == field.name else field.label
    return pb.FieldInfo(
        name=field.name, label=label, type=field.type, measure=field.measure, default=field.default or ""
    )


async def search_knowledge(request: pb.SearchKnowledgeRequest, call: Call) -> pb.SearchKnowledgeResponse:
    return await knowledge.search(
        visit(call, await _shelf(call), request.project_id), request.query, request.max_results
    )


async def query_smart_table(request: pb.QuerySmartTableRequest, call: Call) -> pb.QuerySmartTableResponse:
    return await queries.query(visit(call, await _shelf(call), request.project_id), request)


async def _published(call: Call) -> dict[str, Published]:
    return published(visits(call, await _shelf(call)), with_agents=call.backend.model is not None)


async def _named(call: Call, name: str, kind: type[ToolFile | AgentFile]) -> Published:
    tool = (await _published(call)).get(name)
    if not tool or not isinstance(tool.file, kind):
        raise NotFound(f"You have no tool {name}. List the tools again; they change with the projects.")
    return tool


async def list_published(request: pb.ListPublishedRequest, call: Call) -> pb.ListPublishedResponse:
    return pb.ListPublishedResponse(
        items=[
            pb.PublishedTool(
                name=name,
                description=tool.description,
                input_schema=msgspec.json.encode(tool.input_schema),
                project_id=tool.visit.project.id,
            )
            for name, tool in (await _published(call)).items()
        ]
    )


async def run_tool(request: pb.RunToolRequest, call: Call) -> pb.RunToolResponse:
    return await workflows.run(await _named(call, request.tool, ToolFile), request.inputs)


async def ask_agent(request: pb.AskAgentRequest, call: Call) -> pb.AskAgentResponse:
    if not call.backend.model:
        cause = call.backend.settings.faults.get(AGENTS, "DSP_MODEL_BASE_URL and DSP_MODEL_NAME are not set.")
        raise NotFound(f"There are no ask_ tools. {cause}")
    agent = await _named(call, request.tool, AgentFile)
    return await agents.ask(agent, request, call.backend.model, call.backend.chats)
