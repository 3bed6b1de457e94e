"""Whether something outside the tenant can read an object, as far as its definition says."""

from collections.abc import Mapping

from datasphere_api.v1.common_pb2 import OBJECT_TYPE_ANALYTIC_MODELS
from sap_backend.domain.object_types import TABLE_TYPES
from sap_backend.index.records import IndexEntry
from sap_backend.index.view import IndexView
from sap_backend.lineage.model import Shape


def is_exposed(entry: IndexEntry, shape: Shape) -> bool:
    """An analytic model has no switch for it: it is always exposed."""
    return shape.exposed or entry.type == OBJECT_TYPE_ANALYTIC_MODELS


def exposed_among(view: IndexView, entries: Mapping[str, IndexEntry]) -> set[str]:
    """In either version: a draft that turns the switch off changes nothing until it is deployed."""
    # Only a view has the switch, so the shapes of tables are not read.
    marked = view.marked_exposed([node for node, entry in entries.items() if entry.type not in TABLE_TYPES])
    return marked | {node for node, entry in entries.items() if entry.type == OBJECT_TYPE_ANALYTIC_MODELS}
