"""What an object looks like from outside, read from its own document alone."""

import re
from collections.abc import Iterator

from datasphere_api.v1.common_pb2 import OBJECT_TYPE_ANALYTIC_MODELS
from sap_backend.lineage.documents import (
    CONNECTION,
    SQL,
    SQLSCRIPT,
    captures_delta,
    delta_twins,
    locate,
    node_id,
)
from sap_backend.lineage.json_cursor import JsonCursor
from sap_backend.lineage.measures import with_measure_details
from sap_backend.lineage.model import Association, Column, ObjectDefinition, Parameter, Shape

OWN_ROW = ("$projection", "$self")
"""How a path says that it starts at the object's own output."""

LOCAL_CONNECTION = "$DWC"
OPEN_SQL_SCHEMA = "@DataWarehouse.external.schema"

_LABEL = "@EndUserText.label"
SIZES = ("length", "precision", "scale")
_WHOLE_NUMBER = re.compile(r"^0*(\d+)(\.0*)?$")
# Spelled as `objects list` spells them.
_SEMANTIC_USAGES = {
    "DATA_STRUCTURE": "RelationalDataset",
    "ANALYTICAL_FACT": "Fact",
    "ANALYTICAL_DIMENSION": "Dimension",
    "ANALYTICAL_CUBE": "AnalyticalDataset",
    "LANGUAGE_DEPENDENT_TEXT": "Text",
    "PARENT_CHILD_HIERARCHY_NODE_PROVIDER": "Hierarchy",
}


def shape_of(subject: ObjectDefinition) -> Shape:
    """Never raises: a damaged part is left out, and `trace` reports it."""
    root = JsonCursor(subject.document)
    object_type, entity = locate(subject, root)
    elements = entity["elements"].members()
    layer = root["businessLayerDefinitions"][subject.name]
    columns = tuple(_column(name, element.value) for name, element in elements if "target" not in element)
    is_model = object_type == OBJECT_TYPE_ANALYTIC_MODELS
    return Shape(
        label=entity[_LABEL].text,
        variant=_variant(entity),
        semantic_usage=_SEMANTIC_USAGES.get(usage := entity["@ObjectModel.modelingPattern"].name, usage),
        exposed=entity["@DataWarehouse.consumption.external"].value is True,
        columns=with_measure_details(columns, entity, layer) if is_model else columns,
        associations=tuple(
            Association(
                name,
                node_id(root, subject.space, target),
                tuple(column_pairs(element["on"])),
                is_to_many(element),
            )
            for name, element in elements
            if "target" in element and (target := element["target"].name)
        ),
        parameters=_parameters(entity, layer),
        delta_twins=tuple(node_id(root, subject.space, t.name) for t in delta_twins(entity) if t.name),
        script="\n".join(text for text in _scripts(entity) if text),
        outside_names=tuple(dict.fromkeys(filter(None, _outside_names(entity)))),
        load_types=tuple(
            (target, kind) for target, kind in _load_types(entity["contents"]) if target and kind
        ),
    )


def is_to_many(association: JsonCursor) -> bool:
    return "cardinality" in association and association["cardinality"]["max"].value not in (None, 1, "1")


def entity_path(locator: str) -> list[str]:
    """The parts of `"SCHEMA"."TABLE"`, or of `<NULL>`, `SCHEMA` and `TABLE` with DEL between them."""
    if "\x7f" in locator:
        return [part for part in locator.split("\x7f") if part != "<NULL>"]
    return locator[1:-1].split('"."') if locator.startswith('"') and locator.endswith('"') else [locator]


def outside_entity(config: JsonCursor) -> tuple[str, JsonCursor] | None:
    """The connection and the entity, if a flow's source or target is in another system."""
    if "remoteObjectReference" in config and (connection := config["connectionName"].text):
        entity = config["remoteObjectReference"].first("name", "qualifiedName")
    else:
        # A guess for other systems than HANA: their connection is a member of the same form.
        ids = (setting["connectionID"].text for _, setting in config.members() if "connectionID" in setting)
        connection, entity = next(ids, LOCAL_CONNECTION), config.first("qualifiedName", "path", "name")
    return None if connection == LOCAL_CONNECTION else (connection, entity)


def _outside_names(entity: JsonCursor) -> Iterator[str]:
    for system, locator in (
        (CONNECTION, "@DataWarehouse.remote.entity"),
        (OPEN_SQL_SCHEMA, "@DataWarehouse.external.entity"),
    ):
        if system in entity:
            yield from (entity[system].name, ".".join(entity_path(entity[locator].name)))
    if "contents" not in entity:
        return
    contents = entity["contents"]
    for _, process in contents["processes"].members():
        if outside := outside_entity(process["metadata"]["config"]):
            yield from (outside[0], ".".join(entity_path(outside[1].text)))
    for side in ("source", "target"):
        for described in contents[f"{side}System"].one_or_many():
            if (connection := described["connectionId"].name) != LOCAL_CONNECTION:
                yield connection
                yield from (t[f"{side}Object"]["name"].name for t in contents["replicationTasks"].entries())


