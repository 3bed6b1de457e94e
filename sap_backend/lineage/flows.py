"""Lineage of data flows and transformation flows, which are both graphs of processes."""

from collections import defaultdict
from collections.abc import Iterator

from datasphere_api.v1 import graph_pb2 as graph
from datasphere_api.v1.common_pb2 import GAP_REASON_UNKNOWN_FORMAT, GAP_REASON_UNREADABLE_SCRIPT
from sap_backend.lineage.documents import SQL, SQLSCRIPT
from sap_backend.lineage.entities import entity_path, view_rows
from sap_backend.lineage.findings import MAX_WORK, Findings
from sap_backend.lineage.model import is_external, object_id
from sap_backend.lineage.place import Place
from sap_backend.lineage.queries import Queries, Scope
from sap_backend.lineage.relations import Projection, Relation, Table, merged
from sap_backend.lineage.scripts import follow_expression
from sap_backend.lineage.values import Value

LOCAL_CONNECTION = "$DWC"

# Every flow seen has one.
_MAX_TARGETS = 100

# Aggregations and unions are a guess: they are read as projections and joins are written.
_MAPPERS = ("com.sap.dataflow.projection", "com.sap.dataflow.aggregation", "com.sap.dataflow.filter")
_COMBINERS = ("com.sap.dataflow.join", "com.sap.dataflow.union")


def written_by_flow(findings: Findings, target: str, place: Place) -> list[str]:
    """Link a target to the flow, and its delta twins too, whose readers see the same rows. Gives them all."""
    shape = None if is_external(target) else findings.shape(target)
    tables = [target, *(shape.delta_twins if shape else ())]
    for table in tables:
        findings.link(findings.subject.id, graph.EDGE_KIND_WRITTEN_BY, place, dependent=table)
    return tables


def mapped_columns(queries: Queries, mappings: list[Place], scope: Scope) -> Iterator[tuple[str, Value]]:
    """Each mapping gives its target an `expression` in SQL, or the name of a `source` column."""
    queries.findings.spend(len(mappings))
    for mapping in mappings:
        if not (target := mapping["target"].required_name()):
            continue
        if "source" in mapping and "expression" not in mapping:
            reference = mapping.translated({"ref": [mapping["source"].text]})
            yield target, queries.value(reference, scope).at(mapping)
        elif mapping["expression"].text:
            yield target, follow_expression(queries, mapping["expression"], scope)


def trace_flow(findings: Findings, flow: Place) -> None:
    _Flow(findings, flow).trace()


