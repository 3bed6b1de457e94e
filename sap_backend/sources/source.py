"""What the index needs of a place that holds definitions."""

import enum
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from sap_backend.domain.deployment import UNKNOWN_STATUS, DeploymentStatus
from sap_backend.domain.object_types import ObjectKind
from sap_backend.lineage.model import BlindSpot


class ReadState(enum.IntEnum):
    READ = 1
    UNREADABLE = 2
    """It exists, or may, but its definition could not be had. A blind spot says why."""
    MISSING = 3


@dataclass(frozen=True, slots=True)
class ObjectHeader:
    """What is known of an object before its definition is read."""

    space: str
    name: str
    type: ObjectKind
    checked_at: float
    stamp: str = ""
    """Changes when the definition does. Empty if unknown, so that the next recheck reads it."""
    status: DeploymentStatus = UNKNOWN_STATUS
    label: str = ""


@dataclass(frozen=True, slots=True)
class Fetched:
    """The outcome of reading one object."""

    header: ObjectHeader
    state: ReadState
    body: bytes = b""
    """Masked JSON, shaped as `objects <type> read` gives it."""
    problem: BlindSpot | None = None


@dataclass(frozen=True, slots=True)
class SpaceListing:
    names: list[str]
    exhaustive: bool
    """Whether a space that is not named is known not to be there."""


@dataclass(frozen=True, slots=True)
class ObjectListing:
    objects: dict[str, ObjectHeader]
    """By name."""
    problems: list[BlindSpot]
    unlisted_types: list[ObjectKind]
    """Those of which the source said nothing either way."""


class Source(Protocol):
    """A fault in one object comes back as its `problem`. Each method raises BackendError for a wider one."""

    async def list_spaces(self) -> SpaceListing: ...

    async def list_objects(self, space: str, types: Sequence[ObjectKind], now: float) -> ObjectListing: ...

    async def read_object(self, header: ObjectHeader) -> Fetched: ...

    def read_objects(self, wanted: Sequence[ObjectHeader], listed: int) -> AsyncIterator[list[Fetched]]:
        """In batches. `wanted` is from one listing of `listed` objects. Unlisted delta twins may come along."""

    async def find_objects(self, wanted: Sequence[ObjectHeader]) -> list[Fetched]:
        """Objects of one space that may not exist. Their types are hints, or absent."""
