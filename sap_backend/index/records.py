"""What the index stores, and the parts that it fills in."""

import enum
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import msgspec

from datasphere_api.v1 import common_pb2 as pb
from sap_backend.lineage.model import BlindSpot, Shape

Type: TypeAlias = pb.ObjectType.ValueType


class Section(enum.IntEnum):
    """A part of a space that is listed and read as a whole."""

    DATA = 1
    """What the bulk read covers."""
    FLOWS = 2
    """What can write a table."""
    OTHER = 3


_DATA = (
    pb.OBJECT_TYPE_VIEWS,
    pb.OBJECT_TYPE_LOCAL_TABLES,
    pb.OBJECT_TYPE_REMOTE_TABLES,
    pb.OBJECT_TYPE_DATA_ACCESS_CONTROLS,
)
_FLOWS = (pb.OBJECT_TYPE_DATA_FLOWS, pb.OBJECT_TYPE_REPLICATION_FLOWS, pb.OBJECT_TYPE_TRANSFORMATION_FLOWS)

TYPES_IN: dict[Section, tuple[Type, ...]] = {
    Section.DATA: _DATA,
    Section.FLOWS: _FLOWS,
    Section.OTHER: tuple(kind for kind in pb.ObjectType.values() if kind and kind not in _DATA + _FLOWS),
}
SECTION_OF = {kind: section for section, kinds in TYPES_IN.items() for kind in kinds}

DEPLOYED = "Deployed"
UNDEPLOYED_CHANGES = ("ChangesToDeploy", "DesignTimeError", "PendingDeployment")
"""The statuses with which another version than the saved one may be running."""

MISS_SECONDS = 5
"""How long a name that the tenant did not know is denied without asking again."""


class State(enum.IntEnum):
    READ = 1
    UNREADABLE = 2
    """It exists, or may, but its definition could not be had. A blind spot says why."""
    MISSING = 3


class Entry(NamedTuple):
    """A row of the objects table."""

    id: str
    space: str
    name: str
    type: Type
    state: int
    status: str
    checked_at: float
    has_blind_spots: bool


class Details(msgspec.Struct, array_like=True):
    formulas: tuple[tuple[str, str], ...] = ()
    blind_spots: tuple[BlindSpot, ...] = ()


SHAPE = msgspec.msgpack.Decoder(Shape)
DETAILS = msgspec.msgpack.Decoder(Details)


@dataclass(frozen=True, slots=True)
class Fetched:
    """What the tenant said about one object."""

    space: str
    name: str
    type: Type
    state: State
    checked_at: float
    body: bytes = b""
    problem: BlindSpot | None = None
    stamp: str = ""
    """Changes when the definition does. Empty if unknown, so that the next recheck reads it."""
    status: str = ""
    label: str = ""


@dataclass(frozen=True, slots=True)
class SpaceList:
    """The need for the tenant's list of spaces."""


@dataclass(frozen=True, slots=True)
class SpacePart:
    space: str
    section: Section


@dataclass(frozen=True, slots=True)
class OneObject:
    space: str
    name: str
    likely_type: Type = field(default=pb.OBJECT_TYPE_UNSPECIFIED, compare=False)


Need = SpaceList | SpacePart | OneObject