def _load_types(contents: JsonCursor) -> Iterator[tuple[str, str]]:
    if not contents.present:
        return
    for task in contents["replicationTasks"].entries():
        yield task["targetObject"]["name"].name, task["loadType"].text
    for _, process in contents["processes"].members():
        component, config = process["component"].text, process["metadata"]["config"]
        if component == "com.sap.dwc.target":
            yield config["name"].text, contents["metadata"]["loadType"].text
        elif ".producer" in component:
            mode = config["mode"].text.upper()
            is_upsert = mode == "APPEND" and config["upsert"].value is True
            yield config.first("dwcEntity", "name").text, "UPSERT" if is_upsert else mode


def column_names(entity: JsonCursor) -> list[str]:
    return [name for name, element in entity["elements"].members() if "target" not in element]


def column_pairs(condition: JsonCursor) -> Iterator[tuple[str, str]]:
    """Own column and the other side's column, for each equality in an `on` condition."""
    terms = condition.entries()
    while any("xpr" in term for term in terms):
        terms = [inner for term in terms for inner in (term["xpr"].entries() if "xpr" in term else [term])]
    for left, operator, right in zip(terms, terms[1:], terms[2:], strict=False):
        if operator.value == "=" and "ref" in left and "ref" in right:
            own, other = ([step.name for step in side["ref"].entries()] for side in (left, right))
            if len(own) > 1 and own[0] not in OWN_ROW:
                own, other = other, own
            if own and other:
                yield own[-1], other[-1]


def type_text(element: object) -> str:
    if not isinstance(element, dict) or not isinstance(name := element.get("type"), str):
        return ""
    sizes = [size_text(size) for key in SIZES if (size := element.get(key)) not in (None, "")]
    name = name.removeprefix("cds.").removeprefix("hana.")
    return f"{name}({','.join(sizes)})" if sizes else name


def size_text(size: object) -> str:
    """Tools that rewrite JSON turn 36 into 36.0 or "36". What is no number shows as it is, or as `?`."""
    if isinstance(size, dict | list | bool):
        return "?"
    return (
        _WHOLE_NUMBER.sub(r"\1", size.strip()[:20]) if isinstance(size, str) else str(size).removesuffix(".0")
    )


def _column(name: str, element: object) -> Column:
    # Columns are most of a tenant's JSON, so they are read without a cursor.
    if not isinstance(element, dict):
        return Column(name)
    label = element.get(_LABEL)
    aggregation = JsonCursor(default).name if (default := element.get("@Aggregation.default")) else ""
    return Column(
        name,
        label if isinstance(label, str) else "",
        type_text(element),
        key=element.get("key") is True,
        measure="@AnalyticsDetails.measureType" in element or element.get("@Analytics.measure") is True,
        aggregation=aggregation,
    )


def _variant(entity: JsonCursor) -> str:
    if captures_delta(entity):
        return "delta-capture"
    if "@DataWarehouse.enclosingObject" in entity:
        return "delta-twin"
    if SQLSCRIPT in entity:
        return "sqlscript"
    return "sql" if SQL in entity else ""


def _parameters(entity: JsonCursor, business_layer: JsonCursor) -> tuple[Parameter, ...]:
    # A model's filter variables are in its business layer only. A flow's parameters are a guess: the
    # member has only been seen empty.
    declared = dict(business_layer["variables"].members())
    declared.update(entity["contents"]["parameters"].members())
    for name, parameter in entity["params"].members():
        # Newer models repeat the filter variable `V` as an empty parameter `$V`.
        if not (name.startswith("$") and name[1:] in declared):
            declared[name] = parameter
    return tuple(
        Parameter(
            name,
            parameter.first(_LABEL, "text").text,
            type_text(parameter.value),
            _default_text(parameter.first("default", "defaultValue")),
            mandatory=business_layer["variables"][name]["mandatory"].value is True,
            multiple=business_layer["variables"][name]["multipleSelections"].value is True,
        )
        for name, parameter in declared.items()
    )


def _default_text(default: JsonCursor) -> str | None:
    values = default.entries() or [default.unwrapped("val")]
    texts = [str(cursor.value) for cursor in values if isinstance(cursor.value, str | int | float)]
    return ", ".join(texts) if texts else None


def _scripts(entity: JsonCursor) -> Iterator[str]:
    yield entity.first(SQLSCRIPT, SQL).text
    contents = entity["contents"]
    configs = [process["metadata"]["config"] for _, process in contents["processes"].members()]
    for config in configs + [task["transform"] for task in contents["replicationTasks"].entries()]:
        yield config["script"].text
        yield config["definition"].first(SQLSCRIPT, SQL).text
        yield from (join["condition"].text for join in config["joinDefinitions"].entries())
        yield from (setting.text for key, setting in config.members() if "filter" in key.lower())
        for mapping in config["attributeMappings"].entries():
            if (expression := mapping["expression"].text) != f'"{mapping["target"].text}"':
                yield expression
