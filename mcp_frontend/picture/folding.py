"""Folds a large layout to the shape of a screen.

A layer of 200 boxes is otherwise a sliver twenty screens tall. Here it becomes a block of several columns, in
the same order, and links reach into the block along the gutters between its rows.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from mcp_frontend.picture.geometry import Graph, Layout

_GUTTER, _COLUMN_GAP, _LAYER_GAP = 24, 44, 150
_ASPECT = 1.4  # Sparse layers add to the width.


@dataclass
class _Layer:
    columns: list[int]
    rows: list[tuple[int, int]]
    """The top and bottom of each."""

    def passage(self, y: float, lane: int) -> int:
        """The nearest height at which a link touches no box."""
        for top, bottom in self.rows:
            if top - _GUTTER / 2 <= y <= bottom + _GUTTER / 2:
                return (top - _GUTTER // 2 if y <= (top + bottom) / 2 else bottom + _GUTTER // 2) + lane
        return round(y)


def fold(graph: Graph, centres: Sequence[tuple[float, float]], rough: bool = False) -> Layout:
    """Boxes with the same x are a layer."""
    members: dict[float, list[int]] = defaultdict(list)
    for box in sorted(range(len(centres)), key=centres.__getitem__):
        members[centres[box][0]].append(box)
    area = sum(height + _GUTTER for height in graph.heights) * (graph.width + _COLUMN_GAP)
    room = math.sqrt(area / _ASPECT)
    highest, lowest = min(y for _, y in centres), max(y for _, y in centres)
    wanted = [(y - highest) * room / (lowest - highest or 1) for _, y in centres]

    corners, layers, left = [(0, 0)] * len(centres), [], 0
    for boxes in members.values():
        across = min(len(boxes), math.ceil(sum(graph.heights[box] + _GUTTER for box in boxes) / room))
        rows = [boxes[start : start + across] for start in range(0, len(boxes), across)]
        heights = [max(graph.heights[box] for box in row) for row in rows]
        layer = _Layer(
            [left + column * (graph.width + _COLUMN_GAP) for column in range(across)],
            _stacked([wanted[row[len(row) // 2]] for row in rows], heights, room),
        )
        for row, (top, _) in zip(rows, layer.rows, strict=True):
            for box, x in zip(row, layer.columns, strict=False):
                corners[box] = (x, top)
        layers.append(layer)
        left = layer.columns[-1] + graph.width + _LAYER_GAP

    # Links from one source share a lane, so that they read as one line that branches.
    routes = [_route(layers, corners[one], corners[other], one % 5 * 3 - 6) for one, other in graph.links]
    numbers = {x: number for number, x in enumerate(members)}
    return Layout(corners, routes, [numbers[x] for x, _ in centres], rough)


def _stacked(wanted: list[float], heights: list[int], room: float) -> list[tuple[int, int]]:
    """Each row as near to where it wants to be as the others and the room allow."""
    below = sum(heights) + _GUTTER * len(heights)
    rows, free = [], min(0.0, (room - below) / 2)
    for centre, height in zip(wanted, heights, strict=True):
        top = round(max(free, min(centre - height / 2, room - below)))
        rows.append((top, top + height))
        free, below = top + height + _GUTTER, below - height - _GUTTER
    return rows


def _route(
    layers: list[_Layer], one: tuple[int, int], other: tuple[int, int], lane: int
) -> list[tuple[int, int]]:
    (left, start), (right, end) = sorted((one, other))
    route = []
    for layer in layers:
        if crossed := [x for x in layer.columns if left < x < right]:
            level = layer.passage(end if right in layer.columns else start, lane)
            route += [(x, level) for x in crossed]
    return route
