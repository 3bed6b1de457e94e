"""What is wrong with a set of loads, grouped by root cause."""

import time
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from statistics import median

from datasphere_api.v1 import operations_pb2 as pb
from sap_backend.domain.times import from_seconds, in_utc
from sap_backend.graph.ordering import reachable
from sap_backend.index.records import IndexEntry
from sap_backend.runs.activities import MERGE_FILES, changes_data, is_load, starts_real_time
from sap_backend.runs.incidents import Incident, halted_objects
from sap_backend.runs.loads import Logs, current_run, first_starts, last_good_load
from sap_backend.runs.rhythm import (
    DAY,
    HOUR,
    NextRun,
    hangs_after,
    in_words,
    may_hang,
    next_run,
    slowdown,
)
from sap_backend.runs.runnables import Runnables, tasks_in
from sap_backend.sap.replication import Phase
from sap_backend.sap.task_logs import COMPLETED, FAILED, Run, RunHistory

# Two month ends, and for rare loads at least this many runs.
_COMPARED_SECONDS, _MIN_COMPARED = 70.0 * DAY, 12
# Past these, a history is read again although no run is due, since someone may have started one by hand.
_KEPT_SECONDS, _KEPT_WITHOUT_RHYTHM_SECONDS = 3 * DAY, HOUR


@dataclass
class Problem:
    """One root cause. If the flow LOAD fails in the chain NIGHT, which then skips PERSIST:

    id LOAD, also [NIGHT, PERSIST], stale_from [LOAD, PERSIST], chains [NIGHT]
    """

    id: str
    kind: pb.ProblemKind.ValueType
    since: datetime
    detail: str
    log_id: int = 0
    also: list[str] = field(default_factory=list)
    stale_from: list[str] = field(default_factory=list)
    chains: list[str] = field(default_factory=list)
    """Those that did not get to their end, and are best run again whole."""

    def absorb(self, other: "Problem") -> None:
        self.also = [n for n in dict.fromkeys([*self.also, other.id, *other.also]) if n != self.id]
        self.stale_from = list(dict.fromkeys([*self.stale_from, *other.stale_from]))
        self.chains += other.chains


def nothing_is_due(history: RunHistory) -> bool:
    """Whether a kept history will do: it ended well, and by its rhythm nothing has run since."""
    now = time.time()
    if now - history.read_at > _KEPT_SECONDS or (history.runs and history.runs[0].status != COMPLETED):
        return False
    if not history.runs:
        return True
    expected = _next_load(first_starts(history.runs))
    return now < (expected.earliest if expected else history.read_at + _KEPT_WITHOUT_RHYTHM_SECONDS)


