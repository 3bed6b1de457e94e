"""What the runs in the task logs mean."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from datasphere_api.v1 import common_pb2
from datasphere_api.v1.operations_pb2 import TaskRun
from sap_backend.domain.ids import HIDDEN, object_id
from sap_backend.domain.times import in_utc, iso
from sap_backend.runs.activities import changes_data, is_load
from sap_backend.sap.replication import Phase, ReplicatedObject
from sap_backend.sap.task_logs import COMPLETED, FAILED, RUNNING, Run

MAY_STORE_A_COPY = (
    common_pb2.OBJECT_TYPE_VIEWS,
    common_pb2.OBJECT_TYPE_REMOTE_TABLES,
    common_pb2.OBJECT_TYPE_INTELLIGENT_LOOKUPS,
)
"""Only their logs tell whether these are persisted or replicated."""

_AT_ONCE = timedelta(seconds=10)
_NEVER = datetime.max.replace(tzinfo=UTC)


@dataclass
class Logs:
    """What one call has read."""

    histories: dict[str, list[Run]] = field(default_factory=dict)
    """Runs by object id, the last to start first. An object whose logs could not be read is absent."""
    attempts: dict[str, list[Run]] = field(default_factory=dict)
    """The same, without second starts that SAP refused."""
    replicated: dict[str, list[ReplicatedObject]] = field(default_factory=dict)
    """The objects of each replication flow that is running, if their state could be read."""

    def add(self, node: str, runs: Sequence[Run]) -> None:
        self.histories[node] = self.attempts[node] = first = first_starts(runs)
        if len(first) < len(runs):  # A refused start is a failure to explain. A skipped one has done nothing.
            kept = set(first)
            self.histories[node] = [run for run in runs if run.status == FAILED or run in kept]

    def runs(self, node: str) -> Sequence[Run]:
        return self.histories.get(node, ())

    def continuous_run(self, node: str) -> Run | None:
        """The run of a replication flow that has reached its delta loads, and so is not meant to end."""
        if any(held.phase is Phase.DELTA for held in self.replicated.get(node, ())):
            return current_run(self.runs(node))
        return None


def last_good_load(runs: Sequence[Run]) -> Run | None:
    """None too if the loaded data has been removed since."""
    last = next((run for run in runs if run.status == COMPLETED and changes_data(run)), None)
    return last if last and is_load(last) else None


def current_run(runs: Sequence[Run]) -> Run | None:
    """The run under way. One that a later run has overtaken is dead, whatever its log says."""
    for run in runs:
        if run.status == RUNNING:
            return run
        if run.status == COMPLETED and changes_data(run):
            break
    return None


def first_starts(runs: Sequence[Run]) -> list[Run]:
    """`runs`, less those that failed or ended at once while an earlier one of their kind went on.

    SAP refuses such a start as LOCKED, or calls it completed with SUCCESS_SKIPPED. A log's header has neither word.
    """
    first = []
    busy_until: dict[str | None, datetime] = {}
    for run in reversed(runs):
        ended = _NEVER if run.status == RUNNING else run.ended
        overlaps = run.activity in busy_until and ended < busy_until[run.activity]
        if not overlaps or (run.status != FAILED and run.duration > _AT_ONCE):
            busy_until[run.activity] = ended
            first.append(run)
    return first[::-1]


@dataclass
class RunTree:
    """A run with the runs inside it."""

    run: Run
    visible: bool = True
    steps: list["RunTree"] = field(default_factory=list)
    retried: bool = False
    """Its chain holds a later attempt at the same task, which counts in its place."""

    @property
    def id(self) -> str:
        return object_id(self.run.space_id or "", self.run.object_id or "?") if self.visible else HIDDEN

    def failed_steps(self) -> list["RunTree"]:
        """The innermost runs that failed at their last attempt."""
        inner = [failed for step in self.steps if not step.retried for failed in step.failed_steps()]
        return inner or ([self] if self.run.status == FAILED else [])

    def failed_runs(self) -> Iterator["RunTree"]:
        """The failed steps and the chains around them, from the outside in."""
        if self.failed_steps():
            yield self
            for step in self.steps:
                if not step.retried:
                    yield from step.failed_runs()

    def descendants(self) -> Iterator[tuple["RunTree", "RunTree"]]:
        """Each step with its parent, followed by its own steps."""
        for step in self.steps:
            yield step, self
            yield from step.descendants()


def retried_steps(steps: Sequence[Run]) -> set[Run]:
    """A chain that is retried keeps its log id, and lists both attempts at a step."""
    started = [step for step in steps if step.object_id and step.start_time]
    by_end = sorted(started, key=lambda step: step.ended)
    last = {(step.space_id, step.object_id, step.activity): step for step in by_end}
    return set(started) - set(last.values())


def as_message(run: Run, node: str) -> TaskRun:
    return TaskRun(
        log_id=run.log_id or 0,
        id=node,
        status=run.status or "",
        activity=run.activity or "",
        start_time=iso(run.started) if run.start_time else None,
        end_time=iso(in_utc(run.end_time)) if run.end_time else None,
        user=run.user or "",
    )
