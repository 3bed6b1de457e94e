"""Rows are read as the backend's SAP user, who may see more than a member should.

So a table with a data access control anywhere upstream is refused, until the project says whose rows are whose.
The walk follows the saved and the deployed version of each object. One that cannot be read is a gap, and refuses.
"""

from datasphere_api.v1 import common_pb2
from datasphere_api.v1.graph_pb2 import EDGE_KIND_ACCESS_CONTROL, EDGE_KIND_ASSOCIATION
from sap_backend.domain.errors import BackendError, NotFound, PermissionDenied, TimedOut
from sap_backend.domain.object_types import FLOW_TYPES
from sap_backend.environments.access import EnvironmentAccess
from sap_backend.graph.walks import walk_data
from sap_backend.index.view import IndexView

_MAX_AGE_SECONDS = 60
_TELL_OWNER = "The project's owner must give it row_filters, or state all_rows: true."
_STILL_READING = {common_pb2.GAP_REASON_INDEXING, common_pb2.GAP_REASON_STALE}


async def check_open_to_all(environment: EnvironmentAccess, space: str, name: str) -> None:
    """Looks with the backend's rights, and says nothing of what it finds upstream.

    Raises:
        PermissionDenied, TimedOut
    """
    try:
        refusal = await environment.ask_with_backends_rights(
            lambda view: _refusal(view, space, name), _MAX_AGE_SECONDS
        )
    except (PermissionDenied, NotFound):
        refusal = PermissionDenied(f"{name} cannot be checked for data access controls. {_TELL_OWNER}")
    if refusal:
        raise refusal


def _refusal(view: IndexView, space: str, name: str) -> BackendError | None:
    root = view.root(space, name)
    # An association can apply its target's controls to the rows, and no known export shows whether one does.
    graph = walk_data(view, [root.id], True, also=[EDGE_KIND_ACCESS_CONTROL, EDGE_KIND_ASSOCIATION])
    # Any flow of its space may write a table, so what each of them runs must be known too.
    spaces = {e.space for e in graph.entries.values() if e.type == common_pb2.OBJECT_TYPE_LOCAL_TABLES}
    flows = [flow for space in spaces for flow in view.entries_in(space, FLOW_TYPES).values()]
    judged = [*graph.entries.values(), *flows]
    view.require_confirmed(judged)
    if any(link.kind == EDGE_KIND_ACCESS_CONTROL for link in graph.links):
        return PermissionDenied(f"{name} has a data access control upstream. {_TELL_OWNER}")
    reasons = {gap.reason for gap in view.coverage().gaps}
    if reasons & _STILL_READING:
        return TimedOut(f"{name} is still being checked for data access controls. Ask again.")
    if common_pb2.GAP_REASON_UNAVAILABLE in reasons:
        return PermissionDenied(
            f"{name} cannot be checked for data access controls while the tenant fails. Try again later."
        )
    if reasons or not all(entry.status and entry.is_confirmed for entry in judged):
        return PermissionDenied(
            f"{name} may have a data access control upstream; not all can be seen. {_TELL_OWNER}"
        )
    return None
