"""get_freshness: where an object's data is stored upstream, and when each place was last loaded."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from datasphere_api.v1 import common_pb2, graph_pb2
from datasphere_api.v1 import operations_pb2 as pb
from sap_backend.answers.runs import (
    MAY_STORE_A_COPY,
    Histories,
    drops_data,
    is_load,
    last_good_load,
)
from sap_backend.answers.walks import walk_data
from sap_backend.coverage import iso
from sap_backend.index.records import Entry, Type
from sap_backend.index.view import IndexView


@dataclass(frozen=True, slots=True)
class Store:
    """A place that may hold data of its own."""

    id: str
    type: Type
    loader: str
    """Whose logs tell: a flow, the object itself, or nobody."""


def stores_upstream(view: IndexView, root: Entry) -> list[Store]:
    graph = walk_data(view, [root.id], True)
    table_of = {
        link.referenced: link.dependent for link in graph.links if link.kind == graph_pb2.EDGE_KIND_DELTA
    }
    writers: dict[str, dict[str, None]] = defaultdict(dict)
    for link in graph.links:
        if link.kind == graph_pb2.EDGE_KIND_WRITTEN_BY:
            writers[table_of.get(link.dependent, link.dependent)][link.referenced] = None
    stores = []
    for node, entry in graph.entries.items():
        if entry.type in MAY_STORE_A_COPY:
            stores.append(Store(node, entry.type, node))
        elif entry.type == common_pb2.OBJECT_TYPE_LOCAL_TABLES and node not in table_of:
            stores += [Store(node, entry.type, flow) for flow in writers[node] or [""]]
    # Views come last, because most are not persisted and time may run out.
    return sorted(stores, key=lambda store: store.type == common_pb2.OBJECT_TYPE_VIEWS)


def ages(stores: list[Store], histories: Histories) -> list[pb.SourceFreshness]:
    """Unknown ones first, then the oldest; live ones last."""
    order = {pb.FRESHNESS_UNKNOWN: 0, pb.FRESHNESS_LOADED: 1, pb.FRESHNESS_LIVE: 2}
    return sorted(_ages(stores, histories), key=lambda age: (order[age.state], age.last_good_load, age.id))


def _ages(stores: list[Store], histories: Histories) -> Iterator[pb.SourceFreshness]:
    for store in stores:
        runs = histories.get(store.loader, ())
        good = last_good_load(runs)
        newest = next((run for run in runs if is_load(run) or drops_data(run)), None)
        age = pb.SourceFreshness(
            id=store.id,
            state=pb.FRESHNESS_LOADED if good else pb.FRESHNESS_UNKNOWN,
            last_good_load=iso(good.ended) if good else None,
            loaded_by=store.loader if store.loader != store.id else "",
            latest_status=(newest.status or "") if newest and newest is not good and is_load(newest) else "",
        )
        # A failed copy with no good one on record may have left an older copy in place.
        holds_no_copy = not good and not age.latest_status
        if holds_no_copy and store.type == common_pb2.OBJECT_TYPE_VIEWS:
            continue
        if holds_no_copy and store.type == common_pb2.OBJECT_TYPE_REMOTE_TABLES and store.loader in histories:
            age.state = pb.FRESHNESS_LIVE
        yield age
