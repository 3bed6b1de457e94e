"""Groups of object types."""

from typing import TypeAlias

from datasphere_api.plain import spellings
from datasphere_api.v1 import common_pb2 as pb

ObjectKind: TypeAlias = pb.ObjectType.ValueType
"""A value of the contract's ObjectType."""

ALL_TYPES = tuple(kind for kind in pb.ObjectType.values() if kind)
TABLE_TYPES = (pb.OBJECT_TYPE_LOCAL_TABLES, pb.OBJECT_TYPE_REMOTE_TABLES)
DATA_TYPES = (pb.OBJECT_TYPE_VIEWS, *TABLE_TYPES, pb.OBJECT_TYPE_DATA_ACCESS_CONTROLS)
"""What SAP's bulk read covers."""
USUAL_TYPES = (pb.OBJECT_TYPE_VIEWS, pb.OBJECT_TYPE_LOCAL_TABLES, pb.OBJECT_TYPE_ANALYTIC_MODELS)
"""Where a name of unknown type is looked for first."""
FLOW_TYPES = (
    pb.OBJECT_TYPE_DATA_FLOWS,
    pb.OBJECT_TYPE_REPLICATION_FLOWS,
    pb.OBJECT_TYPE_TRANSFORMATION_FLOWS,
)
"""What can write a table."""
TYPES_WITHOUT_LINEAGE = (pb.OBJECT_TYPE_PACKAGES, pb.OBJECT_TYPE_ER_MODELS)
"""They are never deployed, and nothing depends on them."""


TYPE_BY_WORD = {word: ObjectKind(kind) for kind, word in spellings(pb.ObjectType.DESCRIPTOR).items()}
"""By the word that tools and SAP's CLI use, such as `local-tables`."""
