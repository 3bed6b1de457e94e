"""What differs in meaning between two versions of an object. Layout, times and key order do not count.

Aspects that have a name, such as a column's type, are compared by name. Then the definitions themselves
are compared, so that a change with no name is still reported.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from datasphere_api.plain import spell
from datasphere_api.v1 import graph_pb2
from datasphere_api.v1 import review_pb2 as pb
from datasphere_api.v1.common_pb2 import ObjectType
from sap_backend.index.records import IndexEntry, StoredColumnLink, StoredLink
from sap_backend.lineage.meaning import ABSENT
from sap_backend.lineage.model import Shape

_MAX_VALUE_LENGTH = 300

_COMPARED_BY_NAME = re.compile(
    r"/definitions/[^/]+/(@EndUserText\.label|@DataWarehouse\.consumption\.external"
    r"|elements/[^/]+(/(type|length|precision|scale|key|@EndUserText\.label|@Aggregation\.default(/.*)?))?)"
)
_IN_A_QUERY = re.compile(r"/definitions/[^/]+/query/.*")
_SQL_TEXT = re.compile(r"/definitions/[^/]+/@DataWarehouse\.sqlEditor\.query")
# Where a model says again how one of its columns is calculated.
_REPEATED = re.compile(
    r"/(businessLayerDefinitions/[^/]+/(measures|attributes|crossCalculations)|definitions/[^/]+/elements)"
    r"/(?P<column>[^/]+)(/(formula|elements|\w*[aA]ggregation|@AnalyticsDetails\.exceptionAggregation).*)?"
)
_OF_A_COLUMN = ("type", "key", "label", "formula", "aggregation")

_LINK_ASPECTS = {
    graph_pb2.EDGE_KIND_ASSOCIATION: "association",
    graph_pb2.EDGE_KIND_ACCESS_CONTROL: "access_control",
    graph_pb2.EDGE_KIND_RUNS: "step",
    graph_pb2.EDGE_KIND_WRITTEN_BY: "target",
}
_ROW_USES = (graph_pb2.COLUMN_USE_FILTER, graph_pb2.COLUMN_USE_JOIN, graph_pb2.COLUMN_USE_GROUP)


@dataclass(frozen=True, slots=True)
class ObjectVersion:
    """An object as one environment has it."""

    entry: IndexEntry
    shape: Shape
    links: Sequence[StoredLink]
    column_links: Sequence[StoredColumnLink]
    source_shapes: Mapping[str, Shape]


def details(
    before: ObjectVersion, after: ObjectVersion, places: Sequence[tuple[str, Any, Any]]
) -> list[pb.Detail]:
    (old, old_pointers), (new, new_pointers) = _aspects(before), _aspects(after)
    one_sided = {name for (aspect, name) in old.keys() ^ new.keys() if aspect == "column"}
    found = []
    explained: set[str] = set()
    rewritten: list[tuple[str, str]] = []
    for key in new | old:
        aspect, name = key
        if old.get(key, ABSENT) == new.get(key, ABSENT) or (aspect == "column" and name not in one_sided):
            continue
        explained |= old_pointers[key] | new_pointers[key]
        rewritten.append((old.get(key, "").upper(), new.get(key, "").upper()))
        # An added or removed column is one change, though it has a type and a formula.
        if aspect not in _OF_A_COLUMN or name not in one_sided:
            found.append(_detail(aspect, name, old.get(key, ABSENT), new.get(key, ABSENT)))
    above = {pointer[:end] for pointer in explained for end, mark in enumerate(pointer) if mark == "/"}
    rest = [
        place
        for place in places
        if not (found and _COMPARED_BY_NAME.fullmatch(place[0]) and not _is_association(*place[1:]))
        and place[0] not in above
        and not any(place[0][:end] in explained for end, mark in enumerate(f"{place[0]}/") if mark == "/")
    ]
    recalculated = {detail.name for detail in found if detail.aspect in ("column", "formula", "aggregation")}
    query_changed = bool(found) and any(_IN_A_QUERY.fullmatch(pointer) for pointer, _, _ in places)

    def is_said_already(pointer: str, *values: Any) -> bool:
        if repeated := _REPEATED.fullmatch(pointer):
            return repeated["column"] in recalculated
        if _SQL_TEXT.fullmatch(pointer):  # The query is compiled from it.
            return query_changed
        return bool(_IN_A_QUERY.fullmatch(pointer)) and any(_shows_in(rewritten, value) for value in values)

    return found + [_detail("definition", *place) for place in rest if not is_said_already(*place)]


def _shows_in(rewritten: Sequence[tuple[str, str]], value: Any) -> bool:
    """Whether a word in an inner query, which no link points at, came or went in a formula or condition."""
    if not isinstance(value, str | int | float) or value == "":
        return False
    word = re.compile(rf"(?<!\w){re.escape(str(value).upper())}(?!\w)")
    return any(len(word.findall(old)) != len(word.findall(new)) for old, new in rewritten)


def _is_association(*elements: Any) -> bool:
    return any(isinstance(element, dict) and "target" in element for element in elements)


def _aspects(version: ObjectVersion) -> tuple[dict[tuple[str, str], str], dict[tuple[str, str], set[str]]]:
    """Each named aspect's value, and the pointers at which it is written."""
    shape, own = version.shape, version.entry.id
    values = {
        ("object_type", ""): spell(ObjectType, version.entry.type),
        ("label", ""): shape.label,
        ("exposure", ""): "exposed" if shape.exposed else "not exposed",
    }
    pointers: dict[tuple[str, str], set[str]] = defaultdict(set)
    for column in shape.columns:
        values["column", column.name] = values["type", column.name] = column.type
        values["key", column.name] = "key" if column.key else "not key"
        values["label", column.name] = column.label
        if column.aggregation:
            values["aggregation", column.name] = column.aggregation
    for parameter in shape.parameters:
        values["parameter", parameter.name] = parameter.type + (
            f" = {parameter.default}" if parameter.default else ""
        )
    for link in version.links:
        key = (
            _LINK_ASPECTS.get(link.kind, "source"),
            link.referenced if link.dependent == own else link.dependent,
        )
        values[key] = ""
        pointers[key].add(link.pointer)

    texts: dict[tuple[str, str], dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for use in version.column_links:
        if use.use == graph_pb2.COLUMN_USE_VALUE:
            key = ("formula", use.dependent_column)
            key = key if use.dependent == own else ("mapping", f"{use.dependent}.{use.dependent_column}")
        elif use.use in _ROW_USES:
            key = (spell(graph_pb2.ColumnUse, use.use), "" if use.dependent == own else use.dependent)
        else:
            continue
        text = use.expression
        if use.use == graph_pb2.COLUMN_USE_JOIN and use.join_type:
            text = f"{spell(graph_pb2.JoinType, use.join_type)} join on {text}"
        texts[key][text].add(use.referenced)
        pointers[key].add(use.pointer)
    for key, expressions in texts.items():
        values[key] = "; ".join(
            f"{text} [{', '.join(sorted(expressions[text]))}]" for text in sorted(expressions)
        )
    return values, pointers


def _detail(aspect: str, name: str, before: Any, after: Any) -> pb.Detail:
    change = pb.CHANGE_CHANGED
    if before is ABSENT:
        change = pb.CHANGE_ADDED
    elif after is ABSENT:
        change = pb.CHANGE_REMOVED
    old, new = _text(before), _text(after)
    # Two long texts are shown from shortly before where they part.
    common = next(
        (at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new))
    )
    start = max(common - _MAX_VALUE_LENGTH // 3, 0) if max(len(old), len(new)) > _MAX_VALUE_LENGTH else 0
    return pb.Detail(
        aspect=aspect, name=name[:500], change=change, before=_cut(old, start), after=_cut(new, start)
    )


def _text(value: Any) -> str:
    if value is ABSENT:
        return ""
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _cut(text: str, start: int) -> str:
    end = start + _MAX_VALUE_LENGTH
    piece = f"…{text[start:end]}" if start else text[:end]
    return f"{piece}…" if len(text) > end else piece