class _Flow:
    def __init__(self, findings: Findings, flow: Place) -> None:
        self._findings = findings
        self._flow = flow
        self._queries = Queries(findings, graph.EDGE_KIND_READS)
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
            self._findings.blind(GAP_REASON_UNKNOWN_FORMAT, "The flow has no target of a known kind.")
        visited = set(targets)
        for name in targets:
            # Each target walks back afresh, so that it gets only the filters and joins on its own way.
            self._findings.spend(MAX_WORK // _MAX_TARGETS)
            self._rows = {}
            self._write(name)
            visited.update(self._rows)
        for name in self._processes:
            if name not in visited:
                self._output(name)
        # The summary also covers processes whose own format is unknown.
        for name, source in self._flow["sources"].members():
            self._findings.link(self._findings.node(name), graph.EDGE_KIND_READS, source)
        for name, target in self._flow["targets"].members():
            written_by_flow(self._findings, self._findings.node(name), target)

    def _write(self, name: str) -> None:
        config = self._processes[name]["metadata"]["config"]
        target, place = self._object(config)
        tables = written_by_flow(self._findings, target, place) if target else []
        scope = self._scope(name)
        columns = list(mapped_columns(self._queries, config["attributeMappings"].entries(), scope))
        if not columns:
            detail = f"The target {name} has no column mapping."
            self._findings.blind(GAP_REASON_UNKNOWN_FORMAT, detail, columns_only=True)
        self._findings.write(tables, columns, config)

    def _object(self, config: Place) -> tuple[str, Place]:
        """The id of what a source or target process stands for, or "", and where it is named."""
        if config["crossSpaceName"].text and (table := config["sourceTableName"]).text:
            return object_id(config["crossSpaceName"].text, table.text), table
        # A guess for other systems than HANA: their connection is a member of the same form.
        systems = (
            setting["connectionID"].text for _, setting in config.members() if "connectionID" in setting
        )
        system = next(systems, LOCAL_CONNECTION)
        is_local = system == LOCAL_CONNECTION
        keys = ("dwcEntity", "name", "qualifiedName") if is_local else ("qualifiedName", "path", "name")
        place = config.first(*keys)
        if not place.text:
            self._findings.blind(GAP_REASON_UNKNOWN_FORMAT, "A source or target names no object.")
            return "", place
        if is_local:
            return self._findings.node(place.text), place
        return self._findings.external(system, *entity_path(place.text.lstrip("/"))), place

    def _scope(self, name: str) -> Scope:
        scope = Scope()
        self._findings.spend(len(self._inputs[name]))
        for port, source in self._inputs[name]:
            scope.add(port, self._output(source))
        return scope

    def _output(self, name: str) -> Relation:
        if name not in self._rows:
            # Stands in while the inputs are read, which ends a cycle.
            self._rows[name] = Projection(self._findings)
            self._rows[name] = self._run(name, self._scope(name))
        return self._rows[name]

    def _run(self, name: str, scope: Scope) -> Relation:
        component = self._processes[name]["component"].text
        config = self._processes[name]["metadata"]["config"]
        self._findings.spend(len(config.members()))
        rows: Relation | None = None
        if component.endswith(".consumer") or component.startswith("com.sap.dwc.source."):
            source, place = self._object(config)
            if source:
                self._findings.link(source, graph.EDGE_KIND_READS, place)
            rows = Table(self._findings, source) if source else Relation()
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

    def _map(self, config: Place, scope: Scope, *, groups: bool) -> Relation:
        columns = list(mapped_columns(self._queries, config["attributeMappings"].entries(), scope))
        for _, value in columns if groups else ():
            if value.place and "(" not in str(value.place.value):
                self._findings.use(graph.COLUMN_USE_GROUP, value, value.place)
        return Projection(self._findings, columns)

    def _combine(self, config: Place, scope: Scope) -> Relation:
        alternatives: dict[str, list[Value]] = defaultdict(list)
        for table in config["tableMappings"].entries():
            source = scope.aliases.get(table["source"].text)
            side = Scope(sources=[source] if source else [])
            for target, value in mapped_columns(self._queries, table["attributeMappings"].entries(), side):
                alternatives[target].append(value)
        for join in config["joinDefinitions"].entries():
            if join["condition"].text:
                condition = follow_expression(self._queries, join["condition"], scope, qualify=True)
                self._findings.use(graph.COLUMN_USE_JOIN, condition, join["condition"])
        columns = [(name, merged(self._findings, values)) for name, values in alternatives.items()]
        return Projection(self._findings, columns)

    def _filter(self, config: Place, scope: Scope) -> None:
        """No filter has been seen in an export, so any setting that is named like one is taken for one."""
        for key, setting in config.members():
            if "filter" not in key.lower() or not setting.value or setting.value is True:
                continue
            if isinstance(setting.value, str):
                self._findings.use(
                    graph.COLUMN_USE_FILTER, follow_expression(self._queries, setting, scope), setting
                )
            else:
                detail = f"A process has a filter in an unknown format, {key}."
                self._findings.blind(GAP_REASON_UNKNOWN_FORMAT, detail, columns_only=True)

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
        self._findings.blind(reason, detail, columns_only=is_inner)
        return Relation()


def _is_target(process: Place) -> bool:
    component = process["component"].text
    return component.endswith(".producer") or component == "com.sap.dwc.target"
