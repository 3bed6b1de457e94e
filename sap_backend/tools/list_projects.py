"""The caller's projects, with their tables and columns."""

import time
from collections.abc import Sequence

from datasphere_api.v1 import common_pb2
from datasphere_api.v1 import runtime_pb2 as pb
from sap_backend.domain.coverage import coverage_of
from sap_backend.domain.errors import BackendError
from sap_backend.graph.paging import page_of
from sap_backend.plumbing.concurrency import all_of
from sap_backend.projects.access import (
    SOME_UNLOADED,
    ProjectAccess,
    accessible_projects,
    project_access,
    withheld_projects,
)
from sap_backend.projects.catalog import ProjectCatalog
from sap_backend.projects.project_files import TableEntry
from sap_backend.projects.tables import Table, describe_tables
from sap_backend.sap.edm import Field
from sap_backend.tools.call import Call

_Line = tuple[ProjectAccess, TableEntry | None, Table | None, Field | None]
"""One column, or a table or project that has none."""

_MAX_PROBLEMS = 10


async def list_projects(request: pb.ListProjectsRequest, call: Call) -> pb.ListProjectsResponse:
    catalog = await call.projects.load()
    # They name files, so they are for the person who can mend them.
    warnings = [problem[:500] for problem in catalog.problems[:_MAX_PROBLEMS]] if call.caller.is_local else []
    if call.caller.is_local and not call.settings.projects_dir:
        warnings.append("No project is published, because DSP_PROJECTS_DIR is not set.")
    one = request.project_id or (call.pinned_project and not warnings)
    mine = [project_access(call, catalog, request.project_id)] if one else accessible_projects(call, catalog)
    lines: list[_Line] = []
    gaps = [] if one else _unloaded_projects(call, catalog)
    if not one and (withheld := withheld_projects(call, catalog)):
        # Their names are for members of the space.
        gaps += [
            common_pb2.Gap(reason=common_pb2.GAP_REASON_UNAVAILABLE, subject="projects", detail=message)
            for message in dict.fromkeys(cause.message for cause in withheld.values())
        ]
    for access, tables in zip(mine, await all_of(map(describe_tables, mine)), strict=True):
        lines += [] if tables else [(access, None, None, None)]
        for entry, table in tables:
            if isinstance(table, BackendError):
                subject = f"{access.project.id}/{entry.name}"
                gaps.append(
                    common_pb2.Gap(
                        reason=common_pb2.GAP_REASON_UNAVAILABLE, subject=subject, detail=table.message
                    )
                )
                lines.append((access, entry, None, None))
            else:
                lines += [(access, entry, table, column) for column in table.columns or [None]]

    def build(shown: Sequence[_Line], page: common_pb2.Page) -> pb.ListProjectsResponse:
        response = pb.ListProjectsResponse(
            page=page, coverage=coverage_of(gaps, time.time()), warnings=warnings
        )
        for access, entry, table, column in shown:
            if not response.items or response.items[-1].id != access.project.id:
                file = access.project.file
                response.items.add(
                    id=access.project.id, name=file.name or access.project.id, description=file.description
                )
            listed = response.items[-1].tables
            if entry and (not listed or listed[-1].name != entry.name):
                listed.append(_table_info(entry, table))
            if column:
                listed[-1].columns.append(_field_info(column))
        return response

    return page_of(lines, request, build)


def _unloaded_projects(call: Call, catalog: ProjectCatalog) -> list[common_pb2.Gap]:
    causes = catalog.unloaded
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
