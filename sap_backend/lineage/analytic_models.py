"""Lineage of an analytic model, from its query and from the business layer that stands beside it."""

import re
from functools import partial

from datasphere_api.v1 import graph_pb2 as graph
from datasphere_api.v1.common_pb2 import GAP_REASON_UNKNOWN_FORMAT, GAP_REASON_UNRESOLVED_COLUMN
from sap_backend.lineage.builder import LineageBuilder
from sap_backend.lineage.entities import look_up, write_entity
from sap_backend.lineage.json_cursor import JsonCursor
from sap_backend.lineage.queries import Outputs, Queries, Refinement
from sap_backend.lineage.relations import Relation, SourceObject, merged
from sap_backend.lineage.shapes import column_names
from sap_backend.lineage.values import Value, clip, formula, unresolved

_SLOT = re.compile(r"\[(\d+)\]")


def trace_analytic_model(builder: LineageBuilder, model: JsonCursor) -> None:
    layer = builder.root["businessLayerDefinitions"][builder.subject.name]
    queries = Queries(builder)
    dimensions = layer["sourceModel"]["dimensionSources"].members()
    if layer.present:
        queries.dimensions = {source["dataEntity"]["key"].name for _, source in dimensions}
    else:
        queries.dimensions = {e["target"].name for _, e in model["elements"].members() if "target" in e}
    aggregated = partial(_aggregated, builder, model["elements"])
    rows = queries.relation(model["query"], refine=aggregated) if "query" in model else None
    columns = _Columns(builder, layer, rows, aggregated)
    if rows is None:
        if not columns.facts:
            builder.blind(GAP_REASON_UNKNOWN_FORMAT, "The model has neither a query nor a fact source.")
        for _, source in dimensions:
            columns.join(source)

    values = {name: columns.value(name) for name in column_names(model) or columns.described}
    for name, variable in layer["variables"].members():
        look_up(builder, name, variable)
        if attribute := variable["referenceAttribute"].text:
            value = columns.value(attribute)
            builder.spend(len(value.origins))
            builder.use(graph.COLUMN_USE_FILTER, formula(f"{value.operand} = :{name}", [value]), variable)
    write_entity(queries, model, values)


class _Columns:
    """A model's columns. The query is what runs, so the business layer speaks only where it is silent."""

    def __init__(
        self, builder: LineageBuilder, layer: JsonCursor, rows: Relation | None, refine: Refinement
    ) -> None:
        self._refine = refine
        self._builder = builder
        self._rows = rows
        self.facts = self._sources(layer["sourceModel"]["factSources"], graph.EDGE_KIND_SOURCE)
        self._dimensions = self._sources(layer["sourceModel"]["dimensionSources"], graph.EDGE_KIND_DIMENSION)
        self.described = dict(layer["attributes"].members() + layer["measures"].members())
        self._values: dict[str, Value] = {}

    def value(self, name: str) -> Value:
        if self._rows and (self._rows.states(name) or name not in self.described):
            return self._rows.column(name)
        if name not in self._values:
            self._values[name] = unresolved(name, f"The model does not say where {name} comes from.")
            if name in self.described and (value := self._describe(self.described[name])):
                self._values[name] = self._refine(name, value.at(self.described[name]), self.value)
        return self._values[name]

    def join(self, dimension: JsonCursor) -> None:
        for context in dimension["associationContexts"].entries():
            from_fact = context["sourceType"].text.endswith("Fact")
            relation = (self.facts if from_fact else self._dimensions).get(context["sourceKey"].text)
            for step in context["associationSteps"].entries():
                relation = relation and relation.follow(step.text, step)
            if relation is None:
                detail = f"The columns that join {dimension['dataEntity']['key'].name} are not known."
                self._builder.blind(GAP_REASON_UNRESOLVED_COLUMN, detail, columns_only=True)

    def _sources(self, sources: JsonCursor, kind: graph.EdgeKind.ValueType) -> dict[str, Relation]:
        nodes = {key: self._builder.link_named(s["dataEntity"]["key"], kind) for key, s in sources.members()}
        return {key: SourceObject(self._builder, node) for key, node in nodes.items() if node}

    def _describe(self, field: JsonCursor) -> Value | None:
        mapping = field.first("attributeMapping", "measureMapping").members()
        if mapped := [self.facts[key].column(m["key"].text) for key, m in mapping if key in self.facts]:
            return merged(self._builder, mapped)
        key = field["key"].text
        if "sourceKey" in field:
            # Facts and dimensions are numbered apart, so "0" can be both.
            of_dimension = "Dimension" in field["attributeType"].text
            source = (self._dimensions if of_dimension else self.facts).get(field["sourceKey"].text)
            return source.column(key) if source and key else None
        calculation = self._calculation(field) if field["formula"].text else None
        if "Restricted" not in field["measureType"].text:
            return calculation
        base = self.value(key)
        if calculation is None:
            return base
        self._builder.spend(len(base.origins))
        return formula(
            f"CASE WHEN {calculation.text} THEN {base.text} END", [calculation, base], compound=True
        )

    def _calculation(self, field: JsonCursor) -> Value:
        pieces = _SLOT.split(field["formula"].text)
        operands = [self._operand(field["elements"][slot]) for slot in pieces[1::2]]
        self._builder.spend(sum(len(operand.origins) for operand in operands))
        pieces[1::2] = [operand.operand for operand in operands]
        return formula("".join(pieces), operands, compound=True)

    def _operand(self, operand: JsonCursor) -> Value:
        kind = operand["operandType"].text
        if "Constant" in kind:
            constant = operand["value"].value
            return Value(clip(repr(constant)) if isinstance(constant, str | int | float) else "NULL")
        key = operand["key"].required_name()
        return Value(clip(f":{key}")) if "Variable" in kind else self.value(key)


def _aggregated(
    builder: LineageBuilder, elements: JsonCursor, name: str, value: Value, output: Outputs
) -> Value:
    """The measure with the attributes that only its annotations name."""
    element = elements[name]
    # A distinct count is NULL in the query.
    if counted := element["@Aggregation.referenceElement"].one_or_many():
        keys = [output(key.name) for key in counted]
        builder.spend(sum(1 + len(key.origins) for key in keys))
        text = f"{element['@Aggregation.default'].name}({', '.join(key.text for key in keys)})"
        value = formula(text, [value, *keys]).at(element["@Aggregation.referenceElement"])
    for step in element["@AnalyticsDetails.exceptionAggregationSteps"].entries():
        keys = [output(key.name) for key in step["exceptionAggregationElements"].entries()]
        builder.spend(sum(1 + len(operand.origins) for operand in (value, *keys)))
        behaviour = step["exceptionAggregationBehavior"].name
        text = f"{behaviour}({value.text} BY {', '.join(key.text for key in keys)})"
        value = formula(text, [value, *keys]).at(value.cursor or step)
    return value
