"""Lineage of an intelligent lookup: its input's columns, and those that it returns from the lookup entity."""

from datasphere_api.v1 import graph_pb2 as graph
from datasphere_api.v1.common_pb2 import GAP_REASON_UNKNOWN_FORMAT
from sap_backend.lineage.builder import LineageBuilder
from sap_backend.lineage.entities import write_entity
from sap_backend.lineage.json_cursor import JsonCursor
from sap_backend.lineage.queries import Queries
from sap_backend.lineage.relations import SourceObject, equality, qualified
from sap_backend.lineage.scopes import Scope
from sap_backend.lineage.scripts import follow_expression
from sap_backend.lineage.shapes import column_names
from sap_backend.lineage.values import Value, formula, unresolved

_SIDES = ("inputEntity", "lookupEntity")


def trace_intelligent_lookup(builder: LineageBuilder, entity: JsonCursor) -> None:
    queries = Queries(builder)
    artifacts = builder.root["intelligentLookups"][builder.subject.name]["artifacts"]
    columns: dict[str, Value] = {}
    if artifacts.present:
        nodes = [builder.link_named(artifacts[key], graph.EDGE_KIND_SOURCE) for key in _SIDES]
        if all(nodes):
            source, lookup = (SourceObject(builder, node) for node in nodes)
            columns = _columns(entity, artifacts, source, lookup)
            for _, rule in artifacts["rules"].members():
                _match(queries, rule["ruleConfig"], source, lookup)
    else:
        builder.blind(GAP_REASON_UNKNOWN_FORMAT, "The lookup's rules are not in its definition.")
    write_entity(queries, entity, columns)


def _columns(
    entity: JsonCursor, artifacts: JsonCursor, source: SourceObject, lookup: SourceObject
) -> dict[str, Value]:
    # A guess: aliases have only been seen empty, and are read as source name to output name.
    input_aliases, lookup_aliases = (
        {name: alias.text for name, alias in artifacts["columnAliases"][side].members()} for side in _SIDES
    )
    known = {alias: source.column(name) for name, alias in input_aliases.items()}
    for returned in artifacts["returnColumns"].entries():
        name = returned.required_name()
        known[lookup_aliases.get(name, name)] = lookup.column(name).at(returned)
    inputs = set(column_names(artifacts["definitions"][artifacts["inputEntity"].name]))
    columns = {}
    for name in column_names(entity):
        if name in known:
            columns[name] = known[name]
        elif name in inputs or (not inputs and source.has(name) is not False):
            columns[name] = source.column(name).at(artifacts["inputEntity"])
        else:
            columns[name] = unresolved(name, f"{name} is neither an input column nor a returned one.")
    return columns


def _match(queries: Queries, rule: JsonCursor, source: SourceObject, lookup: SourceObject) -> None:
    builder = queries.builder
    matching = rule["matchDefinitions"]
    for pair in matching["matchColumns"].entries():
        names = pair["inputColumn"]["name"].required_name(), pair["lookupColumn"]["name"].required_name()
        if all(names):
            builder.use(
                graph.COLUMN_USE_JOIN, equality(source.column(names[0]), lookup.column(names[1])), pair
            )
    for side, table in (("input", source), ("lookup", lookup)):
        for searched in matching["searchColumns"][f"{side}Columns"].entries():
            if name := searched["name"].required_name():
                column = table.column(name)
                builder.use(
                    graph.COLUMN_USE_JOIN, formula(f"fuzzy match on {qualified(column)}", [column]), searched
                )
        condition = rule["filters"][side]["expr"]
        if condition.text:
            value = follow_expression(queries, condition, Scope(sources=[table]))
            builder.use(graph.COLUMN_USE_FILTER, value, condition)
