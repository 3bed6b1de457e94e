"""From task logs and lineage to what failed and what is stale."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import takewhile

from sap_backend.domain.ids import object_id
from sap_backend.domain.object_types import FLOW_TYPES
from sap_backend.domain.times import in_utc
from sap_backend.graph.walks import walk_data
from sap_backend.index.records import IndexEntry
from sap_backend.index.view import IndexView
from sap_backend.runs.activities import changes_data, is_load
from sap_backend.runs.loads import MAY_STORE_A_COPY, Logs, RunTree, current_run, last_good_load
from sap_backend.runs.runnables import CHAINS, tasks_in
from sap_backend.sap.replication import Phase
from sap_backend.sap.task_logs import COMPLETED, RUNNING, Run

_MAX_NAMED_OBJECTS = 3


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
    culprit: RunTree
    """The innermost step that failed, one that is not mended if there is any."""
    failed_at: datetime
    recovered: dict[str, datetime] = field(default_factory=dict)
    """When each undone thing ran well again. Those that have not are absent."""
    stale_from: list[str] = field(default_factory=list)
    also_failed: list[str] = field(default_factory=list)
    """Chains inside this one, and the step, whose own failure is this one."""
    note: str = ""
    """Stands for SAP's message where no log has one."""

    @property
    def mended_at(self) -> datetime | None:
        is_mended = self.undone and self.recovered.keys() == self.undone.keys()
        return max(self.recovered.values()) if is_mended else None

    @property
    def message(self) -> str:
        return self.note or self.culprit.run.error


def incident_of(
    entry: IndexEntry, runs: Sequence[RunTree], steps_of: Mapping[str, list[str]]
) -> Incident | None:
    """`runs` are those in the period."""
    # By their ends: a second start fails while the first run goes on, and that one has the last word.
    runs = sorted(runs, key=lambda step: step.run.ended, reverse=True)
    failed = [step for step in runs if step.failed_steps()]
    if not failed:
        return None
    # A failed load matters more than a later failure of some other activity.
    latest = next((step for step in failed if is_load(step.run)), failed[0])
    undone = {step.id: step.run for step in latest.failed_steps()}
    for chain in latest.failed_runs():
        if chain.run.status != RUNNING and chain.run.messages is not None:
            ran = {step.id for step in chain.steps if step.run.log_id}
            skipped = (step for step in steps_of.get(chain.id, ()) if step not in ran)
            undone = dict.fromkeys(tasks_in(skipped, steps_of), Run(start_time=chain.run.started)) | undone
    later = [
        step.run
        for step in runs[: runs.index(latest)]
        if step.run.status == COMPLETED
        and step.run.activity == latest.run.activity
        and not step.failed_steps()
        # A chain whose steps could not be read is not known to be clean.
        if entry.type != CHAINS or step.run.messages is not None
    ]
    clean_run = later[-1] if later else None
    return Incident(entry, latest, len(failed), undone, clean_run, latest.failed_steps()[0], latest.run.ended)


def halted_objects(entry: IndexEntry, logs: Logs, phase: Phase) -> Incident | None:
    """A replication flow stays active while single objects fail or pause, so its log shows nothing."""
    halted = [held for held in logs.replicated.get(entry.id, ()) if held.phase is phase]
    if not halted or not (run := current_run(logs.runs(entry.id))):
        return None
    named = ", ".join(f"{held.target} ({held.word})" for held in halted[:_MAX_NAMED_OBJECTS])
    more = f" and {len(halted) - _MAX_NAMED_OBJECTS} more" if len(halted) > _MAX_NAMED_OBJECTS else ""
    transfers = [in_utc(held.last_transfer_at) for held in halted if held.last_transfer_at]
    tables = [object_id(entry.space, held.target) if held.target else entry.id for held in halted]
    return Incident(
        entry,
        latest=RunTree(run),
        count=1,
        undone={},
        clean_run=None,
        culprit=RunTree(run),
        failed_at=min(transfers, default=run.started),
        stale_from=list(dict.fromkeys(tables)),
        note=f"The flow runs, but does not replicate {named}{more}.",
    )


def note_recovery(incident: Incident, logs: Logs) -> None:
    """Fill in `recovered`, and blame a step that is still not mended."""
    for node, failed in incident.undone.items():
        later = [run for run in logs.runs(node) if _makes_good(run, failed)]
        restart = logs.continuous_run(node)
        # A chain that has no steps to blame is mended only by a clean run.
        if later and (node != incident.entry.id or incident.entry.type != CHAINS):
            incident.recovered[node] = later[-1].ended
        elif restart:
            incident.recovered[node] = max(restart.started, failed.ended)
        elif incident.clean_run:
            incident.recovered[node] = incident.clean_run.ended
    still_failed = (step for step in incident.latest.failed_steps() if step.id not in incident.recovered)
    incident.culprit = next(still_failed, incident.culprit)


