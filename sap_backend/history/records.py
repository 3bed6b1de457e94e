"""What the history and git both say about the past."""

from dataclasses import dataclass, field

from datasphere_api.v1.common_pb2 import Gap
from sap_backend.domain.object_types import ObjectKind


@dataclass(frozen=True, slots=True)
class EarlierVersion:
    type: ObjectKind
    body: bytes


@dataclass(frozen=True, slots=True)
class Edit:
    """An object that may differ from what it was. Whether it does, and how, the index tells."""

    before: EarlierVersion | None
    """None if it did not exist, or if nothing earlier is known."""
    is_known: bool = True
    """False if `before` is only the oldest version that there is."""
    is_gone: bool = False
    changed_on: float | None = None
    noticed_on: float | None = None
    authors: tuple[str, ...] = ()
    """The latest first."""


@dataclass(frozen=True, slots=True)
class Past:
    since: str
    """The time or commit that `since` came to."""
    edits: dict[str, Edit] = field(default_factory=dict)
    """By id."""
    gaps: list[Gap] = field(default_factory=list)
