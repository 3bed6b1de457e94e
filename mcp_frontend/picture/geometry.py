"""What goes into a layout, and what comes out."""

import msgspec


class Graph(msgspec.Struct):
    """Numbers only, so no text from a tenant reaches Graphviz."""

    width: int
    heights: list[int]
    depths: list[int]
    links: list[tuple[int, int]]


class Layout(msgspec.Struct):
    corners: list[tuple[int, int]]
    """The top left of each box."""
    routes: list[list[tuple[int, int]]]
    """For each link, the left edge of each column that it crosses, and the height at which it does."""
    layers: list[int]
    """For each box, which step from the left it belongs to. A folded layer has several columns."""
    rough: bool = False
