"""Breadth-first walks from column to column.

A filter, join, grouping, conversion or access control shapes the columns in its `bears_on`, or else every
column of its object. Those columns depend on it upstream, and downstream it reaches them. A reference shapes
none, so no walk goes on from it.
"""

from collections.abc import Callable, Collection, Sequence

from datasphere_api.v1.graph_pb2 import COLUMN_USE_VALUE, ColumnUse
from datasphere_api.walking import ALL_COLUMNS as ALL_COLUMNS
from datasphere_api.walking import shaped_by
from sap_backend.graph.walks import note_depth_limit, require_upstream_of
from sap_backend.index.records import StoredColumnLink
from sap_backend.index.view import IndexView

ColumnId = tuple[str, str]
"""An object's id and one of its columns, or ALL_COLUMNS."""

ColumnLinkDepths = dict[StoredColumnLink, int]
"""Each link with its distance from the root."""


def shaped_columns(link: StoredColumnLink) -> tuple[str, ...]:
    return shaped_by(link.use, link.dependent_column, link.bears_on)


def bears_on(link: StoredColumnLink, column: str) -> bool:
    """Whether the link shapes this column of its dependent, or for ALL_COLUMNS any."""
    shaped = shaped_columns(link)
    return column in shaped or ALL_COLUMNS in shaped or (column == ALL_COLUMNS and bool(shaped))


def is_between_measures(link: StoredColumnLink) -> bool:
    """Whether a measure is built on another column of its own model."""
    return link.use == COLUMN_USE_VALUE and link.owner == link.dependent == link.referenced


def walk_columns(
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
        following: list[ColumnId] = []
        # Depth counts objects, so links between measures are followed within one step.
        while frontier:
            links, frontier = next_links(view, frontier, is_wanted), []
            for link in links:
                if link in found:  # One step may bring a link twice.
                    continue
                stays = is_between_measures(link)
                if depth > max_depth and not stays:
                    note_depth_limit(view, link.dependent if upstream else link.referenced)
                    continue
                found[link] = min(depth, max_depth)
                for there in _far_ends(link, upstream):
                    if there not in seen and (there[0], ALL_COLUMNS) not in seen:
                        seen.add(there)
                        (frontier if stays else following).append(there)
        if not (frontier := following):
            break
    return found


def _far_ends(link: StoredColumnLink, upstream: bool) -> list[ColumnId]:
    shaped = shaped_columns(link)
    if upstream and shaped:
        return [(link.referenced, link.referenced_column)]
    return [(link.dependent, column) for column in shaped]


def _upstream(
    view: IndexView, frontier: Sequence[ColumnId], is_wanted: Callable[[StoredColumnLink], bool]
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

    def is_asked(link: StoredColumnLink) -> bool:
        return link.dependent in whole or any(
            column == ALL_COLUMNS or (link.dependent, column) in asked for column in shaped_columns(link)
        )

    return view.column_links(
        "dependent", whole, list(dict.fromkeys(columns)), lambda link: is_wanted(link) and is_asked(link)
    )


def _downstream(
    view: IndexView, frontier: Sequence[ColumnId], is_wanted: Callable[[StoredColumnLink], bool]
) -> list[StoredColumnLink]:
    # A reader whose columns are not all traced may use any column of what it reads.
    readers = view.partly_traced_readers(list(dict.fromkeys(node for node, _ in frontier)))
    view.report_blind_spots(readers, lambda *_: True)
    whole = [node for node, column in frontier if column == ALL_COLUMNS]
    return view.column_links(
        "referenced", whole, [pair for pair in frontier if pair[1] != ALL_COLUMNS], is_wanted
    )
