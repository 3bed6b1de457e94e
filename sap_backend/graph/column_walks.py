"""Breadth-first walks from column to column.

A filter, join, grouping or access control shapes every column of its object. So each column depends on
those uses upstream, and downstream such a use reaches every column. A reference shapes none, so no walk goes
on from it.
"""

from collections.abc import Callable, Collection, Sequence

from datasphere_api.v1.graph_pb2 import COLUMN_USE_REFERENCE, ColumnUse
from sap_backend.graph.walks import note_depth_limit, require_upstream_of
from sap_backend.index.records import StoredColumnLink
from sap_backend.index.view import IndexView

ALL_COLUMNS = ""

ColumnId = tuple[str, str]
"""An object's id and one of its columns, or ALL_COLUMNS."""

ColumnLinkDepths = dict[StoredColumnLink, int]
"""Each link with its distance from the root."""


def walk_columns(
    view: IndexView,
    root: str,
    column: str,
    upstream: bool,
    max_depth: int,
    uses: Collection[ColumnUse.ValueType],
) -> ColumnLinkDepths:
    return walk_columns_from(view, [(root, column)], upstream, max_depth, uses)


def walk_columns_from(
    view: IndexView,
    starts: Sequence[ColumnId],
    upstream: bool,
    max_depth: int,
    uses: Collection[ColumnUse.ValueType] = (),
) -> ColumnLinkDepths:
    found: ColumnLinkDepths = {}
    frontier = list(starts)
    seen = set(frontier)

    def is_wanted(link: StoredColumnLink) -> bool:
        return link not in found and (not uses or link.use in uses)

    next_links = _upstream if upstream else _downstream
    for depth in range(1, max_depth + 2):
        following = []
        for link in next_links(view, frontier, is_wanted):
            here = link.dependent if upstream else link.referenced
            there = (
                (link.referenced, link.referenced_column)
                if upstream
                else (link.dependent, link.dependent_column)
            )
            if link in found:  # One step may bring a link twice.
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


def _upstream(
    view: IndexView, frontier: Sequence[tuple[str, str]], is_wanted: Callable[[StoredColumnLink], bool]
) -> list[StoredColumnLink]:
    nodes = list(dict.fromkeys(node for node, _ in frontier))
    entries = require_upstream_of(view, nodes)
    asked = set(frontier)
    view.report_blind_spots(
        entries.values(),
        lambda node, column: not column or not asked.isdisjoint([(node, column), (node, ALL_COLUMNS)]),
    )
    flows = [link.owner for link in view.links("dependent", nodes, lambda link: link.owner != link.dependent)]
    view.require_consulted(flows, targets=False)
    view.report_blind_spots(view.stored_entries(flows).values(), lambda *_: True)
    whole = [node for node, column in frontier if column == ALL_COLUMNS]
    columns = [*frontier, *((node, "") for node in nodes)]
    return view.column_links(
        "dependent",
        whole,
        list(dict.fromkeys(columns)),
        lambda link: is_wanted(link) and (link.use != COLUMN_USE_REFERENCE or link.dependent in whole),
    )


def _downstream(
    view: IndexView, frontier: Sequence[tuple[str, str]], is_wanted: Callable[[StoredColumnLink], bool]
) -> list[StoredColumnLink]:
    # A reader whose columns are not all traced may use any column of what it reads.
    readers = view.partly_traced_readers(list(dict.fromkeys(node for node, _ in frontier)))
    view.report_blind_spots(readers, lambda *_: True)
    whole = [node for node, column in frontier if column == ALL_COLUMNS]
    return view.column_links(
        "referenced", whole, [pair for pair in frontier if pair[1] != ALL_COLUMNS], is_wanted
    )
