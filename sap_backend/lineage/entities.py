"""Lineage of what `definitions` holds: tables, views and data access controls."""

from datasphere_api.v1 import graph_pb2 as graph
from datasphere_api.v1.common_pb2 import GAP_REASON_UNKNOWN_FORMAT, GAP_REASON_UNRESOLVED_COLUMN
from sap_backend.lineage.builder import LineageBuilder
from sap_backend.lineage.documents import ACCESS_CONTROL, CONNECTION, SQL, SQLSCRIPT, delta_twins
from sap_backend.lineage.influences import Dormant
from sap_backend.lineage.json_cursor import JsonCursor
from sap_backend.lineage.queries import Queries
from sap_backend.lineage.relations import Relation, SourceObject, is_blank
from sap_backend.lineage.scripts import follow_script, follow_sql
from sap_backend.lineage.shapes import OPEN_SQL_SCHEMA, column_names, column_pairs, entity_path
from sap_backend.lineage.values import Value, clip, formula, source_column

SAME_NAME_ASSUMED = " (same name assumed; no mapping is stored)"


def trace_view(builder: LineageBuilder, view: JsonCursor) -> None:
    queries = Queries(builder)
    write_entity(queries, view, columns_of(builder, view, view_rows(queries, view)))


def view_rows(queries: Queries, view: JsonCursor) -> Relation:
    """The rows of a view, which may stand alone or inside a transformation flow."""
    if "query" in view and SQLSCRIPT not in view:
        return queries.relation(view["query"])
    if SQLSCRIPT in view:
        parameters = [name for name, _ in view["params"].members()]
        return follow_script(queries, view[SQLSCRIPT], column_names(view), parameters)
    if SQL in view:
        return follow_sql(queries, view[SQL], column_names(view))
    queries.builder.blind(GAP_REASON_UNKNOWN_FORMAT, "The view has neither a query nor SQL text.")
    return Relation()


def columns_of(builder: LineageBuilder, entity: JsonCursor, rows: Relation) -> dict[str, Value]:
    if names := column_names(entity):
        return {name: rows.column(name) for name in names}
    listed = rows.listing()
    if listed is None and not is_blank(rows):
        detail = "The definition lists no columns, and those behind its * are not known."
        builder.blind(GAP_REASON_UNRESOLVED_COLUMN, detail, columns_only=True)
    return {name: value for name, value in listed or () if name}


def trace_table(builder: LineageBuilder, table: JsonCursor) -> None:
    queries = Queries(builder, graph.EDGE_KIND_DELTA)
    twins = [builder.link_named(twin, graph.EDGE_KIND_DELTA) for twin in delta_twins(table)]
    columns: dict[str, Value] = {}
    if "query" in table:
        columns = columns_of(builder, table, queries.relation(table["query"]))
    elif any(twins):
        columns = columns_of(builder, table, SourceObject(builder, next(filter(None, twins))))
    elif CONNECTION in table:
        columns = _mirrored(builder, table, table[CONNECTION], table["@DataWarehouse.remote.entity"])
    elif OPEN_SQL_SCHEMA in table:
        columns = _mirrored(builder, table, table[OPEN_SQL_SCHEMA], table["@DataWarehouse.external.entity"])
    write_entity(queries, table, columns)


def trace_remote_table(builder: LineageBuilder, table: JsonCursor) -> None:
    if CONNECTION not in table:
        builder.blind(GAP_REASON_UNKNOWN_FORMAT, "The remote table names no connection.")
    trace_table(builder, table)


def _mirrored(
    builder: LineageBuilder, table: JsonCursor, system: JsonCursor, locator: JsonCursor
) -> dict[str, Value]:
    if not (system.required_name() and locator.required_name()):
        return {}
    node = builder.external(system.name, *entity_path(locator.name))
    builder.link(node, graph.EDGE_KIND_SOURCE, locator)
    return {
        name: source_column(node, name)._replace(
            text=clip(name + SAME_NAME_ASSUMED), cursor=table["elements"][name]
        )
        for name in column_names(table)
    }


