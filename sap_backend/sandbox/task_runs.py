"""One run in a tenant's task logs."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta


@dataclass
class TaskRun:
    log_id: int
    space: str
    name: str
    application: str
    activity: str
    status: str
    start: datetime
    duration: timedelta | None
    """None while there is no end time. A RUNNING row can have one all the same."""
    messages: list[tuple[str, str]] = field(default_factory=list)
    """Pairs of severity and text."""
    children: dict[int, "TaskRun"] = field(default_factory=dict)
    """A chain's steps by node id. Steps that never started are absent."""
    first_attempts: dict[int, "TaskRun"] = field(default_factory=dict)
    """Of a chain that was retried: the steps that failed before, by node id."""
    object_states: dict[str, tuple[str, datetime]] = field(default_factory=dict)
    """Of a replication flow: the state and last transfer of targets that differ from the flow's."""

    @property
    def end(self) -> datetime:
        return self.start + (self.duration or timedelta())
