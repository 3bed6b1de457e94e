"""trace_column

A filter, join, grouping or access control shapes every column of its object. So each column depends on
those uses upstream, and downstream such a use reaches every column. A reference shapes none, so no walk goes
on from it.
"""

import difflib
from collections.abc import Collection, Iterable, Sequence

from datasphere_api.v1 import lineage_pb2 as pb
from datasphere_api.v1.common_pb2 import GAP_REASON_UNRESOLVED_COLUMN, Page
from datasphere_api.v1.graph_pb2 import COLUMN_USE_REFERENCE, COLUMN_USE_VALUE, ColumnUse, Evidence
from sap_backend.answers import mermaid
from sap_backend.answers.paging import page_of
from sap_backend.answers.walks import note_depth_limit, require_downstream_of, require_upstream_of, ways
from sap_backend.errors import NotFound
from sap_backend.index.records import Entry
from sap_backend.index.view import IndexView, StoredColumnLink
from sap_backend.lineage.model import Shape, is_external

ALL_COLUMNS = ""

Found = dict[StoredColumnLink, int]
"""Each link with its distance from the root."""


def answer(request: pb.TraceColumnRequest, view: IndexView) -> pb.TraceColumnResponse:
    goes_down = not all(ways(request.direction))
    root = view.root(request.space, request.technical_name, request.object_type, even_deleted=goes_down)
    shape = view.shapes([root.id]).get(root.id, Shape())
    _check_column(view, root, shape, request.column, goes_down)
    found: Found = {}
    for upstream in ways(request.direction):
        if not upstream:
            require_downstream_of(view, root)
        walked = walk_columns(view, root.id, request.column, upstream, request.max_depth, set(request.kinds))
        found |= {link: min(depth, found.get(link, depth)) for link, depth in walked.items()}
        report_missing_columns(view, (link for link in walked if upstream or link.referenced == root.id))
    warnings = view.warnings()
    if root.type and not shape.columns:
        warnings.append(f"{root.name} has no columns of its own. Trace a table that it writes or reads.")

    def build(links: Sequence[StoredColumnLink], page: Page) -> pb.TraceColumnResponse:
        edges = [
            pb.ColumnEdge(
                dependent=link.dependent,
                dependent_column=link.dependent_column or None,
                referenced=link.referenced,
                referenced_column=link.referenced_column,
                kind=link.use,
                expression=link.expression,
                evidence=Evidence(object=link.owner, pointer=link.pointer),
                flow=link.owner if link.owner != link.dependent else "",
                depth=found[link],
            )
            for link in links
        ]
        return pb.TraceColumnResponse(
            root=root.id,
            edges=edges,
            page=page,
            coverage=view.coverage(),
            mermaid=mermaid.of_columns(root.id, edges) if request.mermaid else "",
            warnings=warnings,
        )

    return page_of(
        sorted(found, key=lambda link: (found[link], link.use != COLUMN_USE_VALUE)), request, build
    )


def _check_column(view: IndexView, root: Entry, shape: Shape, column: str, goes_down: bool) -> None:
    if not column or not shape.columns or any(known.name == column for known in shape.columns):
        return
    if not view.is_current(root):
        return
    # Who still uses a dropped column is worth an answer.
    if goes_down and view.may_read_any(view.column_links("referenced", [], [(root.id, column)])):
        return
    names = {known.name.upper(): known.name for known in shape.columns}
    close = difflib.get_close_matches(column.upper(), names, 3)
    hint = f"Did you mean {', '.join(names[name] for name in close)}?" if close else "See describe_object."
    raise NotFound(f"{root.name} has no column {column}. {hint}")


def report_missing_columns(view: IndexView, links: Iterable[StoredColumnLink]) -> None:
    """Gaps for columns that these links name and their indexed objects lack. Both ends must be visible."""
    links = [link for link in links if not is_external(link.referenced)]
    present = {
        node: {column.name for column in shape.columns} | {other.name for other in shape.associations}
        for node, shape in view.shapes(list({link.referenced for link in links})).items()
        if shape.columns
    }
    for link in links:
        if link.referenced in present and link.referenced_column not in present[link.referenced]:
            entries = view.stored_entries([link.owner, link.referenced])
            if view.is_current(entries[link.referenced], entries[link.owner].checked_at):
                detail = f"It names {link.referenced_column}, a column that {link.referenced} does not have."
                view.gap(GAP_REASON_UNRESOLVED_COLUMN, link.owner, detail)


def walk_columns(
    view: IndexView,
    root: str,
    column: str,
    upstream: bool,
    max_depth: int,
    uses: Collection[ColumnUse.ValueType],
) -> Found:
    found: Found = {}
    frontier = [(root, column)]
    seen = set(frontier)
    for depth in range(1, max_depth + 2):
        following = []
        for link in _upstream(view, frontier) if upstream else _downstream(view, frontier):
            here = link.dependent if upstream else link.referenced
            there = (
                (link.referenced, link.referenced_column)
                if upstream
                else (link.dependent, link.dependent_column)
            )
            if link in found or (uses and link.use not in uses) or not view.visible(there[0]):
                continue
            if depth > max_depth:
                note_depth_limit(view, here)
                continue
            found[link] = depth
            if link.use != COLUMN_USE_REFERENCE and there not in seen and (there[0], ALL_COLUMNS) not in seen:
                seen.add(there)
                following.append(there)
        if not (frontier := following):
            break
    return found


def _upstream(view: IndexView, frontier: Sequence[tuple[str, str]]) -> list[StoredColumnLink]:
    nodes = list(dict.fromkeys(node for node, _ in frontier))
    entries = require_upstream_of(view, nodes)
    asked = set(frontier)
    view.report_blind_spots(
        entries.values(),
        lambda node, column: not column or not asked.isdisjoint([(node, column), (node, ALL_COLUMNS)]),
    )
    flows = [link.owner for link in view.links("dependent", nodes) if link.owner != link.dependent]
    view.require_consulted(flows, targets=False)
    view.report_blind_spots(view.stored_entries(flows).values(), lambda *_: True)
    whole = [node for node, column in frontier if column == ALL_COLUMNS]
    columns = [*frontier, *((node, "") for node in nodes)]
    links = view.column_links("dependent", whole, list(dict.fromkeys(columns)))
    return [link for link in links if link.use != COLUMN_USE_REFERENCE or link.dependent in whole]


def _downstream(view: IndexView, frontier: Sequence[tuple[str, str]]) -> list[StoredColumnLink]:
    # A reader whose columns are not all traced may use any column of what it reads.
    readers = view.partly_traced_readers(list(dict.fromkeys(node for node, _ in frontier)))
    view.report_blind_spots((entry for entry in readers if view.visible(entry.id)), lambda *_: True)
    whole = [node for node, column in frontier if column == ALL_COLUMNS]
    return view.column_links("referenced", whole, [pair for pair in frontier if pair[1] != ALL_COLUMNS])
