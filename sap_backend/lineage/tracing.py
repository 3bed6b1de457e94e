"""Hands a definition to the reader for its type."""

from collections.abc import Callable

from datasphere_api.v1 import common_pb2 as common
from sap_backend.lineage.analytic_models import trace_analytic_model
from sap_backend.lineage.builder import LineageBuilder, TooMuchWorkError
from sap_backend.lineage.chains import trace_task_chain
from sap_backend.lineage.documents import locate
from sap_backend.lineage.entities import trace_access_control, trace_remote_table, trace_table, trace_view
from sap_backend.lineage.flows import trace_flow
from sap_backend.lineage.json_cursor import JsonCursor
from sap_backend.lineage.lookups import trace_intelligent_lookup
from sap_backend.lineage.model import Lineage, ObjectDefinition, OtherObjects
from sap_backend.lineage.replication import trace_replication_flow

_READERS: dict[common.ObjectType.ValueType, Callable[[LineageBuilder, JsonCursor], None]] = {
    common.OBJECT_TYPE_LOCAL_TABLES: trace_table,
    common.OBJECT_TYPE_REMOTE_TABLES: trace_remote_table,
    common.OBJECT_TYPE_VIEWS: trace_view,
    common.OBJECT_TYPE_ANALYTIC_MODELS: trace_analytic_model,
    common.OBJECT_TYPE_DATA_ACCESS_CONTROLS: trace_access_control,
    common.OBJECT_TYPE_INTELLIGENT_LOOKUPS: trace_intelligent_lookup,
    common.OBJECT_TYPE_DATA_FLOWS: trace_flow,
    common.OBJECT_TYPE_TRANSFORMATION_FLOWS: trace_flow,
    common.OBJECT_TYPE_REPLICATION_FLOWS: trace_replication_flow,
    common.OBJECT_TYPE_TASK_CHAINS: trace_task_chain,
}


def trace(subject: ObjectDefinition, others: OtherObjects) -> Lineage:
    """Everything that the definition says about dependencies.

    No definition makes this raise: what cannot be followed becomes a blind spot beside what could.
    """
    builder = LineageBuilder(subject, others)
    object_type, definition = locate(subject, builder.root)
    if object_type == common.OBJECT_TYPE_ER_MODELS:
        # A diagram of other objects, on which nothing depends.
        return Lineage()
    reader = _READERS.get(object_type)
    if reader is None:
        builder.blind(common.GAP_REASON_UNKNOWN_FORMAT, "SAP does not publish the format of this object.")
        if "query" not in definition:
            return builder.lineage()
        reader = trace_view
    try:
        if isinstance(definition.value, dict):
            reader(builder, definition)
        else:
            builder.blind(common.GAP_REASON_MALFORMED, "The document does not hold the object's definition.")
    except (TooMuchWorkError, RecursionError):
        builder.blind(common.GAP_REASON_MALFORMED, "The definition is too large or too deeply nested.")
    return builder.lineage()
