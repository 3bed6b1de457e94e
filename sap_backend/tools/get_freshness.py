"""Where an object's data is stored upstream, and when each place was last loaded."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from datasphere_api.v1 import common_pb2, graph_pb2
from datasphere_api.v1 import operations_pb2 as pb
from datasphere_api.v1.common_pb2 import Coverage
from sap_backend.domain.coverage import merged
from sap_backend.domain.object_types import ObjectKind
from sap_backend.domain.times import iso
from sap_backend.graph.paging import page_of
from sap_backend.graph.walks import walk_data
from sap_backend.index.records import IndexEntry
from sap_backend.index.view import IndexView
from sap_backend.runs.loads import (
    MAY_STORE_A_COPY,
    RunHistories,
    drops_data,
    is_load,
    last_good_load,
)
from sap_backend.runs.log_reader import LogReader
from sap_backend.tools.call import Call


@dataclass(frozen=True, slots=True)
class Store:
    """A place that may hold data of its own."""

    id: str
    type: ObjectKind
    loader: str
    """Whose logs tell: a flow, the object itself, or nobody."""


async def get_freshness(request: pb.GetFreshnessRequest, call: Call) -> pb.GetFreshnessResponse:
    environment = call.environment(request.environment, request.space)

    def find_stores(view: IndexView) -> list[Store]:
        return _stores_upstream(view, view.root(request.space, request.technical_name, request.object_type))

    stores, walked = await environment.ask_with_coverage(find_stores, request.refresh)
    reader = LogReader(environment, request.refresh)
    await reader.read_histories(store.loader for store in stores if store.loader)
    items = _ages_in_order(stores, reader.histories)
    for item in items:
        if item.state == pb.FRESHNESS_UNKNOWN:
            reader.gap(
                common_pb2.GAP_REASON_NO_LOAD_RECORD, item.id, "Its data may be older than the oldest known."
            )
    oldest = next((item for item in items if item.state == pb.FRESHNESS_LOADED), None)
    coverage: Coverage = merged(walked, reader.coverage())
    warnings = (
        [] if items else ["Nothing upstream stores or federates data. Ask about a view, model or table."]
    )
    return page_of(
        items,
        request,
        lambda shown, page: pb.GetFreshnessResponse(
            oldest=oldest, items=shown, page=page, coverage=coverage, warnings=warnings
        ),
    )


def _stores_upstream(view: IndexView, root: IndexEntry) -> list[Store]:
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


def _ages_in_order(stores: list[Store], histories: RunHistories) -> list[pb.SourceFreshness]:
    """Unknown ones first, then the oldest; live ones last."""
    order = {pb.FRESHNESS_UNKNOWN: 0, pb.FRESHNESS_LOADED: 1, pb.FRESHNESS_LIVE: 2}
    return sorted(_ages(stores, histories), key=lambda age: (order[age.state], age.last_good_load, age.id))


def _ages(stores: list[Store], histories: RunHistories) -> Iterator[pb.SourceFreshness]:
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
