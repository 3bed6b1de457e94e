"""Checks the projects against the tenant, for `doctor`. Unlike a caller's errors, these name everything."""

from collections.abc import AsyncIterator, Iterator

from sap_backend.domain.errors import BackendError, NotFound
from sap_backend.environments.context import CallContext
from sap_backend.projects.access import ProjectAccess, accessible_projects
from sap_backend.projects.agent_tools import BUILT_IN, refers_to
from sap_backend.projects.catalog import Project, ProjectCatalog, own_name
from sap_backend.projects.project_files import REFERENCE, Query, TableEntry
from sap_backend.projects.queries import row_condition
from sap_backend.projects.row_guard import check_open_to_all
from sap_backend.projects.tables import Table, find_by_name, why_missing


async def project_problems(
    call: CallContext, catalog: ProjectCatalog, environment: str | None
) -> AsyncIterator[str]:
    """With `environment`, the projects of others are only loaded."""
    if not catalog.projects and not catalog.problems:
        yield "DSP_PROJECTS_DIR holds no project. Name the folder above: each project is a subfolder of it."
    for problem in catalog.problems:
        yield problem
    for access in accessible_projects(call, catalog):
        project, tables = access.project, {}
        if environment not in (None, project.file.environment):
            continue
        for entry in project.file.tables:
            try:
                tables[entry.name] = await _checked_table(access, entry)
            except BackendError as error:
                yield f"{project.id}/project.yaml, table {entry.name}: {error.message}"
        for path, tool in project.tools.items():
            for step in tool.all_steps:
                if step.query:
                    taken = tool.columns_taken_from(step)
                    for cause in _query_problems(project, step.query, taken, tables.get(step.query.table)):
                        yield f"{project.id}/{path}: {cause}"
        own_tools = [own_name(path, tool) for path, tool in project.tools.items() if tool.published]
        for path, agent in project.agents.items():
            for listed in agent.tools:
                if listed not in BUILT_IN and not any(refers_to(listed, own) for own in own_tools):
                    yield f"{project.id}/{path}: {listed} is neither built in nor a published tool of the project."


async def _checked_table(access: ProjectAccess, entry: TableEntry) -> Table:
    file = access.project.file
    try:
        asset = await access.consumption.asset(file.space, entry.name)
    except NotFound as missing:
        raise await why_missing(access, entry.name) or missing from None
    table = Table(entry, asset, asset.columns)
    columns = {field.name for field in asset.columns}
    in_rules = {
        *entry.hidden_columns,
        *(rule.column for rules in entry.row_filters.values() for rule in rules),
    }
    if unknown := (in_rules - columns) | (
        entry.parameters.keys() - {field.name for field in asset.parameters}
    ):
        raise BackendError(f"It has no {', '.join(sorted(unknown))}. Rules need exact technical names.")
    for name, value in entry.parameters.items():
        table.field_for_rule(name, asset.parameters).literal(value)
    for rules in entry.row_filters.values():
        row_condition(table, rules)
    has_members = bool(file.members.subjects or file.members.groups)
    if access.reads_as_caller:
        if has_members and not access.environment.settings.link_client_id:
            raise BackendError(
                f"read_as: caller needs linked accounts. Set DSP_{file.environment}_LINK_CLIENT_ID."
            )
    elif has_members and not (entry.row_filters or entry.all_rows):
        await check_open_to_all(access.environment, file.space, entry.name)
    return table


def _query_problems(project: Project, query: Query, taken: list[str], table: Table | None) -> Iterator[str]:
    if all(entry.name != query.table for entry in project.file.tables):
        yield f"{query.table} is not the name of a table in project.yaml, so the tool is not listed."
    if not table:
        return
    if hidden := [name for name in query.named_columns() if table.entry.hidden_columns.get(name) == ()]:
        yield f"{hidden[0]} is hidden from everyone, so the tool is not listed."
    try:
        for column in query.named_columns():
            table.column(column)
        given_back = {table.column(name).name for name in query.columns} or {
            field.name for field in table.columns
        }
        if absent := [name for name in taken if name not in given_back]:
            yield f"A later step uses {absent[0]}, but the rows of this one have {', '.join(sorted(given_back)[:20])}."
        if query.search and (table.asset.analytical or query.aggregate):
            yield f"The tenant cannot search the totals of {query.table}."
        for rule in query.filters:
            if not any(map(REFERENCE.fullmatch, rule.operands)):
                row_condition(table, [rule.model_copy(update={"column": table.column(rule.column).name})])
        given = {
            find_by_name(name, table.open_parameters, lambda f: (f.name, f.label), "parameter")
            for name in query.parameters
        }
        if lacking := [
            field.name for field in table.open_parameters if field not in given and field.default is None
        ]:
            yield f"{query.table} needs the parameter {', '.join(lacking)}."
    except BackendError as error:
        yield error.message
