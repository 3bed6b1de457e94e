"""A guess at the input of an intelligent lookup whose definition does not name it, as in the editor's exports."""

from collections.abc import Iterable

from datasphere_api.v1.common_pb2 import OBJECT_TYPE_INTELLIGENT_LOOKUPS
from datasphere_api.v1.graph_pb2 import EDGE_KIND_SOURCE
from sap_backend.domain.object_types import DATA_TYPES
from sap_backend.index.records import IndexEntry, Section
from sap_backend.index.view import IndexView

_CLASH_PREFIX = "INPUT_"  # In SAP's sample, for a column that the lookup entity has too.


def likely_inputs(view: IndexView, entries: Iterable[IndexEntry]) -> list[str]:
    """For the lookups among `entries`. A lookup passes on its input's columns, so the widest that fit are likely."""
    found = []
    for lookup in entries:
        if lookup.type != OBJECT_TYPE_INTELLIGENT_LOOKUPS or not lookup.has_blind_spots:
            continue
        if view.links("id", [lookup.id], lambda link: link.kind == EDGE_KIND_SOURCE):
            continue
        view.require_part(lookup.space, Section.DATA)
        names = {column.name for column in view.shape(lookup.id).columns}
        passed_on = names | {name.removeprefix(_CLASH_PREFIX) for name in names}
        users = {link.dependent for link in view.links("referenced", [lookup.id])}
        shapes = view.shapes(
            [node for node in view.entries_in(lookup.space, DATA_TYPES) if node not in users]
        )
        widths = {
            node: len(shape.columns)
            for node, shape in shapes.items()
            if shape.columns and {column.name for column in shape.columns} <= passed_on
        }
        widest = max(widths.values(), default=0)
        found += sorted(node for node, width in widths.items() if width == widest)
    return found
