"""Small definitions for the lineage tests, and ways to read what is traced from them."""

import json
import os
from pathlib import Path

import pytest

from datasphere_api.v1.common_pb2 import GapReason
from datasphere_api.v1.graph_pb2 import COLUMN_USE_REFERENCE, COLUMN_USE_VALUE, ColumnUse, EdgeKind, JoinType
from sap_backend.lineage import shape_of, split_export, trace, type_of
from sap_backend.lineage.documents import SQL, SQLSCRIPT
from sap_backend.lineage.model import Column, ObjectDefinition, Shape

SPACE = "S"


class Known:
    """Surroundings that remember what they were asked."""

    def __init__(self, spaces=(), **tables):
        self.shapes = {
            f"{SPACE}:{name}": Shape(columns=tuple(map(Column, shape.split())))
            if isinstance(shape, str)
            else shape
            for name, shape in tables.items()
        }
        self.spaces = spaces
        self.asked = []

    def shape(self, node):
        self.asked.append(node)
        return self.shapes.get(node)

    def has_object(self, node):
        return node in self.shapes

    def is_space(self, name):
        self.asked.append(name)
        return name in self.spaces


def ref(*path, alias=None):
    return {"ref": list(path)} | ({"as": alias} if alias else {})


def select(source, *columns, alias=None, **clauses):
    source = ref(source) if isinstance(source, str) else source
    listed = [ref(column) if isinstance(column, str) and column != "*" else column for column in columns]
    return {"SELECT": {"from": source, "columns": listed, **clauses}} | ({"as": alias} if alias else {})


def join(left, right, *on):
    return {"join": "inner", "args": [left, right], "on": list(on)}


def association(name, target, own, other, prefix=()):
    return {"type": "cds.Association", "target": target, "on": [ref(*prefix, own), "=", ref(name, other)]}


def entity(columns, more=None, **members):
    elements = {name: {"type": "cds.String", "length": 10} for name in columns.split()}
    elements |= members.pop("elements", {})
    return {"definitions": {"X": {"kind": "entity", "elements": elements, **members, **(more or {})}}}


def sql_view(columns, text):
    return entity(columns, {SQL: text})


def script_view(columns, text):
    return entity(columns, {SQLSCRIPT: text})


def subject_of(document, name="X"):
    return ObjectDefinition(SPACE, name, type_of(document, name), document)


def traced(document, known=None):
    lineage = trace(subject_of(document), known or Known())
    assert_pointers_resolve(document, lineage)
    return lineage


def resolve(document, pointer):
    assert pointer.startswith("/")
    for step in pointer.split("/")[1:]:
        key = step.replace("~1", "/").replace("~0", "~")
        document = document[int(key) if isinstance(document, list) else key]
    return document


def assert_pointers_resolve(document, lineage):
    for link in lineage.links + lineage.column_links:
        resolve(document, link.pointer)


def short(node):
    return node.removeprefix(f"{SPACE}:")


def links(lineage):
    kinds = [EdgeKind.Name(link.kind).removeprefix("EDGE_KIND_").lower() for link in lineage.links]
    return [
        f"{short(link.dependent)} {kind} {short(link.referenced)}"
        for link, kind in zip(lineage.links, kinds, strict=True)
    ]


def columns(lineage, dependent="X"):
    """Sources by output column, and by `(use)` for the uses that shape every row."""
    found = {}
    for link in lineage.column_links:
        if short(link.dependent) == dependent:
            key = link.dependent_column or f"({ColumnUse.Name(link.use).removeprefix('COLUMN_USE_').lower()})"
            found.setdefault(key, set()).add(f"{short(link.referenced)}.{link.referenced_column}")
    return {key: " ".join(sorted(sources)) for key, sources in found.items()}


def conditions(lineage, *uses):
    """Each use that is not a value, as `text [join type, side] -> the columns that it bears on`."""
    found = {}
    for link in lineage.column_links:
        if link.use not in (COLUMN_USE_VALUE, COLUMN_USE_REFERENCE) and (not uses or link.use in uses):
            join_type = (
                JoinType.Name(link.join_type).removeprefix("JOIN_TYPE_").lower() if link.join_type else ""
            )
            place = f" [{', '.join(filter(None, (join_type, link.side)))}]" if join_type else ""
            found[f"{link.expression}{place} -> {' '.join(link.bears_on) or 'all'}"] = None
    return list(found)


def spots(lineage):
    return [
        GapReason.Name(spot.reason).removeprefix("GAP_REASON_").lower() + (" columns" * spot.columns_only)
        for spot in lineage.blind_spots
    ]


def real_exports():
    folder = os.environ.get("DSP_SAMPLES_DIR")
    if not folder:
        pytest.skip("DSP_SAMPLES_DIR names no folder of real exports")
    return [json.loads(path.read_bytes()) for path in sorted(Path(folder).glob("*.json"))]


def subjects_of(export):
    """The export's objects, and surroundings that know them all."""
    subjects = [subject_of(document, name) for name, document in split_export(export).items()]
    return subjects, Known(**{subject.name: shape_of(subject) for subject in subjects})
