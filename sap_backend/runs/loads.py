"""What a run in the task logs means."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from datasphere_api.v1 import common_pb2
from datasphere_api.v1.operations_pb2 import TaskRun
from sap_backend.domain.ids import HIDDEN, object_id
from sap_backend.domain.times import in_utc, iso
from sap_backend.sap.task_logs import COMPLETED, FAILED, Run

RunHistories = Mapping[str, Sequence[Run]]
"""Runs by object id, newest first. An object whose logs could not be read is absent."""

MAY_STORE_A_COPY = (
    common_pb2.OBJECT_TYPE_VIEWS,
    common_pb2.OBJECT_TYPE_REMOTE_TABLES,
    common_pb2.OBJECT_TYPE_INTELLIGENT_LOOKUPS,
)
"""Only their logs tell whether these are persisted or replicated."""

# SAP publishes no list of activities, so these words are inferred from the ones that it shows.
_DROPS_DATA = re.compile("REMOVE|DELETE|DISABLE")
_MOVES_NO_DATA = re.compile("CANCEL|STOP|PAUSE|VALIDAT|ANALYZ|STATISTIC")


def drops_data(run: Run) -> bool:
    return bool(_DROPS_DATA.search(run.activity or ""))


def is_load(run: Run) -> bool:
    return not drops_data(run) and not _MOVES_NO_DATA.search(run.activity or "")


def last_good_load(runs: Sequence[Run]) -> Run | None:
    """None too if the loaded data has been removed since."""
    last = next((run for run in runs if run.status == COMPLETED and (is_load(run) or drops_data(run))), None)
    return last if last and is_load(last) else None


@dataclass
class RunTree:
    """A run with the runs inside it."""

    run: Run
    visible: bool = True
    steps: list["RunTree"] = field(default_factory=list)

    @property
    def id(self) -> str:
        return object_id(self.run.space_id or "", self.run.object_id or "?") if self.visible else HIDDEN

    def failed_steps(self) -> list["RunTree"]:
        """The innermost runs that failed."""
        inner = [failed for step in self.steps for failed in step.failed_steps()]
        return inner or ([self] if self.run.status == FAILED else [])

    def descendants(self) -> Iterator[tuple["RunTree", "RunTree"]]:
        """Each step with its parent, followed by its own steps."""
        for step in self.steps:
            yield step, self
            yield from step.descendants()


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
