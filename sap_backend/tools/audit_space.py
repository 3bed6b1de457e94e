"""A space's unprotected, broken, undeployed and unused objects."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import partial

from datasphere_api.v1 import common_pb2, graph_pb2
from datasphere_api.v1 import review_pb2 as pb
from datasphere_api.v1.graph_pb2 import Evidence
from sap_backend.domain.errors import BackendError
from sap_backend.domain.ids import is_external, object_id
from sap_backend.domain.object_types import ALL_TYPES, DATA_TYPES, TYPES_WITHOUT_LINEAGE
from sap_backend.graph.missing_columns import KnownColumns
from sap_backend.graph.paging import page_of
from sap_backend.graph.protection import Protection, ProtectionLevel
from sap_backend.index.records import IndexEntry, StoredColumnLink, StoredLink
from sap_backend.index.view import IndexView
from sap_backend.sap.catalog import catalog_assets
from sap_backend.tools.call import Call

FAULTS = (
    pb.FINDING_KIND_EXPOSED_UNPROTECTED,
    pb.FINDING_KIND_BROKEN_REFERENCE,
    pb.FINDING_KIND_NOT_DEPLOYED,
    pb.FINDING_KIND_UNUSED,
)

_MAX_PROTECTED = 20
_MAX_PATH_LENGTH = 12
# Flows and chains run on their own, and models are always exposed.
_OF_USE_ONLY_TO_OTHERS = (*DATA_TYPES, common_pb2.OBJECT_TYPE_INTELLIGENT_LOOKUPS)
_OUTSIDE_USE = (
    "Use from outside the tenant cannot be seen, such as by SQL clients or stories. Check before you delete."
)


async def audit_space(request: pb.AuditSpaceRequest, call: Call) -> pb.AuditSpaceResponse:
    environment = call.environment(request.environment, request.space)
    catalog: Collection[str] | str = ()
    try:
        if _needs_catalog(request):
            catalog = {
                asset.name
                for asset in await catalog_assets(environment.live(request.space).client, request.space)
            }
    except BackendError as error:
        catalog = error.message
    return await environment.ask(partial(_answer, request, catalog), request.refresh)


def _needs_catalog(request: pb.AuditSpaceRequest) -> bool:
    return not set(request.findings or FAULTS) <= {
        pb.FINDING_KIND_BROKEN_REFERENCE,
        pb.FINDING_KIND_NOT_DEPLOYED,
    }


def _answer(
    request: pb.AuditSpaceRequest, catalog: Collection[str] | str, view: IndexView
) -> pb.AuditSpaceResponse:
    """`catalog` is the names that the tenant exposes, or why they are not known."""
    wanted = set(request.findings or FAULTS)
    view.require_own_space(request.space)
    entries = view.entries_in(request.space)
    exposed = _exposed(view, request.space, entries, catalog) if _needs_catalog(request) else set()
    found: list[pb.Finding] = []
    if wanted & {pb.FINDING_KIND_EXPOSED_UNPROTECTED, pb.FINDING_KIND_EXPOSED_PROTECTED}:
        found += _exposure(view, [entry for node, entry in entries.items() if node in exposed])
    if pb.FINDING_KIND_BROKEN_REFERENCE in wanted:
        found += _broken_references(view, entries)
    found += [
        _finding(entry, pb.FINDING_KIND_NOT_DEPLOYED, f"Its status is {entry.status}.")
        for entry in entries.values()
        if entry.status.awaits_deployment and entry.type not in TYPES_WITHOUT_LINEAGE
    ]
    if pb.FINDING_KIND_UNUSED in wanted:
        found += _unused(view, request.space, entries, exposed)
    protected = [
        f for f in found if f.finding == pb.FINDING_KIND_EXPOSED_PROTECTED and f.finding not in wanted
    ]
    return page_of(
        sorted((f for f in found if f.finding in wanted), key=lambda f: (f.finding, f.id)),
        request,
        lambda shown, page: pb.AuditSpaceResponse(
            items=shown,
            protected=[] if request.offset else protected[:_MAX_PROTECTED],
            page=page,
            coverage=view.coverage(),
            warnings=view.warnings() + ([_OUTSIDE_USE] if pb.FINDING_KIND_UNUSED in wanted else []),
        ),
    )


def _finding(
    entry: IndexEntry,
    kind: pb.FindingKind.ValueType,
    detail: str,
    path: Sequence[str] = (),
    at: StoredLink | StoredColumnLink | None = None,
) -> pb.Finding:
    evidence = Evidence(object=at.owner, pointer=at.pointer) if at else Evidence(object=entry.id)
    if len(path) > _MAX_PATH_LENGTH:
        path = [*path[: _MAX_PATH_LENGTH - 2], "…", path[-1]]
    return pb.Finding(
        id=entry.id, object_type=entry.type, finding=kind, detail=detail, path=path, evidence=evidence
    )


def _exposed(
    view: IndexView, space: str, entries: dict[str, IndexEntry], catalog: Collection[str] | str
) -> set[str]:
    """The catalog is the test: generated views are in it without saying so, and undeployed ones are not."""
    marked = {node for node, shape in view.shapes(list(entries)).items() if shape.exposed}
    if isinstance(catalog, str):
        view.gap(
            common_pb2.GAP_REASON_PROTECTION_UNCONFIRMED,
            space,
            f"Exposure is taken from definitions. {catalog}",
        )
        return {node for node in marked if not entries[node].status.never_deployed}
    listed = {object_id(space, name) for name in catalog}
    for node in sorted(listed - entries.keys()):
        view.gap(common_pb2.GAP_REASON_PROTECTION_UNCONFIRMED, node, "It is exposed, but not in the index.")
    return listed | {node for node in marked if entries[node].status.runs_as_saved}


def _exposure(view: IndexView, exposed: Sequence[IndexEntry]) -> Iterator[pb.Finding]:
    protection = Protection(view, [entry.id for entry in exposed])
    for entry in exposed:
        verdict = protection.verdict(entry.id)
        path = [entry.id, *(link.referenced for link in verdict.path)]
        last = verdict.path[-1] if verdict.path else None
        if verdict.level is ProtectionLevel.OPEN:
            detail = "It is exposed, and this path to its data passes no deployed access control."
            if any(not step.status.runs_as_saved for step in view.stored_entries(path[:-1]).values()):
                detail += " The path is that of saved changes; the deployed version may differ."
            yield _finding(entry, pb.FINDING_KIND_EXPOSED_UNPROTECTED, detail, path, last)
        elif verdict.level is ProtectionLevel.PROTECTED:
            detail = "Every path to its data passes a deployed access control, such as this one."
            yield _finding(entry, pb.FINDING_KIND_EXPOSED_PROTECTED, detail, path, last)
        elif verdict.level is ProtectionLevel.UNCONFIRMED:
            view.gap(
                common_pb2.GAP_REASON_PROTECTION_UNCONFIRMED, entry.id, f"It is exposed, and {verdict.doubt}."
            )


def _broken_references(view: IndexView, entries: dict[str, IndexEntry]) -> Iterator[pb.Finding]:
    nodes = list(entries)
    view.report_blind_spots(entries.values())
    ends = {
        (link.owner, end): link
        for link in view.links("id", nodes)
        for end in (link.referenced, link.dependent)
        if end != link.owner and not is_external(end)
    }
    others = sorted({end for _, end in ends})
    missing = view.missing(others)
    for (owner, end), link in ends.items():
        if end in missing:
            yield _finding(
                entries[owner], pb.FINDING_KIND_BROKEN_REFERENCE, f"{end} does not exist.", [owner, end], link
            )

    known = KnownColumns(view.shapes(others))
    lacking: dict[tuple[str, str], dict[str, StoredColumnLink]] = defaultdict(dict)
    for use in view.column_links("id", nodes):
        for end, column in known.lacking_ends(use):
            lacking[use.owner, end].setdefault(column, use)
    for (owner, end), uses in lacking.items():
        detail = f"{end} has no column {', '.join(list(uses)[:10])}."
        yield _finding(
            entries[owner], pb.FINDING_KIND_BROKEN_REFERENCE, detail, [owner, end], next(iter(uses.values()))
        )


def _unused(
    view: IndexView, space: str, entries: dict[str, IndexEntry], exposed: Collection[str]
) -> Iterator[pb.Finding]:
    view.report_possible_dependents(view.require_all_spaces(first=space), ALL_TYPES)
    if any(view.needs.values()):
        return  # While spaces are still unread, anything could seem unused.
    links = view.links_including_hidden("referenced", list(entries))  # A hidden user is a user.
    table_of = {link.referenced: link.dependent for link in links if link.kind == graph_pb2.EDGE_KIND_DELTA}
    used = {
        table_of.get(link.referenced, link.referenced)
        for link in links
        if link.kind not in (graph_pb2.EDGE_KIND_DELTA, graph_pb2.EDGE_KIND_RUNS)
        and link.dependent != link.referenced
    }
    for node, entry in entries.items():
        if entry.type in _OF_USE_ONLY_TO_OTHERS and not any(
            node in kept for kept in (used, exposed, table_of)
        ):
            yield _finding(
                entry, pb.FINDING_KIND_UNUSED, "It is not exposed, and no object in the tenant uses it."
            )
