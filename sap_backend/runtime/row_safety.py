"""Rows are read as the backend's SAP user, who may see more than a member should.

So a table with a data access control anywhere upstream is refused, until the project says whose rows are whose.
"""

from datasphere_api.v1 import common_pb2
from datasphere_api.v1.graph_pb2 import EDGE_KIND_ACCESS_CONTROL
from sap_backend.answers.walks import walk_data
from sap_backend.backend import Tenant
from sap_backend.errors import BackendError, NotFound, PermissionDenied, TimedOut
from sap_backend.index.records import TYPES_IN, Section
from sap_backend.index.view import IndexView

_TELL_OWNER = "The project's owner must give it row_filters, or state all_rows: true."
_FLOWS = TYPES_IN[Section.FLOWS]
_TOLERATED = (common_pb2.GAP_REASON_STALE,)


async def check_open_to_all(tenant: Tenant, space: str, name: str, deadline: float) -> None:
    """Looks with the backend's rights, and says nothing of what it finds upstream.

    Raises:
        PermissionDenied, TimedOut
    """

    def examine(view: IndexView) -> BackendError | None:
        root = view.root(space, name)
        graph = walk_data(view, [root.id], True, also=[EDGE_KIND_ACCESS_CONTROL])
        if any(link.kind == EDGE_KIND_ACCESS_CONTROL for link in graph.links):
            return PermissionDenied(f"{name} has a data access control upstream. {_TELL_OWNER}")
        # Only a listing says whether the saved version, which we read, is the deployed one.
        for upstream in dict.fromkeys(entry.space for entry in graph.entries.values()):
            view.require_part(upstream, Section.DATA)
        if root.type == common_pb2.OBJECT_TYPE_ANALYTIC_MODELS:
            view.require_part(space, Section.OTHER)
        reasons = {gap.reason for gap in view.coverage().gaps}
        if common_pb2.GAP_REASON_INDEXING in reasons:
            return TimedOut(f"{name} is still being checked for data access controls. Ask again.")
        may_hold_control = (common_pb2.OBJECT_TYPE_VIEWS, common_pb2.OBJECT_TYPE_ANALYTIC_MODELS)
        drafts = any(
            e.status != "Deployed"
            if e.type in may_hold_control
            else e.type in _FLOWS and e.status == "ChangesToDeploy"
            for e in graph.entries.values()
        )
        if drafts or reasons.difference(_TOLERATED):
            return PermissionDenied(
                f"{name} may have a data access control upstream; not all can be seen. {_TELL_OWNER}"
            )
        return None

    try:
        refusal = await tenant.index.answer(examine, tenant.connection.allows, deadline)
    except (PermissionDenied, NotFound):
        refusal = PermissionDenied(f"{name} cannot be checked for data access controls. {_TELL_OWNER}")
    if refusal:
        raise refusal
