"""explain_failures: from task logs and lineage to what failed and what is stale."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import takewhile

from datasphere_api.v1 import common_pb2
from datasphere_api.v1.graph_pb2 import EDGE_KIND_RUNS
from datasphere_api.v1.operations_pb2 import Failure
from sap_backend.answers.runs import (
    FLOWS,
    MAY_STORE_A_COPY,
    Histories,
    Step,
    drops_data,
    is_load,
    last_good_load,
)
from sap_backend.answers.walks import walk_data
from sap_backend.coverage import iso
from sap_backend.errors import InvalidArgument
from sap_backend.index.records import SECTION_OF, Entry
from sap_backend.index.view import IndexView
from sap_backend.lineage.model import is_external
from sap_backend.sap.task_logs import COMPLETED, RUNNING, Run, in_utc

CHAINS = common_pb2.OBJECT_TYPE_TASK_CHAINS

_MOST_STALE = 200
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_SPAN = re.compile(r"(\d{1,6}(?:\.\d+)?) ?(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?)")


def start_of_period(since: str) -> datetime:
    """Raises: InvalidArgument"""
    now, text = datetime.now(UTC), since.strip() or "24h"
    try:
        # A capital M could as well mean months.
        if (span := _SPAN.fullmatch(text.lower())) and not text.endswith("M"):
            return now - timedelta(seconds=float(span[1]) * _UNITS[span[2][0]])
        start = in_utc(datetime.fromisoformat(text))
    except (ValueError, OverflowError):
        raise InvalidArgument(
            "since must be an ISO time such as 2027-01-31T18:00:00+01:00, or a span such as 90m, 12h or 7d."
        ) from None
    if start > now:
        raise InvalidArgument(
            f"since is in the future: it is {iso(now)} now. A time without an offset is UTC."
        )
    return start


@dataclass(frozen=True, slots=True)
class Runnables:
    """What can run in a space."""

    entries: dict[str, Entry]
    """Flows, chains, remote tables, lookups, and whatever a chain runs."""
    other_views: dict[str, Entry]
    """No definition says whether a view is persisted."""
    steps_of: dict[str, list[str]]


def runnables(view: IndexView, space: str) -> Runnables:
    view.require_own_space(space)
    entries = view.entries_in(space)
    chains = [node for node, entry in entries.items() if entry.type == CHAINS]
    steps_of: dict[str, list[str]] = {}
    for link in view.links("dependent", chains):
        if link.kind == EDGE_KIND_RUNS and not is_external(link.referenced) and view.visible(link.referenced):
            steps_of.setdefault(link.dependent, []).append(link.referenced)
    chained = {step for steps in steps_of.values() for step in steps}
    views = {n: e for n, e in entries.items() if e.type == common_pb2.OBJECT_TYPE_VIEWS and n not in chained}
    can_run = {
        node: entry
        for node, entry in entries.items()
        if node in chained or (entry.type in (CHAINS, *FLOWS, *MAY_STORE_A_COPY) and node not in views)
    }
    return Runnables(can_run, {n: e for n, e in views.items() if e.status != "NotDeployed"}, steps_of)


@dataclass
class Incident:
    """An object's latest failure."""

    entry: Entry
    latest: Step
    count: int
    undone: dict[str, Run]
    """What failed or was skipped, by id, each with the run that a later one must outdo."""
    clean_run: Run | None
    """A later run of the same kind in which nothing failed."""
    mended_at: datetime | None = None
    stale_from: list[str] = field(default_factory=list)


def incident_of(entry: Entry, runs: Sequence[Step], steps_of: Mapping[str, list[str]]) -> Incident | None:
    """`runs` are those in the period, newest first."""
    failed = [step for step in runs if step.failed_steps()]
    if not failed:
        return None
    # A failed load matters more than a later failure of some other activity.
    latest = next((step for step in failed if is_load(step.run)), failed[0])
    undone = {step.id: step.run for step in latest.failed_steps()}
    for chain in (latest, *(step for step, _ in latest.descendants())):
        if chain.failed_steps() and chain.run.status != RUNNING and chain.run.messages is not None:
            ran = {step.id for step in chain.steps if step.run.log_id}
            skipped = (step for step in steps_of.get(chain.id, ()) if step not in ran)
            undone |= dict.fromkeys(_tasks_in(skipped, steps_of, set()), Run(start_time=chain.run.started))
    later = [
        step.run
        for step in runs[: runs.index(latest)]
        if step.run.status == COMPLETED
        and step.run.activity == latest.run.activity
        and not step.failed_steps()
        # A chain whose steps could not be read is not known to be clean.
        if entry.type != CHAINS or step.run.messages is not None
    ]
    return Incident(entry, latest, len(failed), undone, later[-1] if later else None)


