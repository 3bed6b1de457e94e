"""Where an object's data is stored upstream, and when each place was last loaded."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from datasphere_api.v1 import common_pb2, graph_pb2
from datasphere_api.v1 import operations_pb2 as pb
from datasphere_api.v1.common_pb2 import Coverage
from sap_backend.domain.coverage import merged
from sap_backend.domain.ids import split_id
from sap_backend.domain.object_types import ObjectKind
from sap_backend.domain.times import in_utc, iso
from sap_backend.graph.paging import page_of
from sap_backend.graph.walks import tables_of_twins, walk_data
from sap_backend.index.records import IndexEntry
from sap_backend.index.view import IndexView
from sap_backend.runs.activities import MERGE_FILES, changes_data, is_load, starts_real_time
from sap_backend.runs.loads import MAY_STORE_A_COPY, Logs, last_good_load
from sap_backend.runs.log_reader import LogReader
from sap_backend.runs.runnables import file_tables
from sap_backend.sap.replication import Phase, ReplicatedObject
from sap_backend.sap.task_logs import COMPLETED, Run
from sap_backend.tools.call import Call

_ORDER = (pb.FRESHNESS_UNKNOWN, pb.FRESHNESS_LOADED, pb.FRESHNESS_CONTINUOUS, pb.FRESHNESS_LIVE)


@dataclass(frozen=True, slots=True)
class Store:
    """A place that may hold data of its own."""

    id: str
    type: ObjectKind
    loader: str
    """Whose logs tell: a flow, the object itself, or nobody."""
    written_as: str = ""
    """The name by which a flow knows it, which may be its delta twin's."""
    needs_merge: bool = False


async def get_freshness(request: pb.GetFreshnessRequest, call: Call) -> pb.GetFreshnessResponse:
    environment = call.environment(request.environment, request.space)
    environment.require_tenant()

    def find_stores(view: IndexView) -> list[Store]:
        return _stores_upstream(view, view.root(request.space, request.technical_name, request.object_type))

    stores, walked = await environment.ask_with_coverage(find_stores, request.refresh)
    reader = LogReader(environment, request.refresh)
    loaders = [store.loader for store in stores if store.loader]
    await reader.read_histories([*(store.id for store in stores if store.needs_merge), *loaders])
    reader.report_unknown_activities(dict.fromkeys(loaders))
    ages = (_age(store, reader.logs) for store in stores)
    items = sorted(filter(None, ages), key=lambda age: (_ORDER.index(age.state), age.last_good_load, age.id))
    for item in items:
        if item.state == pb.FRESHNESS_UNKNOWN:
            reader.gap(
                common_pb2.GAP_REASON_NO_LOAD_RECORD, item.id, "Its data may be older than the oldest known."
            )
    dated = (item for item in items if item.last_good_load)
    oldest = min(dated, key=lambda item: item.last_good_load, default=None)
    coverage: Coverage = merged(walked, reader.coverage())
    warnings = reader.warnings + (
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
    table_of = tables_of_twins(graph.links)
    writes = [link for link in graph.links if link.kind == graph_pb2.EDGE_KIND_WRITTEN_BY]
    writers: dict[str, dict[str, str]] = defaultdict(dict)
    for link in writes:
        writers[table_of.get(link.dependent, link.dependent)][link.referenced] = split_id(link.dependent)[1]
    replications = {n for n, e in graph.entries.items() if e.type == common_pb2.OBJECT_TYPE_REPLICATION_FLOWS}
    in_files = file_tables(view, [link.dependent for link in writes if link.referenced in replications])
    stores = []
    for node, entry in graph.entries.items():
        if entry.type in MAY_STORE_A_COPY:
            stores.append(Store(node, entry.type, node))
        elif entry.type == common_pb2.OBJECT_TYPE_LOCAL_TABLES and node not in table_of:
            stores += [
                Store(node, entry.type, flow, name, needs_merge=node in in_files and flow in replications)
                for flow, name in (writers[node] or {"": ""}).items()
            ]
    # Views come last, because most are not persisted and time may run out.
    return sorted(stores, key=lambda store: store.type == common_pb2.OBJECT_TYPE_VIEWS)


def _age(store: Store, logs: Logs) -> pb.SourceFreshness | None:
    """None for a view that keeps no copy."""
    runs = logs.runs(store.loader)
    good, newest = last_good_load(runs), next(filter(changes_data, runs), None)
    age = pb.SourceFreshness(
        id=store.id,
        state=pb.FRESHNESS_LOADED if good else pb.FRESHNESS_UNKNOWN,
        last_good_load=iso(good.ended) if good else None,
        loaded_by=store.loader if store.loader != store.id else "",
    )
    if newest and newest is not good and is_load(newest):
        age.latest_status = newest.status or ""
    if good and starts_real_time(good):
        age.state = pb.FRESHNESS_CONTINUOUS
        age.ClearField("last_good_load")  # No log shows its transfers.
    if store.loader in logs.replicated:
        names = (store.written_as, split_id(store.id)[1])
        _by_state(age, next((held for held in logs.replicated[store.loader] if held.target in names), None))
    if store.needs_merge:
        _by_last_merge(age, runs, logs.runs(store.id))

    # A failed copy with no good one on record may have left an older copy in place.
    if not good and not age.latest_status:
        if store.type == common_pb2.OBJECT_TYPE_VIEWS:
            return None
        if store.type == common_pb2.OBJECT_TYPE_REMOTE_TABLES and store.loader in logs.histories:
            age.state = pb.FRESHNESS_LIVE
    return age


def _by_state(age: pb.SourceFreshness, replica: ReplicatedObject | None) -> None:
    """While a replication flow runs, each object's own state counts, and not the flow's earlier runs."""
    age.state = pb.FRESHNESS_UNKNOWN
    age.ClearField("last_good_load")
    if not replica:
        return
    age.latest_status = replica.word
    # An initial load under way has filled the table only in part.
    if replica.last_transfer_at and replica.phase is not Phase.INITIAL:
        age.state = pb.FRESHNESS_LOADED
        age.last_good_load = iso(in_utc(replica.last_transfer_at))
    if replica.phase is Phase.DELTA:
        age.state = pb.FRESHNESS_CONTINUOUS


def _by_last_merge(age: pb.SourceFreshness, loads: Sequence[Run], own_runs: Sequence[Run]) -> None:
    """A table in a file space shows only what had arrived when it was last merged."""
    merges = [run.started for run in own_runs if run.status == COMPLETED and run.activity == MERGE_FILES]
    if age.state == pb.FRESHNESS_UNKNOWN or (merges and "" < age.last_good_load <= iso(merges[0])):
        return
    merged_load = last_good_load([run for run in loads if merges and run.ended <= merges[0]])
    if merges and age.state == pb.FRESHNESS_CONTINUOUS:
        age.state, age.last_good_load = pb.FRESHNESS_LOADED, iso(merges[0])
    elif merged_load:
        age.last_good_load = iso(merged_load.ended)
    else:
        age.state = pb.FRESHNESS_UNKNOWN
        age.ClearField("last_good_load")
    age.latest_status = "NOT_MERGED"
