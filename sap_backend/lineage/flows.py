"""Lineage of data flows and transformation flows, which are both graphs of processes."""

import re
from collections import defaultdict
from collections.abc import Iterator

from datasphere_api.v1 import graph_pb2 as graph
from datasphere_api.v1.common_pb2 import GAP_REASON_UNKNOWN_FORMAT, GAP_REASON_UNREADABLE_SCRIPT
from sap_backend.domain.ids import is_external, object_id
from sap_backend.lineage.builder import MAX_WORK, LineageBuilder
from sap_backend.lineage.documents import SQL, SQLSCRIPT
from sap_backend.lineage.entities import view_rows
from sap_backend.lineage.joins import join_type_of
from sap_backend.lineage.json_cursor import JsonCursor
from sap_backend.lineage.queries import Queries
from sap_backend.lineage.relations import Projection, Relation, SourceObject, merged
from sap_backend.lineage.scopes import Scope
from sap_backend.lineage.scripts import follow_expression
from sap_backend.lineage.shapes import entity_path, outside_entity
from sap_backend.lineage.values import Value

_SOURCE = re.compile(r".*\.consumer(\.v\d+)?|com\.sap\.dwc\.source\..*")
_TARGET = re.compile(r".*\.producer(\.v\d+)?|com\.sap\.dwc\.target")

# Every flow seen has one.
_MAX_TARGETS = 100

# Aggregations and unions are a guess: they are read as projections and joins are written.
_MAPPERS = ("com.sap.dataflow.projection", "com.sap.dataflow.aggregation", "com.sap.dataflow.filter")
_COMBINERS = ("com.sap.dataflow.join", "com.sap.dataflow.union")


def written_by_flow(builder: LineageBuilder, target: str, cursor: JsonCursor) -> list[str]:
    """Link a target to the flow, and its delta twins too, whose readers see the same rows. Gives them all."""
    shape = None if is_external(target) else builder.shape(target)
    tables = [target, *(shape.delta_twins if shape else ())]
    for table in tables:
        builder.link(builder.subject.id, graph.EDGE_KIND_WRITTEN_BY, cursor, dependent=table)
    return tables


def mapped_columns(queries: Queries, mappings: list[JsonCursor], scope: Scope) -> Iterator[tuple[str, Value]]:
    """Each mapping gives its target an `expression` in SQL, or the name of a `source` column."""
    queries.builder.spend(len(mappings))
    for mapping in mappings:
        if not (target := mapping["target"].required_name()):
            continue
        if "source" in mapping and "expression" not in mapping:
            reference = mapping.translated({"ref": [mapping["source"].text]})
            yield target, queries.value(reference, scope).at(mapping)
        elif mapping["expression"].text:
            yield target, follow_expression(queries, mapping["expression"], scope)


def trace_flow(builder: LineageBuilder, flow: JsonCursor) -> None:
    _Flow(builder, flow).trace()