def _tasks_in(nodes: Iterable[str], steps_of: Mapping[str, list[str]], seen: set[str]) -> Iterator[str]:
    for node in nodes:
        if node not in seen:
            seen.add(node)
            yield from _tasks_in(steps_of[node], steps_of, seen) if node in steps_of else [node]


def made_good(incident: Incident, histories: Histories) -> dict[str, datetime]:
    """When each undone thing ran well again. Those that have not are absent."""
    times = {}
    for node, failed in incident.undone.items():
        later = [
            run
            for run in histories.get(node, ())
            if run.status == COMPLETED and run.started > failed.started
            # Without its copy, a view or remote table is live again.
            if failed.activity in (None, run.activity) or (is_load(failed) and drops_data(run))
        ]
        # A chain that has no steps to blame is mended only by a clean run.
        if later and (node != incident.entry.id or incident.entry.type != CHAINS):
            times[node] = later[-1].ended
        elif incident.clean_run:
            times[node] = incident.clean_run.ended
    return times


@dataclass(frozen=True, slots=True)
class Below:
    """What lies downstream of one object."""

    sources: dict[str, list[str]]
    """For each object, those of its sources that lie downstream too."""
    loaders: dict[str, Entry]
    """Those that may keep a copy of the data."""


def below(view: IndexView, space: str, roots: Iterable[str]) -> dict[str, Below]:
    view.require_all_spaces(first=space)
    found = {}
    for root in roots:
        graph = walk_data(view, [root], False)
        sources: dict[str, list[str]] = {}
        for link in graph.links:
            sources.setdefault(link.dependent, []).append(link.referenced)
        reached = view.stored_entries([node for node in graph.depths if node != root])
        found[root] = Below(
            sources, {n: e for n, e in reached.items() if e.type in (*FLOWS, *MAY_STORE_A_COPY)}
        )
    return found


def settle(incident: Incident, histories: Histories, below_mended: Mapping[str, Below]) -> None:
    """Decide whether it is mended, and from where data is stale."""
    good = made_good(incident, histories)
    incident.mended_at = max(good.values()) if good.keys() == incident.undone.keys() else None
    for node, failed in incident.undone.items():
        if node not in good:
            incident.stale_from += [node] if is_load(failed) else []
        elif node in below_mended and is_load(failed):
            earlier = (
                run for run in histories.get(node, ()) if is_load(run) and run.started < failed.started
            )
            in_a_row = takewhile(lambda run: run.status != COMPLETED, earlier)
            broke_at = min(run.started for run in (failed, *in_a_row))
            incident.stale_from += _stale_copies(node, broke_at, good[node], below_mended[node], histories)


def _stale_copies(
    root: str, broke_at: datetime, mended_at: datetime, part: Below, histories: Histories
) -> list[str]:
    """Loaders that ran while their sources were stale, and not since those were good again."""
    stale = []
    good_since = {root: mended_at}

    def settled(node: str) -> datetime:
        """When the node stopped giving stale data; `broke_at` if it never gave any."""
        if node not in good_since:
            good_since[node] = broke_at  # Ends a cycle.
            sources_good = max(map(settled, part.sources.get(node, ())), default=broke_at)
            runs = histories.get(node, ()) if node in part.loaders else ()
            loads = [run for run in runs if run.status == COMPLETED and is_load(run)]
            if not last_good_load(runs) and not (node in part.loaders and part.loaders[node].type in FLOWS):
                good_since[node] = sources_good  # It keeps no copy.
            elif any(broke_at <= run.started < sources_good for run in loads):
                reloads = [run.ended for run in loads if run.started >= sources_good]
                good_since[node] = min(reloads, default=broke_at)
                stale.extend([] if reloads else [node])
        return good_since[node]

    for node in part.sources:  # Nearest first, which keeps the recursion shallow.
        settled(node)
    return stale


def failures(view: IndexView, space: str, incidents: Sequence[Incident]) -> list[Failure]:
    if any(incident.stale_from for incident in incidents):
        view.report_possible_dependents(view.require_all_spaces(first=space), SECTION_OF)
    ordered = sorted(incidents, key=lambda i: (i.mended_at is not None, -i.latest.run.ended.timestamp()))
    return [_failure(view, incident) for incident in ordered]


def _failure(view: IndexView, incident: Incident) -> Failure:
    reached = list(walk_data(view, incident.stale_from, False).depths)
    entries = view.stored_entries(reached)
    stale = [node for node in reached if node in entries and entries[node].type not in (0, CHAINS, *FLOWS)]
    run, culprit = incident.latest.run, incident.latest.failed_steps()[0]
    return Failure(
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
        stale=stale[:_MOST_STALE],
        total_stale=len(stale),
    )
