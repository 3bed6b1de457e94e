"""From task logs and lineage to what failed and what is stale."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import takewhile

from datasphere_api.v1 import common_pb2
from datasphere_api.v1.graph_pb2 import EDGE_KIND_RUNS
from sap_backend.domain.ids import is_external
from sap_backend.domain.object_types import FLOW_TYPES
from sap_backend.graph.walks import walk_data
from sap_backend.index.records import IndexEntry
from sap_backend.index.view import IndexView
from sap_backend.runs.loads import (
    MAY_STORE_A_COPY,
    RunHistories,
    RunTree,
    drops_data,
    is_load,
    last_good_load,
)
from sap_backend.sap.task_logs import COMPLETED, RUNNING, Run

CHAINS = common_pb2.OBJECT_TYPE_TASK_CHAINS


@dataclass(frozen=True, slots=True)
class Runnables:
    """What can run in a space."""

    entries: dict[str, IndexEntry]
    """Flows, chains, remote tables, lookups, and whatever a chain runs."""
    other_views: dict[str, IndexEntry]
    """No definition says whether a view is persisted."""
    steps_of: dict[str, list[str]]


def runnables(view: IndexView, space: str) -> Runnables:
    view.require_own_space(space)
    entries = view.entries_in(space)
    chains = [node for node, entry in entries.items() if entry.type == CHAINS]
    steps_of: dict[str, list[str]] = {}
    for link in view.links("dependent", chains, lambda link: link.kind == EDGE_KIND_RUNS):
        if not is_external(link.referenced):
            steps_of.setdefault(link.dependent, []).append(link.referenced)
    chained = {step for steps in steps_of.values() for step in steps}
    views = {n: e for n, e in entries.items() if e.type == common_pb2.OBJECT_TYPE_VIEWS and n not in chained}
    can_run = {
        node: entry
        for node, entry in entries.items()
        if node in chained or (entry.type in (CHAINS, *FLOW_TYPES, *MAY_STORE_A_COPY) and node not in views)
    }
    return Runnables(can_run, {n: e for n, e in views.items() if not e.status.never_deployed}, steps_of)


@dataclass
class Incident:
    """An object's latest failure.

    A chain's step LOAD fails, so its next step PERSIST is skipped: both are `undone`. The incident is mended once
    each has run well again, in the chain or alone. Until then data is stale from those two on.
    """

    entry: IndexEntry
    latest: RunTree
    count: int
    undone: dict[str, Run]
    """What failed or was skipped, by id, each with the run that a later one must outdo."""
    clean_run: Run | None
    """A later run of the same kind in which nothing failed."""
    mended_at: datetime | None = None
    stale_from: list[str] = field(default_factory=list)


def incident_of(
    entry: IndexEntry, runs: Sequence[RunTree], steps_of: Mapping[str, list[str]]
) -> Incident | None:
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


def recovery_times(incident: Incident, histories: RunHistories) -> dict[str, datetime]:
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
class Downstream:
    """What lies downstream of one object."""

    sources: dict[str, list[str]]
    """For each object, those of its sources that lie downstream too."""
    loaders: dict[str, IndexEntry]
    """Those that may keep a copy of the data."""


def downstream_of(view: IndexView, space: str, roots: Iterable[str]) -> dict[str, Downstream]:
    view.require_all_spaces(first=space)
    found = {}
    for root in roots:
        graph = walk_data(view, [root], False)
        sources: dict[str, list[str]] = {}
        for link in graph.links:
            sources.setdefault(link.dependent, []).append(link.referenced)
        reached = view.stored_entries([node for node in graph.depths if node != root])
        found[root] = Downstream(
            sources, {n: e for n, e in reached.items() if e.type in (*FLOW_TYPES, *MAY_STORE_A_COPY)}
        )
    return found


def assess(incident: Incident, histories: RunHistories, below_mended: Mapping[str, Downstream]) -> None:
    """Decide whether it is mended, and from where data is stale."""
    good = recovery_times(incident, histories)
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
    root: str, broke_at: datetime, mended_at: datetime, part: Downstream, histories: RunHistories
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
            if not last_good_load(runs) and not (
                node in part.loaders and part.loaders[node].type in FLOW_TYPES
            ):
                good_since[node] = sources_good  # It keeps no copy.
            elif any(broke_at <= run.started < sources_good for run in loads):
                reloads = [run.ended for run in loads if run.started >= sources_good]
                good_since[node] = min(reloads, default=broke_at)
                stale.extend([] if reloads else [node])
        return good_since[node]

    for node in part.sources:  # Nearest first, which keeps the recursion shallow.
        settled(node)
    return stale