class _Flow:
    def __init__(self, builder: LineageBuilder, flow: JsonCursor) -> None:
        self._builder = builder
        self._flow = flow
        self._queries = Queries(builder, graph.EDGE_KIND_READS)
        self._processes = dict(flow["contents"]["processes"].members())
        self._rows: dict[str, Relation] = {}
        self._inputs: dict[str, list[tuple[str, str]]] = defaultdict(list)
        self._feeders: set[str] = set()
        for connection in flow["contents"]["connections"].entries():
            source, target = connection["src"]["process"].text, connection["tgt"]["process"].text
            if source in self._processes and target in self._processes:
                self._inputs[target].append((connection["tgt"]["port"].text, source))
                self._feeders.add(source)
            else:
                connection.damaged()

    def trace(self) -> None:
        targets = [name for name, process in self._processes.items() if _is_target(process)]
        if not targets:
            self._builder.blind(GAP_REASON_UNKNOWN_FORMAT, "The flow has no target of a known kind.")
        visited = set(targets)
        for name in targets:
            # Each target walks back afresh, so that it gets only the filters and joins on its own way.
            self._builder.spend(MAX_WORK // _MAX_TARGETS)
            self._rows = {}
            self._write(name)
            visited.update(self._rows)
        for name in self._processes:
            if name not in visited:
                self._output(name)
        # The summary also covers processes whose own format is unknown.
        for name, source in self._flow["sources"].members():
            self._builder.link(self._builder.node(name), graph.EDGE_KIND_READS, source)
        for name, target in self._flow["targets"].members():
            written_by_flow(self._builder, self._builder.node(name), target)

    def _write(self, name: str) -> None:
        config = self._processes[name]["metadata"]["config"]
        target, cursor = self._object(config)
        tables = written_by_flow(self._builder, target, cursor) if target else []
        scope = self._scope(name)
        columns = list(mapped_columns(self._queries, config["attributeMappings"].entries(), scope))
        if not columns:
            detail = f"The target {name} has no column mapping."
            self._builder.blind(GAP_REASON_UNKNOWN_FORMAT, detail, columns_only=True)
        self._builder.write(tables, columns, config)

    def _object(self, config: JsonCursor) -> tuple[str, JsonCursor]:
        """The id of what a source or target process stands for, or "", and where it is named."""
        if config["crossSpaceName"].text and (table := config["sourceTableName"]).text:
            return object_id(config["crossSpaceName"].text, table.text), table
        system, cursor = outside_entity(config) or ("", config.first("dwcEntity", "name", "qualifiedName"))
        if not cursor.text:
            self._builder.blind(GAP_REASON_UNKNOWN_FORMAT, "A source or target names no object.")
            return "", cursor
        if not system:
            return self._builder.node(cursor.text), cursor
        return self._builder.external(system, *entity_path(cursor.text.lstrip("/"))), cursor

    def _scope(self, name: str) -> Scope:
        scope = Scope()
        self._builder.spend(len(self._inputs[name]))
        for port, source in self._inputs[name]:
            scope.add(port, self._output(source))
        return scope

    def _output(self, name: str) -> Relation:
        if name not in self._rows:
            # Stands in while the inputs are read, which ends a cycle.
            self._rows[name] = Projection(self._builder)
            self._rows[name] = self._run(name, self._scope(name))
        return self._rows[name]

    def _run(self, name: str, scope: Scope) -> Relation:
        component = self._processes[name]["component"].text
        config = self._processes[name]["metadata"]["config"]
        self._builder.spend(len(config.members()))
        rows: Relation | None = None
        if _SOURCE.fullmatch(component):
            source, cursor = self._object(config)
            if source:
                self._builder.link(source, graph.EDGE_KIND_READS, cursor)
            rows = SourceObject(self._builder, source) if source else Relation()
            scope.add(name, rows)
        elif any(key in config["definition"] for key in ("query", SQL, SQLSCRIPT)):
            rows = view_rows(self._queries, config["definition"])
        elif component in _COMBINERS and "tableMappings" in config:
            rows = self._combine(config, scope)
        elif component in _MAPPERS and "attributeMappings" in config:
            rows = self._map(config, scope, groups=component.endswith("aggregation"))
        if rows is None:
            return self._opaque(name, component)
        self._filter(config, scope)
        return rows

    def _map(self, config: JsonCursor, scope: Scope, *, groups: bool) -> Relation:
        columns = list(mapped_columns(self._queries, config["attributeMappings"].entries(), scope))
        for _, value in columns if groups else ():
            if value.cursor and "(" not in str(value.cursor.value):
                self._builder.use(graph.COLUMN_USE_GROUP, value, value.cursor)
        return Projection(self._builder, columns)

    def _combine(self, config: JsonCursor, scope: Scope) -> Relation:
        alternatives: dict[str, list[Value]] = defaultdict(list)
        for table in config["tableMappings"].entries():
            source = scope.aliases.get(table["source"].text)
            side = Scope(sources=[source] if source else [])
            for target, value in mapped_columns(self._queries, table["attributeMappings"].entries(), side):
                alternatives[target].append(value)
        for join in config["joinDefinitions"].entries():
            if join["condition"].text:
                condition = follow_expression(self._queries, join["condition"], scope, qualify=True)
                join_type = join_type_of(join.first("type", "joinType").value)
                self._builder.use(graph.COLUMN_USE_JOIN, condition, join["condition"], join_type)
        columns = [(name, merged(self._builder, values)) for name, values in alternatives.items()]
        return Projection(self._builder, columns)

    def _filter(self, config: JsonCursor, scope: Scope) -> None:
        """No filter has been seen in an export, so any setting that is named like one is taken for one."""
        for key, setting in config.members():
            if "filter" not in key.lower() or not setting.value or setting.value is True:
                continue
            if isinstance(setting.value, str):
                self._builder.use(
                    graph.COLUMN_USE_FILTER, follow_expression(self._queries, setting, scope), setting
                )
            else:
                detail = f"A process has a filter in an unknown format, {key}."
                self._builder.blind(GAP_REASON_UNKNOWN_FORMAT, detail, columns_only=True)

    def _opaque(self, name: str, component: str) -> Relation:
        # At either end of the graph, an unknown process may read or write an object that nothing names.
        is_inner = bool(self._inputs[name]) and name in self._feeders
        if "python" in component.lower():
            reason, detail = (
                GAP_REASON_UNREADABLE_SCRIPT,
                f"Columns are not followed through Python ({name}).",
            )
        else:
            reason, detail = GAP_REASON_UNKNOWN_FORMAT, f"The format of {name} ({component}) is not known."
        self._builder.blind(reason, detail, columns_only=is_inner)
        return Relation()


def _is_target(process: JsonCursor) -> bool:
    return bool(_TARGET.fullmatch(process["component"].text))
