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

    @property
    def end(self) -> datetime:
        return self.start + (self.duration or timedelta())
