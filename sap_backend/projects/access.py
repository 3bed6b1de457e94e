"""One project as one caller may see it. What is hidden looks exactly like what does not exist."""

from collections.abc import Iterable
from dataclasses import dataclass

from datasphere_api.v1.common_pb2 import Environment
from sap_backend.access.caller import covers
from sap_backend.domain.errors import InvalidArgument, NotFound, PermissionDenied, SetupRequired
from sap_backend.environments.access import EnvironmentAccess
from sap_backend.environments.context import CallContext
from sap_backend.projects.catalog import Project, ProjectCatalog
from sap_backend.projects.project_files import EVERY_MEMBER, FilterRule, TableEntry
from sap_backend.sap.consumption import Consumption

# Who its members are is written in the very file that cannot be read.
SOME_UNLOADED = "A project's files have an error, and it may be one of yours. Tell the backend's operator."


@dataclass(frozen=True, slots=True)
class ProjectAccess:
    call: CallContext
    project: Project
    tags: frozenset[str]

    @property
    def environment(self) -> EnvironmentAccess:
        """Raises: PermissionDenied, NotConfigured"""
        file = self.project.file
        return self.call.environment(Environment.Value(f"ENVIRONMENT_{file.environment}"), file.space)

    @property
    def consumption(self) -> Consumption:
        return self.environment.live(self.project.file.space).consumption

    def holds(self, tags: Iterable[str]) -> bool:
        return all(covers(self.tags, tag) for tag in tags)

    def row_rules(self, table: TableEntry) -> list[tuple[FilterRule, ...]]:
        """The caller sees the rows that meet any one of these."""
        return [rules for tag, rules in table.row_filters.items() if tag == EVERY_MEMBER or self.holds([tag])]

    def hidden_columns(self, table: TableEntry) -> set[str]:
        return {name for name, tags in table.hidden_columns.items() if not tags or not self.holds(tags)}

    def tables(self) -> list[TableEntry]:
        return [
            table
            for table in self.project.file.tables
            if self.holds(table.access_tags) and (self.row_rules(table) or not table.row_filters)
        ]


def accessible_projects(call: CallContext, catalog: ProjectCatalog) -> list[ProjectAccess]:
    """The caller's projects; when pinned, that one alone."""
    caller = call.caller
    found = []
    for project in catalog.projects.values():
        file = project.file
        member = caller.subject in file.members.subjects or not caller.groups.isdisjoint(file.members.groups)
        granted = covers(caller.spaces(call.scope, file.environment), file.space)
        if (caller.is_local or member) and granted and call.pinned_project in ("", project.id):
            found.append(
                ProjectAccess(call, project, caller.access_tags(call.scope, file.environment, file.space))
            )
    return found


def project_access(call: CallContext, catalog: ProjectCatalog, project_id: str) -> ProjectAccess:
    """Raises: InvalidArgument, PermissionDenied, NotFound, SetupRequired"""
    wanted = project_id or call.pinned_project
    if not wanted:
        own = accessible_projects(call, catalog)
        # A project that did not load may be the one that is meant.
        if len(own) == 1 and not catalog.unloaded:
            return own[0]
        ids = ", ".join(access.project.id for access in own[:20]) or "none"
        raise InvalidArgument(f"project_id is required. Yours are: {ids}. See list_projects.")
    if call.pinned_project not in ("", wanted):
        raise PermissionDenied(f"This connection is pinned to the project {call.pinned_project}.")
    if found := next(
        (access for access in accessible_projects(call, catalog) if access.project.id == wanted), None
    ):
        return found
    if call.caller.is_local and wanted in catalog.unloaded:
        raise SetupRequired(catalog.unloaded[wanted])
    doubt = f" {SOME_UNLOADED}" if catalog.unloaded else ""
    raise NotFound(f"You have no project {wanted}. Call list_projects to see yours.{doubt}")
