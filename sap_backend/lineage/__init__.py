"""Lineage extraction: pure functions over definitions, with no I/O."""

from sap_backend.lineage.documents import split_export, type_of
from sap_backend.lineage.shapes import shape_of
from sap_backend.lineage.tracing import trace

__all__ = ["shape_of", "split_export", "trace", "type_of"]
