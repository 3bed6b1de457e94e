"""Breadth-first walks over the index. Downstream is the exact inverse of upstream."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from datasphere_api.v1 import common_pb2, graph_pb2
from datasphere_api.walking import may_leave, pair_entered
from sap_backend.domain.object_types import ALL_TYPES, FLOW_TYPES
from sap_backend.index.records import IndexEntry, Section, StoredLink
from sap_backend.index.view import IndexView

Kinds = Collection[graph_pb2.EdgeKind.ValueType]

_CARRY_DATA = frozenset(
    {
        graph_pb2.EDGE_KIND_SOURCE,
        graph_pb2.EDGE_KIND_READS,
        graph_pb2.EDGE_KIND_WRITTEN_BY,
        graph_pb2.EDGE_KIND_DELTA,
        graph_pb2.EDGE_KIND_DIMENSION,
        graph_pb2.EDGE_KIND_LOOKUP,
    }
)
ANY_DEPTH = 200

_BEYOND = "The graph goes on from here. Raise max_depth, or ask about this object."


def walk_directions(direction: graph_pb2.Direction.ValueType) -> list[bool]:
    """For each walk that a direction asks for, whether it goes upstream."""
    if direction == graph_pb2.DIRECTION_BOTH:
        return [True, False]
    return [direction != graph_pb2.DIRECTION_DOWNSTREAM]


def note_depth_limit(view: IndexView, node: str) -> None:
    view.gap(common_pb2.GAP_REASON_DEPTH_LIMIT, node, _BEYOND)


def require_upstream_of(view: IndexView, nodes: Sequence[str]) -> dict[str, IndexEntry]:
    """Have these objects read, and the flows that may write those among them that are tables."""
    entries = view.entries(nodes)
    view.require_consulted(list(entries), targets=False)
    spaces = {
        entry.space: None for entry in entries.values() if entry.type == common_pb2.OBJECT_TYPE_LOCAL_TABLES
    }
    for space in spaces:
        view.require_part(space, Section.FLOWS)
    if spaces:
        view.report_possible_dependents(spaces, FLOW_TYPES)
    return entries


def require_dependents(view: IndexView, first: str | None = None) -> list[str]:
    """Nothing records who uses an object, so every space must be read. Returns those that the caller may read.

    An object whose links are not all known may be a user too, and becomes a gap.
    """
    spaces = view.require_all_spaces(first)
    view.report_possible_dependents(spaces, ALL_TYPES)
    return spaces


@dataclass
class Graph:
    depths: dict[str, int] = field(default_factory=dict)
    links: dict[StoredLink, int] = field(default_factory=dict)
    """Each with its distance from the root."""
    entries: dict[str, IndexEntry] = field(default_factory=dict)
    """Filled by upstream walks only."""

    def add(self, link: StoredLink, reached: str, depth: int) -> None:
        self.links[link] = min(self.links.get(link, depth), depth)
        self.depths[reached] = min(self.depths.get(reached, depth), depth)


def walk(
    view: IndexView,
    roots: Iterable[str],
    upstream: bool,
    max_depth: int,
    kinds: Kinds = (),
    graph: Graph | None = None,
    read_through: bool = False,
) -> Graph:
    """Add to `graph` what can be reached from `roots`. Downstream, the caller has required the spaces.

    With `read_through`, associations that a query reads through are followed, whatever `kinds` says.
    """
    graph = graph or Graph()
    # A replication flow is entered once for each of its pairs, which are named by their target.
    frontier: dict[str, set[str]] = {root: {""} for root in roots}
    seen = {(root, "") for root in frontier}
    graph.depths |= dict.fromkeys(frontier, 0)

    def is_wanted(link: StoredLink) -> bool:
        if kinds and link.kind not in kinds and not (read_through and view.is_read_through(link)):
            return False
        entered = frontier[link.dependent if upstream else link.referenced]
        return may_leave(_pair_entered(link, not upstream), entered)

    for depth in range(1, max_depth + 2):
        nodes = list(frontier)
        if upstream:
            entries = require_upstream_of(view, nodes)
            view.report_blind_spots(entries.values())
            graph.entries |= entries
        following: dict[str, set[str]] = {}
        for link in view.links("dependent" if upstream else "referenced", nodes, is_wanted):
            here, there = (link.dependent, link.referenced) if upstream else (link.referenced, link.dependent)
            if depth > max_depth:
                if link not in graph.links:
                    note_depth_limit(view, here)
                continue
            graph.add(link, there, depth)
            pair = _pair_entered(link, upstream)
            if (there, pair) not in seen and (there, "") not in seen:
                seen.add((there, pair))
                following.setdefault(there, set()).add(pair)
        if not (frontier := following):
            break
    return graph


def walk_data(view: IndexView, roots: Iterable[str], upstream: bool, also: Kinds = ()) -> Graph:
    """As far as data flows, and along `also`."""
    return walk(view, roots, upstream, ANY_DEPTH, _CARRY_DATA.union(also), read_through=True)


def tables_of_twins(links: Iterable[StoredLink]) -> dict[str, str]:
    """For each delta twin in `links`, its table. Flows write `ORDERS_Delta`, and people know `ORDERS`."""
    return {link.referenced: link.dependent for link in links if link.kind == graph_pb2.EDGE_KIND_DELTA}


def _pair_entered(link: StoredLink, upstream: bool) -> str:
    return pair_entered(link.kind, link.dependent, link.feeds, upstream)
