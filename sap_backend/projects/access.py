"""One project as one caller may see it. What is hidden looks exactly like what does not exist."""

from collections.abc import Iterable
from dataclasses import dataclass

from datasphere_api.v1.common_pb2 import Environment
from sap_backend.access.caller import covers
from sap_backend.domain.errors import BackendError, InvalidArgument, NotFound, PermissionDenied, SetupRequired
from sap_backend.environments.access import EnvironmentAccess
from sap_backend.environments.context import CallContext
from sap_backend.projects.catalog import Project, ProjectCatalog
from sap_backend.projects.project_files import EVERY_MEMBER, FilterRule, TableEntry
from sap_backend.sap.consumption import Consumption
from sap_backend.sap.user import SapUser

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
    def reads_as_caller(self) -> bool:
        return self.project.file.read_as == "caller"

    @property
    def sap_user(self) -> SapUser:
        """Who reads this project's rows and metadata. Raises: SignInRequired, and what `environment` does."""
        return self.environment.live(self.project.file.space, self.reads_as_caller)

    @property
    def consumption(self) -> Consumption:
        return self.sap_user.consumption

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
        if _is_member(call, project) and _is_granted(call, project):
            found.append(
                ProjectAccess(call, project, caller.access_tags(call.scope, file.environment, file.space))
            )
    return found


def withheld_projects(call: CallContext, catalog: ProjectCatalog) -> dict[str, BackendError]:
    """Those that the caller may have once their SAP membership is known, each with the reason why it is not."""
    return {
        project.id: cause
        for project in catalog.projects.values()
        if _is_member(call, project) and not _is_granted(call, project)
        if (cause := call.why_withheld(project.file.environment, project.file.space))
    }


def _is_member(call: CallContext, project: Project) -> bool:
    caller, members = call.caller, project.file.members
    named = caller.subject in members.subjects or not caller.groups.isdisjoint(members.groups)
    return (caller.is_local or named) and call.pinned_project in ("", project.id)


def _is_granted(call: CallContext, project: Project) -> bool:
    return covers(call.caller.spaces(call.scope, project.file.environment), project.file.space)


def project_access(call: CallContext, catalog: ProjectCatalog, project_id: str) -> ProjectAccess:
    """Raises: InvalidArgument, PermissionDenied, NotFound, SetupRequired, SignInRequired"""
    wanted = project_id or call.pinned_project
    for withheld_id, cause in withheld_projects(call, catalog).items():
        if wanted in ("", withheld_id):
            raise cause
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
