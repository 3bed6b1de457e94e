"""OperationsService: task logs, alone and joined with lineage."""

from collections.abc import Sequence
from datetime import datetime

from datasphere_api.v1 import common_pb2
from datasphere_api.v1 import operations_pb2 as pb
from datasphere_api.v1.common_pb2 import Coverage, Page
from sap_backend.answers import failures, freshness
from sap_backend.answers.paging import page_of
from sap_backend.answers.runs import FLOWS, Step, as_message
from sap_backend.coverage import iso, merged
from sap_backend.index.records import Entry
from sap_backend.index.view import HIDDEN, IndexView
from sap_backend.lineage.model import object_id
from sap_backend.sap.task_logs import FAILED, LogLine, in_utc
from sap_backend.services.call import Call
from sap_backend.services.log_reading import FEW, LogReading
from sap_backend.tasks import all_of

_MOST_RUNS_OF_A_CHAIN = 25
_NO_RUNS = "No run is on record. The tenant deletes old logs."


async def list_task_runs(request: pb.ListTaskRunsRequest, call: Call) -> pb.ListTaskRunsResponse:
    tenant, space, name = (
        call.tenant(request.environment, request.space),
        request.space,
        request.technical_name,
    )
    runs = (await tenant.connection.task_logs.history(space, name)).runs
    if not runs:  # A mistyped name has no runs either.
        await call.ask_index(tenant, lambda view: view.root(space, name, request.object_type))
    return page_of(
        runs,
        request,
        lambda shown, page: pb.ListTaskRunsResponse(
            items=[as_message(run, object_id(space, name)) for run in shown],
            page=page,
            warnings=[] if runs else [_NO_RUNS],
        ),
    )


async def get_task_run(request: pb.GetTaskRunRequest, call: Call) -> pb.GetTaskRunResponse:
    tenant = call.tenant(request.environment, request.space)
    run = await tenant.connection.task_logs.details(request.space, request.log_id)
    call.tenant(request.environment, run.space_id or "")  # Log ids are unique in a tenant, not in a space.
    reading = LogReading(call, tenant)
    top = await reading.read_step(request.space, run)

    def build(shown: Sequence[tuple[Step, Step] | LogLine], page: Page) -> pb.GetTaskRunResponse:
        response = pb.GetTaskRunResponse(
            run=as_message(run, top.id),
            failed=bool(top.failed_steps()),
            page=page,
            coverage=reading.coverage(),
        )
        for entry in shown:
            if isinstance(entry, LogLine):
                logged = iso(in_utc(entry.timestamp)) if entry.timestamp else None
                response.messages.add(severity=entry.severity or "", text=entry.safe_text, time=logged)
            else:
                step, parent = entry
                response.steps.append(as_message(step.run, step.id))
                response.steps[-1].parent_log_id = parent.run.log_id or 0
                response.steps[-1].error = step.run.error if step.run.status == FAILED else ""
        return response

    entries: list[tuple[Step, Step] | LogLine] = [*top.descendants(), *(top.run.messages or ())]
    return page_of(entries, request, build)


async def explain_failures(request: pb.ExplainFailuresRequest, call: Call) -> pb.ExplainFailuresResponse:
    tenant, space = call.tenant(request.environment, request.space), request.space
    since = failures.start_of_period(request.since)
    can_run, listed = await call.ask_covered(
        tenant, lambda view: failures.runnables(view, space), request.refresh
    )
    reading = LogReading(call, tenant, request.refresh)
    entries = can_run.entries
    if request.all_views or len(can_run.other_views) <= FEW:
        entries = entries | can_run.other_views
    else:
        reading.gap(
            common_pb2.GAP_REASON_LOGS_NOT_READ,
            f"{len(can_run.other_views)} views",
            "No chain runs them, but one may be persisted on a schedule of its own. all_views=true asks each.",
        )
    await reading.read_histories(entries)
    if reading.first_failure and not reading.histories:
        raise reading.first_failure

    periods = await all_of(_runs_since(reading, entry, since) for entry in entries.values())
    found = (
        failures.incident_of(e, runs, can_run.steps_of)
        for e, runs in zip(entries.values(), periods, strict=True)
    )
    incidents = [incident for incident in found if incident]
    await reading.read_histories(node for incident in incidents for node in incident.undone if node != HIDDEN)

    # What ran between a failure and its mending has copied stale data.
    below_mended: dict[str, failures.Below] = {}
    traced = listed
    if mended := {node for incident in incidents for node in failures.made_good(incident, reading.histories)}:
        below_mended, traced = await call.ask_covered(
            tenant, lambda view: failures.below(view, space, mended)
        )
        below = {node: entry for part in below_mended.values() for node, entry in part.loaders.items()}
        views = [
            node for node, entry in below.items() if entry.type not in FLOWS and node not in reading.histories
        ]
        await reading.read_histories(below.keys() - (views if len(views) > FEW else ()))
        if len(views) > FEW:
            detail = "They lie below a mended failure, and any that is persisted may hold stale data."
            reading.gap(common_pb2.GAP_REASON_LOGS_NOT_READ, f"{len(views)} views", detail)
    for incident in incidents:
        failures.settle(incident, reading.histories, below_mended)
    items, walked = await call.ask_covered(tenant, lambda view: failures.failures(view, space, incidents))

    coverage = merged(reading.coverage(), listed, traced, walked)
    return page_of(
        items,
        request,
        lambda shown, page: pb.ExplainFailuresResponse(
            items=shown, since=iso(since), page=page, coverage=coverage
        ),
    )


async def _runs_since(reading: LogReading, entry: Entry, since: datetime) -> list[Step]:
    """Newest first, with the details that tell whether and why each failed."""
    runs = [run for run in reading.histories.get(entry.id, ()) if run.ended >= since]
    if entry.type == failures.CHAINS:
        detailed = runs[:_MOST_RUNS_OF_A_CHAIN]
        if len(runs) > len(detailed):
            detail = f"Only its newest {len(detailed)} runs were searched for failed steps."
            reading.gap(common_pb2.GAP_REASON_LOGS_NOT_READ, entry.id, detail)
    else:
        detailed = list({run.activity: run for run in reversed(runs) if run.status == FAILED}.values())
    steps = dict(
        zip(detailed, await all_of(reading.read_step(entry.space, run) for run in detailed), strict=True)
    )
    return [steps.get(run) or Step(run) for run in runs]


async def get_freshness(request: pb.GetFreshnessRequest, call: Call) -> pb.GetFreshnessResponse:
    tenant = call.tenant(request.environment, request.space)

    def find_stores(view: IndexView) -> list[freshness.Store]:
        return freshness.stores_upstream(
            view, view.root(request.space, request.technical_name, request.object_type)
        )

    stores, walked = await call.ask_covered(tenant, find_stores, request.refresh)
    reading = LogReading(call, tenant, request.refresh)
    await reading.read_histories(store.loader for store in stores if store.loader)
    items = freshness.ages(stores, reading.histories)
    for item in items:
        if item.state == pb.FRESHNESS_UNKNOWN:
            reading.gap(
                common_pb2.GAP_REASON_NO_LOAD_RECORD, item.id, "Its data may be older than the oldest known."
            )
    oldest = next((item for item in items if item.state == pb.FRESHNESS_LOADED), None)
    coverage: Coverage = merged(walked, reading.coverage())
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
