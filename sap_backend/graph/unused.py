"""What could be deleted without anything that is in use noticing, through whole chains."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from datasphere_api.v1 import common_pb2, graph_pb2
from sap_backend.domain.object_types import DATA_TYPES, FLOW_TYPES
from sap_backend.graph.lookup_inputs import likely_inputs
from sap_backend.graph.ordering import in_dependency_order, reachable
from sap_backend.graph.walks import tables_of_twins
from sap_backend.index.records import IndexEntry
from sap_backend.index.view import IndexView

# Models are always exposed, and what Business Builder objects serve cannot be seen.
_OF_USE_ONLY_TO_OTHERS = (*DATA_TYPES, common_pb2.OBJECT_TYPE_INTELLIGENT_LOOKUPS)


@dataclass(frozen=True, slots=True)
class Unused:
    entry: IndexEntry
    has_users: bool
    """They are all unused too."""
    named_by: list[str]
    """Flows and chains that stay, and from which it must be removed first."""


def unused_in(view: IndexView, entries: Mapping[str, IndexEntry], exposed: Collection[str]) -> list[Unused]:
    """Those of `entries` that nothing in use rests on, in an order in which they can be deleted.

    In use is what is exposed, and any user outside `entries`: a hidden one, and one in a deployed version too.
    A flow is in use if a table that it writes is, and a chain if one of its steps is.
    """
    nodes = list(entries)
    links = {*view.links_including_hidden("referenced", nodes), *view.links_including_hidden("id", nodes)}
    uses: dict[str, set[str]] = defaultdict(set)
    named_by: dict[str, set[str]] = defaultdict(set)
    table_of = tables_of_twins(links)
    has_users, serving = set(), set()
    for link in links:
        for end in {link.dependent, link.referenced} - {link.owner}:
            named_by[end].add(link.owner)
        if link.kind == graph_pb2.EDGE_KIND_RUNS:
            uses[link.referenced].add(link.dependent)
            serving.add(link.dependent)
        elif link.dependent != link.referenced:
            uses[link.dependent].add(link.referenced)
            if link.kind == graph_pb2.EDGE_KIND_DELTA:
                uses[link.referenced].add(link.dependent)
            else:
                has_users.add(link.referenced)
            if link.kind == graph_pb2.EDGE_KIND_WRITTEN_BY:
                serving.add(link.referenced)

    feeding_lookups = likely_inputs(view, entries.values())

    def may_be_unused(node: str) -> bool:
        if node not in entries or node in exposed or node in feeding_lookups:
            return False
        entry = entries[node]
        if entry.type in (*FLOW_TYPES, common_pb2.OBJECT_TYPE_TASK_CHAINS):
            return node in serving and node not in unclear
        return entry.type in _OF_USE_ONLY_TO_OTHERS

    # What these write or run is not all known.
    blind = view.details([node for node in serving if node in entries and entries[node].has_blind_spots])
    unclear = {node for node, held in blind.items() if held.may_lack_links}
    in_use = reachable([node for node in (*nodes, *uses) if not may_be_unused(node)], uses)
    unused = [node for node in nodes if node not in in_use]
    has_users |= {table_of[twin] for twin in table_of if twin in has_users}
    for twin, table in table_of.items():
        named_by[table] |= named_by[twin] - {table}
    order = in_dependency_order({node: sorted(named_by[node]) for node in unused})
    return [
        Unused(entries[node], node in has_users or node in serving, sorted(named_by[node] & in_use))
        for group in order
        for node in group
        if node not in table_of  # A delta twin goes with its table.
    ]
