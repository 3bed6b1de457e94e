"""The layout process: a Graph on stdin, Graphviz's dot, and a Layout on stdout."""

import sys
from itertools import pairwise

import msgspec
import pygraphviz

from mcp_frontend.picture.folding import fold
from mcp_frontend.picture.geometry import Graph, Layout

_INCH = 72
_MAX_UNFOLDED = 40
_EFFORTS = {
    "careful": "nslimit=5",
    "quick": "nslimit=0.2 nslimit1=1 mclimit=0.05 remincross=false",
}
_Point = tuple[float, float]


def _lay_out(graph: Graph, effort: str) -> Layout:
    folded = effort == "quick" or len(graph.heights) > _MAX_UNFOLDED
    # Curves need more room between columns as they grow steeper.
    gap = 0.5 + min(2.0, len(graph.links) / 120) + (0.4 if len(set(graph.heights)) > 1 else 0)
    apart = 0.6 if len(graph.heights) <= 30 else 0.28
    lines = [
        f"graph [rankdir=LR nodesep={apart} ranksep={gap:.2f} {_EFFORTS[effort]}]",
        f"graph [splines={'none' if folded else 'spline'}]",
        f'node [shape=box fixedsize=true label="" width={graph.width / _INCH:.4f}]',
        "edge [arrowhead=none]",
        *(f"{box} [height={height / _INCH:.4f}]" for box, height in enumerate(graph.heights)),
        *(f"{source} -> {user}" for source, user in graph.links if source != user),
    ]
    drawn = pygraphviz.AGraph(string="digraph {\n" + "\n".join(lines) + "\n}")
    drawn.layout("dot")
    centres = [_points(drawn.get_node(box).attr["pos"])[0] for box in range(len(graph.heights))]
    if folded:
        return fold(graph, centres, rough=effort == "quick")
    columns, half = sorted({x for x, _ in centres}), graph.width / 2
    routes = []
    for source, user in graph.links:
        left, right = sorted((centres[source][0], centres[user][0]))
        crossed = [x for x in columns if left < x < right]
        curve = _sampled(_points(drawn.get_edge(source, user).attr["pos"] or "")) if crossed else []
        routes.append(
            [(round(x - half), round(y)) for x in crossed if (y := _height_at(curve, x)) is not None]
        )
    corners = [(round(x - half), round(y - h / 2)) for (x, y), h in zip(centres, graph.heights, strict=True)]
    return Layout(corners, routes, [columns.index(x) for x, _ in centres])


def _points(text: str) -> list[_Point]:
    """With y pointing down, as on the page."""
    return [(float(x), -float(y)) for x, y in (pair.split(",") for pair in text.split())]


def _sampled(controls: list[_Point]) -> list[_Point]:
    """Points along a chain of cubic Bézier curves."""
    points = []
    for start in range(0, len(controls) - 3, 3):
        for t in (step / 16 for step in range(17)):
            weights = ((1 - t) ** 3, 3 * (1 - t) ** 2 * t, 3 * (1 - t) * t**2, t**3)
            weighted = list(zip(weights, controls[start : start + 4], strict=True))
            points.append((sum(w * x for w, (x, _) in weighted), sum(w * y for w, (_, y) in weighted)))
    return points


def _height_at(curve: list[_Point], x: float) -> float | None:
    for (x0, y0), (x1, y1) in pairwise(curve):
        if x0 != x1 and min(x0, x1) <= x <= max(x0, x1):
            return y0 + (y1 - y0) * (x - x0) / (x1 - x0)
    return None


if __name__ == "__main__":
    given = msgspec.json.decode(sys.stdin.buffer.read(), type=Graph)
    sys.stdout.buffer.write(msgspec.json.encode(_lay_out(given, sys.argv[1])))