def _makes_good(run: Run, failed: Run) -> bool:
    # A skipped step has no log. It must start after the chain did, or it missed what the chain loaded before it.
    is_later = run.ended > failed.ended if failed.log_id else run.started > failed.started
    # Without its copy, a view or remote table is live again.
    is_same_work = changes_data(run) if is_load(failed) else run.activity == failed.activity
    return run.status == COMPLETED and is_later and is_same_work


def without_repeats(incidents: Sequence[Incident]) -> list[Incident]:
    """A step's failure is also that of each chain around it. It is told once, for the outermost."""
    by_id = {incident.entry.id: incident for incident in incidents if incident.undone}
    told = set()
    for outer in incidents:
        for step in list(outer.latest.failed_runs())[1:]:
            inner = by_id.get(step.id)
            if not inner or inner is outer or inner.culprit.id != outer.culprit.id:
                continue
            # A step that has failed again since, outside the chain, is still the same trouble.
            if inner.latest.run.log_id == step.run.log_id or outer.culprit.id not in outer.recovered:
                told.add(id(inner))
                outer.also_failed.append(step.id)
                outer.stale_from = list(dict.fromkeys([*outer.stale_from, *inner.stale_from]))
                outer.culprit = max(outer.culprit, inner.culprit, key=lambda failed: failed.run.ended)
    return [incident for incident in incidents if id(incident) not in told]


@dataclass(frozen=True, slots=True)
class Downstream:
    """What lies downstream of one object."""

    sources: dict[str, list[str]]
    """For each object, those of its sources that lie downstream too."""
    loaders: dict[str, IndexEntry]
    """Those that may keep a copy of the data."""


def downstream_of(view: IndexView, roots: Iterable[str]) -> Downstream:
    """The caller has required all spaces."""
    graph = walk_data(view, roots, False)
    sources: dict[str, list[str]] = {}
    for link in graph.links:
        sources.setdefault(link.dependent, []).append(link.referenced)
    reached = view.stored_entries([node for node, depth in graph.depths.items() if depth])
    return Downstream(
        sources, {n: e for n, e in reached.items() if e.type in (*FLOW_TYPES, *MAY_STORE_A_COPY)}
    )


def stale_objects(view: IndexView, roots: Iterable[str]) -> dict[str, IndexEntry]:
    """The tables, views and models that hold or show data from `roots`, nearest first."""
    reached = list(walk_data(view, roots, False).depths)
    entries = view.stored_entries(reached)
    return {
        n: entries[n] for n in reached if n in entries and entries[n].type not in (0, CHAINS, *FLOW_TYPES)
    }


def note_staleness(incident: Incident, logs: Logs, below_mended: Mapping[str, Downstream]) -> None:
    """Decide from where data is stale."""
    for node, failed in incident.undone.items():
        if not is_load(failed):
            continue
        if node not in incident.recovered:
            incident.stale_from.append(node)
        elif node in below_mended:
            earlier = (run for run in logs.runs(node) if is_load(run) and run.ended < failed.ended)
            in_a_row = takewhile(lambda run: run.status != COMPLETED, earlier)
            broke_at = min(run.started for run in (failed, *in_a_row))
            mended_at = incident.recovered[node]
            incident.stale_from += _stale_copies(node, broke_at, mended_at, below_mended[node], logs)


def _stale_copies(
    root: str, broke_at: datetime, mended_at: datetime, part: Downstream, logs: Logs
) -> list[str]:
    """Loaders that ran while their sources were stale, and not since those were good again."""
    stale = []
    good_since = {root: mended_at}

    def settled(node: str) -> datetime:
        """When the node stopped giving stale data; `broke_at` if it never gave any."""
        if node not in good_since:
            good_since[node] = broke_at  # Ends a cycle.
            sources_good = max(map(settled, part.sources.get(node, ())), default=broke_at)
            runs = logs.runs(node) if node in part.loaders else ()
            loads = [run for run in runs if run.status == COMPLETED and is_load(run)]
            is_flow = node in part.loaders and part.loaders[node].type in FLOW_TYPES
            if logs.continuous_run(node) or not (is_flow or last_good_load(runs)):
                good_since[node] = sources_good  # It keeps no copy, or keeps it current.
            elif any(broke_at <= run.started < sources_good for run in loads):
                reloads = [run.ended for run in loads if run.started >= sources_good]
                good_since[node] = min(reloads, default=broke_at)
                stale.extend([] if reloads else [node])
        return good_since[node]

    for node in part.sources:  # Nearest first, which keeps the recursion shallow.
        settled(node)
    return stale