def write_entity(queries: Queries, entity: JsonCursor, columns: dict[str, Value]) -> None:
    """Record the columns, and the references that any table, view or model can have beside its query."""
    builder = queries.builder
    elements = entity["elements"].members()

    def own_column(path: list[str], _: JsonCursor) -> Value:
        return source_column(builder.subject.id, path[-1])

    for name, element in elements:
        if "target" in element:
            keys = queries.association_keys(name, element, own_column)
            builder.use(graph.COLUMN_USE_REFERENCE, keys, element.first("on", "keys"))
        elif not isinstance(element.value, dict):
            element.damaged()
    for name, declared in entity["params"].members() + elements:
        if "@Consumption.derivation" in declared:
            look_up(builder, name, declared["@Consumption.derivation"])
        if "@Consumption.derivation.lookupEntity" in declared:
            look_up(builder, name, declared, "@Consumption.derivation.")
        if "@Consumption.valueHelpDefinition" in declared:
            for value_help in declared["@Consumption.valueHelpDefinition"].one_or_many():
                _offer_values(builder, name, value_help["entity"])
    for usage in entity["@DataWarehouse.dataAccessControl.usage"].entries():
        _protect(builder, usage, columns)
    builder.write([builder.subject.id], columns.items(), entity)


def look_up(builder: LineageBuilder, variable: str, derivation: JsonCursor, prefix: str = "") -> None:
    """A variable that takes its value from a column of another object."""
    entity, result = derivation[f"{prefix}lookupEntity"], derivation[f"{prefix}resultElement"]
    if not (entity.value and (node := builder.link_named(entity, graph.EDGE_KIND_LOOKUP)) and result.name):
        return
    (influence,) = builder.variable(variable, f"looked up in {entity.name}.{result.name}").influences
    builder.rows.dormant[influence] = Dormant.USED_UNSEEN
    with builder.collecting(influence):
        value = formula(f":{variable} = {result.name}", [source_column(node, result.name)])
        builder.use(graph.COLUMN_USE_FILTER, value, result)
        for binding in derivation[f"{prefix}binding"].entries():
            if key := binding["targetElement"].name:
                value = formula(f":{variable} is looked up by {key}", [source_column(node, key)])
                builder.use(graph.COLUMN_USE_FILTER, value, binding)


def _offer_values(builder: LineageBuilder, name: str, entity: JsonCursor) -> None:
    """A value help lists what a user can choose, so its column must exist but shapes no value."""
    node = builder.link_named(entity.unwrapped("name"), graph.EDGE_KIND_LOOKUP)
    if node and "element" in entity and (column := entity["element"].name):
        value = formula(f"value help for {name}", [source_column(node, column)])
        builder.use(graph.COLUMN_USE_REFERENCE, value, entity["element"])


def _protect(builder: LineageBuilder, usage: JsonCursor, columns: dict[str, Value]) -> None:
    control = builder.link_named(usage["target"], graph.EDGE_KIND_ACCESS_CONTROL)
    if not control:
        return
    pairs = list(column_pairs(usage["on"]))
    if not pairs:
        detail = f"The columns that {usage['target'].name} filters by are not known."
        builder.blind(GAP_REASON_UNKNOWN_FORMAT, detail, columns_only=True)
    for own, criterion in pairs:
        # The object's own column is listed beside its sources, since dropping either breaks the control.
        used = [source_column(builder.subject.id, own), source_column(control, criterion)]
        used += [columns[own]] if own in columns else []
        builder.spend(len(used[-1].origins))
        condition = formula(f"{own} = {usage['target'].name}.{criterion}", used)
        builder.use(graph.COLUMN_USE_ACCESS_CONTROL, condition, usage["on"])


def trace_access_control(builder: LineageBuilder, control: JsonCursor) -> None:
    """The members are those that other tools read; no export with a control has been seen."""
    rule = control[ACCESS_CONTROL]
    if "sourceEntity" not in rule:
        builder.blind(GAP_REASON_UNKNOWN_FORMAT, "The access control names no permissions entity.")
        return
    permissions = builder.link_named(rule["sourceEntity"], graph.EDGE_KIND_SOURCE)
    if not permissions:
        return
    criteria = [(column.required_name(), column) for column in rule["restrictionElements"].one_or_many()]
    if not criteria:
        criteria = [(name, control["elements"][name]) for name in column_names(control)]
    principals = [(column.required_name(), column) for column in rule["principalElement"].one_or_many()]
    for name, cursor in principals + criteria:
        if name:
            builder.use(graph.COLUMN_USE_ACCESS_CONTROL, source_column(permissions, name), cursor)
    columns = [(name, source_column(permissions, name).at(cursor)) for name, cursor in criteria if name]
    builder.write([builder.subject.id], columns, rule)
