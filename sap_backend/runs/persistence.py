"""Which views are most worth persisting, by the measures of SAP's "Data Persistence Guidance".

SAP names the measures and not their weights, so those are ours.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from datasphere_api.v1 import common_pb2, graph_pb2
from datasphere_api.wording import counted
from sap_backend.domain.ids import is_external
from sap_backend.graph.ordering import in_dependency_order, reachable
from sap_backend.graph.walks import ANY_DEPTH, walk
from sap_backend.index.records import IndexEntry
from sap_backend.index.view import IndexView
from sap_backend.runs.loads import MAY_STORE_A_COPY, last_good_load
from sap_backend.runs.log_reader import LogReader
from sap_backend.runs.runnables import VIEWS, file_tables

MAX_CANDIDATES = 5
"""As many as SAP's View Analyzer marks."""

_FEDERATED_WEIGHT, _FILE_WEIGHT, _SCRIPT_WEIGHT = 5, 3, 5
# A view over one local table, or a plain join with one user, gains too little for the memory that a copy takes.
_MIN_COST, _MIN_SCORE = 3, 6
_MAX_ROUNDS = 4
_READ_ROWS = (graph_pb2.EDGE_KIND_SOURCE, graph_pb2.EDGE_KIND_READS, graph_pb2.EDGE_KIND_DIMENSION)


@dataclass(frozen=True, slots=True)
class ViewGraph:
    entries: dict[str, IndexEntry]
    """The views in question, and all below them."""
    sources: dict[str, list[str]]
    """Of each view, its sources first."""
    users: dict[str, int]
    """Of each view that can be persisted. Being exposed counts as one."""
    scripts: set[str]
    in_files: set[str]
    chained: set[str]
    """What a task chain persists or replicates."""


@dataclass(frozen=True, slots=True)
class Candidate:
    id: str
    users: int
    direct_sources: int
    all_sources: int
    federated: int
    in_files: int
    is_script: bool

    @property
    def cost(self) -> int:
        """Of reading it once."""
        slow = (
            _FEDERATED_WEIGHT * self.federated
            + _FILE_WEIGHT * self.in_files
            + _SCRIPT_WEIGHT * self.is_script
        )
        return self.direct_sources + self.all_sources + slow

    @property
    def score(self) -> int:
        return self.users * self.cost


def read_view_graph(
    view: IndexView, entries: Mapping[str, IndexEntry], exposed: Collection[str]
) -> ViewGraph:
    """The caller has required all spaces."""
    views = [
        node for node, entry in entries.items() if entry.type == VIEWS and not entry.status.never_deployed
    ]
    graph = walk(view, views, True, ANY_DEPTH, [graph_pb2.EDGE_KIND_SOURCE])
    sources: dict[str, list[str]] = {node: [] for node, entry in graph.entries.items() if entry.type == VIEWS}
    readers = defaultdict(list)
    for link in graph.links:
        if link.dependent in sources and not is_external(link.referenced):
            sources[link.dependent].append(link.referenced)
            readers[link.referenced].append(link.dependent)
    controls = view.links_including_hidden(
        "dependent", list(graph.entries), lambda link: link.kind == graph_pb2.EDGE_KIND_ACCESS_CONTROL
    )
    # SAP refuses to persist a view above a protected one: the copy would hold one user's rows.
    above_control = reachable([reader for link in controls for reader in readers[link.dependent]], readers)
    inbound = view.links_including_hidden("referenced", list(graph.entries))
    users = Counter(end for _, end in {(k.dependent, k.referenced) for k in inbound if k.kind in _READ_ROWS})
    shapes = view.shapes(views)
    tables = [
        node for node, entry in graph.entries.items() if entry.type == common_pb2.OBJECT_TYPE_LOCAL_TABLES
    ]
    chained = {link.referenced for link in inbound if link.kind == graph_pb2.EDGE_KIND_RUNS}
    return ViewGraph(
        graph.entries,
        {node: sources[node] for group in in_dependency_order(sources) for node in group},
        users={
            node: users[node] + (node in exposed)
            for node, shape in shapes.items()
            if node not in above_control
            and all(parameter.default is not None for parameter in shape.parameters)
        },
        scripts={node for node, shape in shapes.items() if shape.variant == "sqlscript"},
        in_files=file_tables(view, tables),
        chained={node for node in chained if graph.entries[node].type in MAY_STORE_A_COPY},
    )


def best_candidates(graph: ViewGraph, stored: Collection[str]) -> list[Candidate]:
    """Best first. Each is judged as if those before it were persisted too, beside what is `stored` already."""
    stored = set(stored)
    bit = {node: 1 << number for number, node in enumerate(graph.entries)}
    remote = (n for n, entry in graph.entries.items() if entry.type == common_pb2.OBJECT_TYPE_REMOTE_TABLES)
    federated = sum(bit[node] for node in remote if node not in stored)
    in_files = sum(bit.get(node, 0) for node in graph.in_files)
    best: list[Candidate] = []
    while len(best) < MAX_CANDIDATES:
        below: dict[str, int] = {}  # As a set of bits, since there may be thousands under each.
        worthwhile = []
        for node, sources in graph.sources.items():
            if node in stored:
                continue
            reached = 0
            for source in sources:
                reached |= bit.get(source, 0) | below.get(source, 0)
            below[node] = reached
            if users := graph.users.get(node):
                slow = (
                    (reached & federated).bit_count(),
                    (reached & in_files).bit_count(),
                    node in graph.scripts,
                )
                candidate = Candidate(node, users, len(sources), reached.bit_count(), *slow)
                if candidate.cost >= _MIN_COST and candidate.score >= _MIN_SCORE:
                    worthwhile.append(candidate)
        if not worthwhile:
            break
        best.append(max(worthwhile, key=lambda candidate: candidate.score))
        stored.add(best[-1].id)
    return best


async def candidates_by_logs(graph: ViewGraph, reader: LogReader) -> list[Candidate]:
    """Only logs tell what is persisted outside chains. They are read for the best candidates and what those rest on."""
    asked: set[str] = set()
    for rounds_left in range(_MAX_ROUNDS, -1, -1):
        stored = graph.chained | {node for node in asked if last_good_load(reader.logs.runs(node))}
        best = await asyncio.to_thread(best_candidates, graph, stored)
        unstored = {node: sources for node, sources in graph.sources.items() if node not in stored}
        below = reachable((candidate.id for candidate in best), unstored) - stored - asked
        wanted = sorted(
            node for node in below if node in graph.entries and graph.entries[node].type in MAY_STORE_A_COPY
        )
        why = "They lie below a candidate for persistence, which gains less if they are persisted or replicated."
        if not wanted:
            break
        if not rounds_left:
            reader.gap(common_pb2.GAP_REASON_LOGS_NOT_READ, counted(len(wanted), "view"), why)
            break
        await reader.read_histories(candidate.id for candidate in best)
        await reader.read_views(wanted, why)
        asked.update(wanted)
    return best
