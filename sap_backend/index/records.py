"""What the index stores, and the parts that it fills in."""

import enum
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from datasphere_api.v1 import common_pb2 as pb
from sap_backend.domain.deployment import DeploymentStatus
from sap_backend.domain.object_types import ALL_TYPES, DATA_TYPES, FLOW_TYPES, ObjectKind
from sap_backend.index.stored_links import StoredColumnLink as StoredColumnLink
from sap_backend.index.stored_links import StoredLink as StoredLink
from sap_backend.lineage.model import BlindSpot, Shape, VariableUse


class Section(enum.IntEnum):
    """A part of a space that is listed and read as a whole."""

    DATA = 1
    FLOWS = 2
    OTHER = 3


TYPES_IN: dict[Section, tuple[ObjectKind, ...]] = {
    Section.DATA: DATA_TYPES,
    Section.FLOWS: FLOW_TYPES,
    Section.OTHER: tuple(kind for kind in ALL_TYPES if kind not in DATA_TYPES + FLOW_TYPES),
}
SECTION_OF = {kind: section for section, kinds in TYPES_IN.items() for kind in kinds}

MISS_SECONDS = 5
"""How long a name that the tenant did not know is denied without asking again."""


class IndexEntry(NamedTuple):
    """A row of the objects table."""

    id: str
    space: str
    name: str
    type: ObjectKind
    state: int
    status: DeploymentStatus
    checked_at: float
    has_blind_spots: bool


class Details(msgspec.Struct, array_like=True):
    """The fields of a `Lineage` that are stored beside its links, by name."""

    formulas: tuple[tuple[str, str], ...] = ()
    blind_spots: tuple[BlindSpot, ...] = ()
    variables: tuple[VariableUse, ...] = ()


SHAPE = msgspec.msgpack.Decoder(Shape)
DETAILS = msgspec.msgpack.Decoder(Details)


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
    likely_type: ObjectKind = field(default=pb.OBJECT_TYPE_UNSPECIFIED, compare=False)


Need = SpaceList | SpacePart | OneObject
