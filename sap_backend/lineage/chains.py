"""Lineage of a task chain: the objects that it runs."""

from datasphere_api.v1.common_pb2 import GAP_REASON_UNKNOWN_FORMAT
from datasphere_api.v1.graph_pb2 import EDGE_KIND_RUNS
from sap_backend.lineage.builder import LineageBuilder
from sap_backend.lineage.json_cursor import JsonCursor

# Applications whose tasks name a modelling object. SAP writes some in the plural and some not.
_OBJECT_APPLICATIONS = (
    *("DATA_FLOW", "REPLICATION_FLOW", "TRANSFORMATION_FLOW", "TASK_CHAIN"),
    *("VIEW", "LOCAL_TABLE", "REMOTE_TABLE", "INTELLIGENT_LOOKUP"),
)


def trace_task_chain(builder: LineageBuilder, chain: JsonCursor) -> None:
    if "nodes" not in chain:
        builder.blind(GAP_REASON_UNKNOWN_FORMAT, "The chain has no list of tasks.")
    for node in chain["nodes"].entries():
        if node["type"].text != "TASK" and "taskIdentifier" not in node:
            continue
        task = node["taskIdentifier"]
        application, target = task["applicationId"].text, task["objectId"]
        if application.startswith("NOTIFICATION") or not target.required_name():
            continue
        if application.startswith(_OBJECT_APPLICATIONS):
            # `spaceId` is a guess at how a chain from another space is named.
            builder.link(builder.node(target.name, task["spaceId"].text), EDGE_KIND_RUNS, target)
        else:
            # Procedures, BW process chains and API calls.
            builder.link(builder.external(application or "TASK", target.name), EDGE_KIND_RUNS, target)
            detail = f"What the task {target.name} ({application}) reads and writes is not known."
            builder.blind(GAP_REASON_UNKNOWN_FORMAT, detail)
