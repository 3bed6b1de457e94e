"""Graphs as Mermaid flowcharts, drawn the way the data flows."""

import re
from collections.abc import Iterable, Sequence

from datasphere_api.plain import spell
from datasphere_api.v1.graph_pb2 import ColumnUse, Edge, EdgeKind
from datasphere_api.v1.lineage_pb2 import ColumnEdge


def of_objects(root: str, edges: Sequence[Edge]) -> str:
    return _flowchart(
        [root], ((edge.referenced, spell(EdgeKind, edge.kind), edge.dependent) for edge in edges)
    )


def of_columns(root: str, edges: Sequence[ColumnEdge]) -> str:
    arrows = (
        (
            f"{edge.referenced}.{edge.referenced_column}",
            spell(ColumnUse, edge.kind) + (f" via {edge.flow}" if edge.flow else ""),
            f"{edge.dependent}.{edge.dependent_column}" if edge.dependent_column else edge.dependent,
        )
        for edge in edges
    )
    return _flowchart([] if edges else [root], arrows)


def _flowchart(boxes: Iterable[str], arrows: Iterable[tuple[str, str, str]]) -> str:
    numbers = {box: number for number, box in enumerate(boxes)}
    lines = []
    for start, label, end in dict.fromkeys(arrows):
        first, second = (numbers.setdefault(box, len(numbers)) for box in (start, end))
        lines.append(f'  n{first} -->|"{_text(label)}"| n{second}')
    return "\n".join(["flowchart LR", *(f'  n{n}["{_text(box)}"]' for box, n in numbers.items()), *lines])


def _text(name: str) -> str:
    """Anything that Mermaid, Markdown or HTML could act on becomes a character code."""
    inert = re.sub(r"[^\w .:/]|(?<![^\W_])_|_(?![^\W_])", lambda match: f"#{ord(match[0])};", name)
    # Mermaid turns "fa:fa-x" into an icon and "://" into a link; the hyphen is coded above.
    return inert.replace("://", "#58;//")