class HealthCheck:
    """Judges each object by its own logs. A problem that an earlier one explains is added to that one."""

    def __init__(self, logs: Logs, can_run: Runnables, now: datetime) -> None:
        self.problems: list[Problem] = []
        self.unjudged: list[str] = []
        """Objects whose runs are too few or too irregular."""
        self._logs = logs
        self._steps_of = can_run.steps_of
        self._error_branches = can_run.error_branches
        self._now = now
        self._explained: dict[str, Problem] = {}

    def judge(self, entries: Mapping[str, IndexEntry], incidents: Sequence[Incident]) -> None:
        self._add_failures(incidents)
        for entry in entries.values():
            if paused := halted_objects(entry, self._logs, Phase.PAUSED):
                self._add(_problem_of(paused, pb.PROBLEM_KIND_PAUSED))
        ran = [node for node in entries if self._logs.runs(node)]
        # A chain hangs or is slow because a step is, and a step is late because its chain is.
        inside = {node: reachable([node], self._steps_of) - {node} for node in ran}
        ran.sort(key=lambda node: len(inside[node]))
        for node in ran:
            if hung := self._hung(node):
                self._add(hung, self._cause_inside(inside[node], hung.kind))
        waiting = set()
        for node in ran:
            if not current_run(self._logs.runs(node)):
                continue
            if cause := self._cause_inside([node, *inside[node]], pb.PROBLEM_KIND_HUNG):
                self._explained |= {n: self._explained.get(n, cause) for n in (node, *inside[node])}
            else:
                waiting |= inside[node]  # Its steps are not late while it is still within its time.
        for node in reversed(ran):
            if node not in waiting and (overdue := self._overdue(node)):
                problem = self._add(overdue, self._explained.get(node))
                self._explained |= {n: self._explained.get(n, problem) for n in inside[node]}
        for node in ran:
            if node not in self._explained and (slow := self._slow(node)):
                self._add(slow, self._cause_inside(inside[node], slow.kind))

    def _add(self, problem: Problem, cause: Problem | None = None) -> Problem:
        if cause:
            cause.absorb(problem)
        else:
            self.problems.append(cause := problem)
        self._explained |= dict.fromkeys([problem.id, *problem.also], cause)
        return cause

    def _cause_inside(self, steps: Iterable[str], kind: pb.ProblemKind.ValueType) -> Problem | None:
        causes = (self._explained.get(step) for step in sorted(steps))
        return next((cause for cause in causes if cause and cause.kind == kind), None)

    def _add_failures(self, incidents: Sequence[Incident]) -> None:
        """Failures with the same step, or the same error, have one cause. The first to fail names it."""
        causes: dict[str, Problem] = {}
        for incident in sorted(incidents, key=lambda incident: incident.failed_at):
            if incident.mended_at:
                continue
            problem = _problem_of(incident, pb.PROBLEM_KIND_FAILED)
            keys = [problem.id]
            if incident.culprit.run.has_error_line and problem.detail == incident.message:
                keys.append(incident.message)
            cause = self._add(problem, next((causes[key] for key in keys if key in causes), None))
            causes |= dict.fromkeys(keys, cause)
        for incident in incidents:
            if incident.mended_at and (
                copies := [n for n in incident.stale_from if n not in self._explained]
            ):
                detail = f"It ran while {incident.culprit.id} was stale after a failure, and not since that was mended."
                since = incident.mended_at
                self._add(
                    Problem(copies[0], pb.PROBLEM_KIND_STALE_COPY, since, detail, 0, copies[1:], copies)
                )

    def _hung(self, node: str) -> Problem | None:
        run = current_run(self._logs.runs(node))
        phases = {held.phase for held in self._logs.replicated.get(node, ())}
        if not run or phases & {Phase.FAILED, Phase.PAUSED} or self._is_flowing(node):
            return None
        durations = _durations(_good_runs(self._logs.runs(node), run.activity))
        elapsed, limit = (self._now - run.started).total_seconds(), hangs_after(durations)
        if limit is None or elapsed <= limit:
            if may_hang(elapsed, durations):
                self.unjudged.append(node)
            return None
        detail = (
            f"Running for {in_words(elapsed)}; it usually takes {in_words(median(durations))}. "
            "Cancel it or set it to failed, then run it again."
        )
        return self._not_done(node, pb.PROBLEM_KIND_HUNG, run.started, detail, run)

    def _is_flowing(self, node: str) -> bool:
        """Delta loads are not meant to end, unless they are on a schedule. Then one must at least still transfer."""
        run = self._logs.continuous_run(node)
        if not run or not _next_load(self._logs.attempts[node]):
            return bool(run)
        limit = hangs_after(_durations(_good_runs(self._logs.runs(node), run.activity)))
        transfers = [
            in_utc(held.last_transfer_at) for held in self._logs.replicated[node] if held.last_transfer_at
        ]
        return not limit or not transfers or (self._now - max(transfers)).total_seconds() <= limit

    def _overdue(self, node: str) -> Problem | None:
        runs = self._logs.runs(node)
        last = next(filter(changes_data, runs), None)
        # Its copy was removed on purpose, or it needs no further run. A merge runs when there is something to merge.
        if not last or not is_load(last) or starts_real_time(last) or last.activity == MERGE_FILES:
            return None
        if current_run(runs) or node in self._error_branches:
            return None
        expected, now = _next_load(self._logs.attempts[node]), self._now.timestamp()
        if node not in self._explained and (not expected or expected.doubtful < now <= expected.late):
            self.unjudged.append(node)
        if not expected or now <= expected.late:
            return None
        detail = (
            f"{in_words(now - expected.due)} late; it usually runs every {in_words(expected.interval)}. "
            "Check its schedule, and its owner's consent."
        )
        due = from_seconds(expected.due)
        return self._not_done(node, pb.PROBLEM_KIND_OVERDUE, due, detail, last)

    def _not_done(
        self, node: str, kind: pb.ProblemKind.ValueType, since: datetime, detail: str, run: Run
    ) -> Problem:
        """Data is stale from those of its tasks that have not loaded since."""
        loads = {task: last_good_load(self._logs.runs(task)) for task in tasks_in([node], self._steps_of)}
        stale_from = (
            [task for task, load in loads.items() if not load or load.ended < since] if is_load(run) else []
        )
        chains = [node] if node in self._steps_of else []
        return Problem(node, kind, since, detail, run.log_id or 0, [], stale_from, chains)

    def _slow(self, node: str) -> Problem | None:
        last = last_good_load(self._logs.runs(node))
        # The runs of a continuous flow last until someone stops them.
        if not last or self._logs.continuous_run(node):
            return None
        runs = _good_runs(self._logs.runs(node), last.activity)
        if not (slow := slowdown(_durations(runs))):
            return None
        detail = f"Its last run took {in_words(last.duration.total_seconds())}; it used to take {in_words(slow.usual)}."
        if slow.runs > 1:
            detail += f" {slow.runs} runs in a row were slow."
        return Problem(node, pb.PROBLEM_KIND_SLOW, runs[-slow.runs].started, detail, last.log_id or 0)


def _problem_of(incident: Incident, kind: pb.ProblemKind.ValueType) -> Problem:
    culprit, outer = incident.culprit, incident.entry.id
    root, run = (culprit.id, culprit.run) if culprit.visible else (outer, incident.latest.run)
    unread = culprit.run.messages is None
    detail = incident.message or (
        "Its message was not read. See get_task_run." if unread else "It gives no message."
    )
    if culprit.id in incident.recovered:
        root, run = outer, incident.latest.run
        detail = f"{culprit.id} failed and has run well since, but the steps after it have not."
    elif not culprit.visible:
        detail = "A step in a space that you may not read failed."
    not_run = [
        node for node, run in incident.undone.items() if not run.log_id and node not in incident.recovered
    ]
    also = [node for node in dict.fromkeys([outer, *incident.also_failed, *not_run]) if node != root]
    chains = [outer] if incident.latest.run.status == FAILED else []
    return Problem(root, kind, incident.failed_at, detail, run.log_id or 0, also, incident.stale_from, chains)


def _next_load(runs: Sequence[Run]) -> NextRun | None:
    return next_run([run.started.timestamp() for run in reversed(runs) if is_load(run)])


def _good_runs(runs: Sequence[Run], activity: str | None) -> list[Run]:
    """Those to compare a run with, oldest first."""
    good = [run for run in runs if run.status == COMPLETED and run.activity == activity and run.end_time]
    newest = good[0].started.timestamp() if good else 0
    recent = bisect_left(good, _COMPARED_SECONDS, key=lambda run: newest - run.started.timestamp())
    return good[: max(recent, _MIN_COMPARED)][::-1]


def _durations(runs: Iterable[Run]) -> list[float]:
    return [run.duration.total_seconds() for run in runs]
