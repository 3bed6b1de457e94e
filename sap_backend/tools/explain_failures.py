"""What failed in a space, why, and what is stale because of it."""

from collections.abc import Sequence
from datetime import datetime

from datasphere_api.v1 import common_pb2
from datasphere_api.v1 import operations_pb2 as pb
from sap_backend.domain.coverage import merged
from sap_backend.domain.ids import HIDDEN
from sap_backend.domain.object_types import ALL_TYPES, FLOW_TYPES
from sap_backend.domain.times import iso, start_of_period
from sap_backend.graph.paging import page_of
from sap_backend.graph.walks import walk_data
from sap_backend.index.records import IndexEntry
from sap_backend.index.view import IndexView
from sap_backend.plumbing.concurrency import all_of
from sap_backend.runs.incidents import (
    CHAINS,
    Downstream,
    Incident,
    assess,
    downstream_of,
    incident_of,
    recovery_times,
    runnables,
)
from sap_backend.runs.loads import RunTree
from sap_backend.runs.log_reader import FEW_LOGS, LogReader
from sap_backend.sap.task_logs import FAILED
from sap_backend.tools.call import Call

_MAX_RUNS_OF_A_CHAIN = 25
_MAX_STALE = 200


async def explain_failures(request: pb.ExplainFailuresRequest, call: Call) -> pb.ExplainFailuresResponse:
    environment, space = call.environment(request.environment, request.space), request.space
    since = start_of_period(request.since)
    can_run, listed = await environment.ask_with_coverage(
        lambda view: runnables(view, space), request.refresh
    )
    reader = LogReader(environment, request.refresh)
    entries = can_run.entries
    if request.all_views or len(can_run.other_views) <= FEW_LOGS:
        entries = entries | can_run.other_views
    else:
        reader.gap(
            common_pb2.GAP_REASON_LOGS_NOT_READ,
            f"{len(can_run.other_views)} views",
            "No chain runs them, but one may be persisted on a schedule of its own. all_views=true asks each.",
        )
    await reader.read_histories(entries)
    if reader.first_failure and not reader.histories:
        raise reader.first_failure

    periods = await all_of(_runs_since(reader, entry, since) for entry in entries.values())
    found = (
        incident_of(e, runs, can_run.steps_of) for e, runs in zip(entries.values(), periods, strict=True)
    )
    incidents = [incident for incident in found if incident]
    await reader.read_histories(node for incident in incidents for node in incident.undone if node != HIDDEN)

    # What ran between a failure and its mending has copied stale data.
    below_mended: dict[str, Downstream] = {}
    traced = listed
    if mended := {node for incident in incidents for node in recovery_times(incident, reader.histories)}:
        below_mended, traced = await environment.ask_with_coverage(
            lambda view: downstream_of(view, space, mended)
        )
        below = {node: entry for part in below_mended.values() for node, entry in part.loaders.items()}
        views = [
            node
            for node, entry in below.items()
            if entry.type not in FLOW_TYPES and node not in reader.histories
        ]
        await reader.read_histories(below.keys() - (views if len(views) > FEW_LOGS else ()))
        if len(views) > FEW_LOGS:
            detail = "They lie below a mended failure, and any that is persisted may hold stale data."
            reader.gap(common_pb2.GAP_REASON_LOGS_NOT_READ, f"{len(views)} views", detail)
    for incident in incidents:
        assess(incident, reader.histories, below_mended)
    items, walked = await environment.ask_with_coverage(lambda view: _failures(view, space, incidents))

    coverage = merged(reader.coverage(), listed, traced, walked)
    return page_of(
        items,
        request,
        lambda shown, page: pb.ExplainFailuresResponse(
            items=shown, since=iso(since), page=page, coverage=coverage
        ),
    )


async def _runs_since(reader: LogReader, entry: IndexEntry, since: datetime) -> list[RunTree]:
    """Newest first, with the details that tell whether and why each failed."""
    runs = [run for run in reader.histories.get(entry.id, ()) if run.ended >= since]
    if entry.type == CHAINS:
        detailed = runs[:_MAX_RUNS_OF_A_CHAIN]
        if len(runs) > len(detailed):
            detail = f"Only its newest {len(detailed)} runs were searched for failed steps."
            reader.gap(common_pb2.GAP_REASON_LOGS_NOT_READ, entry.id, detail)
    else:
        detailed = list({run.activity: run for run in reversed(runs) if run.status == FAILED}.values())
    steps = dict(
        zip(detailed, await all_of(reader.read_tree(entry.space, run) for run in detailed), strict=True)
    )
    return [steps.get(run) or RunTree(run) for run in runs]


def _failures(view: IndexView, space: str, incidents: Sequence[Incident]) -> list[pb.Failure]:
    if any(incident.stale_from for incident in incidents):
        view.report_possible_dependents(view.require_all_spaces(first=space), ALL_TYPES)
    ordered = sorted(incidents, key=lambda i: (i.mended_at is not None, -i.latest.run.ended.timestamp()))
    return [_failure(view, incident) for incident in ordered]


def _failure(view: IndexView, incident: Incident) -> pb.Failure:
    reached = list(walk_data(view, incident.stale_from, False).depths)
    entries = view.stored_entries(reached)
    stale = [
        node for node in reached if node in entries and entries[node].type not in (0, CHAINS, *FLOW_TYPES)
    ]
    run, culprit = incident.latest.run, incident.latest.failed_steps()[0]
    return pb.Failure(
        id=incident.entry.id,
        object_type=incident.entry.type,
        log_id=run.log_id or 0,
        status=run.status or "",
        failed_at=iso(run.ended),
        failures=incident.count,
        failed_step=culprit.id,
        message=culprit.run.error,
        mended=incident.mended_at is not None,
        mended_at=iso(incident.mended_at) if incident.mended_at else None,
        stale=stale[:_MAX_STALE],
        total_stale=len(stale),
    )
