"""Whether something outside the tenant can read an object, as far as its definition says."""

from datasphere_api.v1.common_pb2 import OBJECT_TYPE_ANALYTIC_MODELS
from sap_backend.index.records import IndexEntry
from sap_backend.lineage.model import Shape


def is_exposed(entry: IndexEntry, shape: Shape) -> bool:
    """An analytic model has no switch for it: it is always exposed."""
    return shape.exposed or entry.type == OBJECT_TYPE_ANALYTIC_MODELS
