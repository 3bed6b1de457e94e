"""Lineage of an analytic model, from its query and from the business layer that stands beside it."""

import re
from collections.abc import Iterator

from datasphere_api.v1 import graph_pb2 as graph
from datasphere_api.v1.common_pb2 import GAP_REASON_UNKNOWN_FORMAT, GAP_REASON_UNRESOLVED_COLUMN
from sap_backend.lineage import measures
from sap_backend.lineage.builder import LineageBuilder
from sap_backend.lineage.conversions import CONVERSIONS, CONVERT_CURRENCY, with_rates
from sap_backend.lineage.entities import look_up, write_entity
from sap_backend.lineage.json_cursor import JsonCursor
from sap_backend.lineage.queries import Queries
from sap_backend.lineage.relations import Relation, SourceObject, merged, weight
from sap_backend.lineage.shapes import column_names
from sap_backend.lineage.values import Value, clip, formula, source_column, unresolved

_SLOT = re.compile(r"\[(\d+)\]")
_RESTRICTION = re.compile(r"CASE WHEN (?P<condition>.+) THEN (?P<base>\S+) END")


def trace_analytic_model(builder: LineageBuilder, model: JsonCursor) -> None:
    layer = builder.root["businessLayerDefinitions"][builder.subject.name]
    queries = Queries(builder)
    dimensions = layer["sourceModel"]["dimensionSources"].members()
    if layer.present:
        queries.dimensions = {source["dataEntity"]["key"].name for _, source in dimensions}
    else:
        queries.dimensions = {e["target"].name for _, e in model["elements"].members() if "target" in e}
    names = column_names(model)
    rows = queries.relation(model["query"], own_columns=frozenset(names)) if "query" in model else None
    columns = _Columns(builder, model, layer, rows)
    if rows is None and not columns.facts:
        builder.blind(GAP_REASON_UNKNOWN_FORMAT, "The model has neither a query nor a fact source.")
    for key, source in dimensions if rows is None else ():
        columns.join(key, source)

    values = {name: columns.value(name) for name in names or columns.described}
    for name, variable in layer["variables"].members():
        look_up(builder, name, variable)
        attribute, kind = variable["referenceAttribute"].text, variable["parameterType"].text
        # A variable of the type `Filter` names an attribute too, but is only an operand of restrictions.
        if attribute and (kind.endswith("StoryFilter") or not kind):
            value = values.get(attribute) or columns.value(attribute)
            builder.spend(weight(value))
            condition = formula(f"{attribute} = :{name}", [value, builder.variable(name)])
            builder.use(graph.COLUMN_USE_FILTER, condition, variable, effect=f"filters {attribute}")
    write_entity(queries, model, values)


