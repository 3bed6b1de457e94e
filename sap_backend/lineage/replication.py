"""Lineage of a replication flow, in which each source feeds its own target and no other."""

from datasphere_api.v1 import graph_pb2 as graph
from datasphere_api.v1.common_pb2 import GAP_REASON_UNKNOWN_FORMAT, GAP_REASON_UNRESOLVED_COLUMN
from sap_backend.lineage.builder import LineageBuilder
from sap_backend.lineage.flows import mapped_columns, written_by_flow
from sap_backend.lineage.json_cursor import JsonCursor
from sap_backend.lineage.queries import Queries
from sap_backend.lineage.relations import SourceObject
from sap_backend.lineage.scopes import Scope
from sap_backend.lineage.shapes import LOCAL_CONNECTION
from sap_backend.lineage.values import formula

# Looks like a quoted column, but means that the target column is left empty.
_SKIPPED = ("Skip Mapping", '"Skip Mapping"')


def trace_replication_flow(builder: LineageBuilder, flow: JsonCursor) -> None:
    contents = flow["contents"]
    if "replicationTasks" not in contents:
        builder.blind(GAP_REASON_UNKNOWN_FORMAT, "The flow has no list of replication tasks.")
    source_system, target_system = (
        next(iter(contents[key].one_or_many()), contents[key]) for key in ("sourceSystem", "targetSystem")
    )
    for task in contents["replicationTasks"].entries():
        source_name, target_name = task["sourceObject"]["name"], task["targetObject"]["name"]
        source = _object(builder, source_system, source_name)
        target = _object(builder, target_system, target_name)
        tables = written_by_flow(builder, target, target_name) if target else []
        if source:
            for table in tables or [""]:
                builder.link(source, graph.EDGE_KIND_READS, source_name, feeds=table)
            _copy_columns(builder, task, SourceObject(builder, source), tables)


def _object(builder: LineageBuilder, system: JsonCursor, name: JsonCursor) -> str:
    connection = system["connectionId"].required_name()
    if not connection or not name.required_name():
        return ""
    if connection == LOCAL_CONNECTION:
        return builder.node(name.name)
    # The container is a schema or folder, and two of them can hold the same name.
    container = system["container"].text
    builder.spend(len(connection) + len(container))
    return builder.external(connection, *container.split("/"), name.name)


def _copy_columns(builder: LineageBuilder, task: JsonCursor, source: SourceObject, tables: list[str]) -> None:
    read, written = (_columns(task[side]) for side in ("sourceObject", "targetObject"))
    mappings = task["transform"]["attributeMappings"].entries()
    if not (read and written) and not mappings:
        detail = f"The columns replicated from {task['sourceObject']['name'].name} are not listed."
        builder.blind(GAP_REASON_UNRESOLVED_COLUMN, detail, columns_only=True)
    # Mappings may list only the exceptions; the other columns go by name.
    exceptions = {mapping["target"].name for mapping in mappings}
    columns = [
        (n, source.column(n).at(cursor)) for n, cursor in written.items() if n in read and n not in exceptions
    ]
    kept = [mapping for mapping in mappings if mapping["expression"].text not in _SKIPPED]
    columns += mapped_columns(Queries(builder, graph.EDGE_KIND_READS), kept, Scope(sources=[source]))
    for condition in task["transform"]["filters"].entries():
        if name := condition["name"].required_name():
            builder.use(
                graph.COLUMN_USE_FILTER, formula(f"filter on {name}", [source.column(name)]), condition
            )
    builder.write(tables, columns, task)


def _columns(side: JsonCursor) -> dict[str, JsonCursor]:
    columns = side["definition"]["columns"].entries()
    return {name: column for column in columns if (name := column["name"].required_name())}