class _Columns:
    """A model's columns. The query is what runs, so the business layer adds only what that leaves out.

    A measure names the columns that it is built on: `MARGIN` is `NET - COST`, whatever those are made of.
    """

    def __init__(
        self, builder: LineageBuilder, model: JsonCursor, layer: JsonCursor, rows: Relation | None
    ) -> None:
        self._builder = builder
        self._elements = model["elements"]
        self._layer = layer
        self._rows = rows
        self.facts = self._sources(layer["sourceModel"]["factSources"], graph.EDGE_KIND_SOURCE)
        self._dimensions = self._sources(layer["sourceModel"]["dimensionSources"], graph.EDGE_KIND_DIMENSION)
        sections = ("attributes", "measures", "crossCalculations")
        self.described = {name: field for section in sections for name, field in layer[section].members()}
        self._attributes = layer["attributes"]

    def value(self, name: str) -> Value:
        field = self.described.get(name)
        value: Value | None = None
        if self._rows and (self._rows.states(name) or field is None):
            value = self._rows.column(name)
        elif field and (value := self._describe(field)):
            value = value.at(field)
        if value and name in self._attributes:
            return value
        element = self._elements[name]
        if value or measures.counted_by(element):
            value = self._as_modelled(name, value or Value(""), element)
        return value or unresolved(name, f"The model does not say where {name} comes from.")

    def join(self, key: str, dimension: JsonCursor) -> None:
        for context in dimension["associationContexts"].entries():
            from_fact = context["sourceType"].text.endswith("Fact")
            relation = (self.facts if from_fact else self._dimensions).get(context["sourceKey"].text)
            for step in context["associationSteps"].entries():
                relation = relation and relation.follow(step.text, step)
            if relation is None:
                detail = f"The columns that join {dimension['dataEntity']['key'].name} are not known."
                self._builder.blind(GAP_REASON_UNRESOLVED_COLUMN, detail, columns_only=True)
            elif context["associationSteps"].value:
                self._dimensions[key] = relation

    def _as_modelled(self, name: str, value: Value, element: JsonCursor) -> Value | None:
        field = self.described.get(name) or JsonCursor(None)
        cursor = value.cursor or element
        kind = measures.measure_type(name, element, self._layer)
        if kind == measures.STRUCTURE_MEMBER and "formula" in field:
            # Its column in the query stands in for the measure, which is chosen only in a story.
            member = self._calculation(field)
            text = f"each measure WHERE {member.text}" if _is_restricted(field) else member.text
            value, cursor = formula(text, [member, value], compound=True), field
        elif kind == measures.RESTRICTED and (parts := _RESTRICTION.fullmatch(value.text)):
            value = value._replace(text=f"{parts['base']} WHERE {parts['condition']}")
        elif kind == measures.CONVERSION and not any(function in value.text for function in CONVERSIONS):
            value, cursor = self._conversion(field, value), field
        if counted := measures.counted_by(element):
            keys = [self._own(key.name) for key in counted]
            text = f"{element['@Aggregation.default'].name}({', '.join(key.text for key in keys)})"
            value, cursor = formula(text, [value, *keys]), element["@Aggregation.referenceElement"]
        if kind and value.text == "NULL":
            return None
        for how, attributes in measures.exception_steps(element):
            self._builder.spend(weight(value) + len(attributes))
            value = formula(
                f"{how}({value.text} BY {', '.join(attributes)})", [value, *map(self._own, attributes)]
            )
        variables = [
            self._operand(o) for _, o in field["elements"].members() if "Variable" in o["operandType"].text
        ]
        return value.under(*(influence for v in variables for influence in v.influences)).at(cursor)

    def _own(self, name: str) -> Value:
        if name in self.described or name in self._elements:
            return source_column(self._builder.subject.id, name)._replace(copy=False)
        return unresolved(name, f"The model has no column {name}.")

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
        if not key:
            return calculation
        base = self._own(key)
        if calculation is None:
            return base
        return formula(f"{base.text} WHERE {calculation.text}", [base, calculation], compound=True)

    def _conversion(self, field: JsonCursor, value: Value) -> Value:
        """A guess, as no export with one has been seen: it reads the columns and variables that it names."""
        named = dict.fromkeys(_keys_in(field))
        operands = [self._own(key) for key in named if key in self.described]
        operands += [self._builder.variable(key) for key in named if key in self._layer["variables"]]
        function = "CONVERT_UNIT" if "Unit" in field["measureType"].text else CONVERT_CURRENCY
        call = formula(f"{function}({', '.join(operand.text for operand in operands)})", [value, *operands])
        return with_rates(self._builder, call, function, {}, field)

    def _calculation(self, field: JsonCursor) -> Value:
        pieces = _SLOT.split(field["formula"].text)
        operands = [self._operand(field["elements"][slot]) for slot in pieces[1::2]]
        self._builder.spend(len(operands))
        pieces[1::2] = [operand.operand for operand in operands]
        return formula("".join(pieces), operands, compound=True)

    def _operand(self, operand: JsonCursor) -> Value:
        kind = operand["operandType"].text
        if "Constant" in kind:
            constant = operand["value"].value
            return Value(clip(repr(constant)) if isinstance(constant, str | int | float) else "NULL")
        key = operand["key"].required_name()
        return self._builder.variable(key) if "Variable" in kind else self._own(key)


def _is_restricted(field: JsonCursor) -> bool:
    return any("Restrict" in str(member.value) for key, member in field.members() if key.endswith("Type"))


def _keys_in(cursor: JsonCursor) -> Iterator[str]:
    for key, member in cursor.members():
        if isinstance(member.value, dict):
            yield from _keys_in(member)
        elif key == "key":
            yield member.name
