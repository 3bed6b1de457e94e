"""Places boxes from left to right, within a time limit.

Graphviz holds the interpreter lock and cannot be interrupted, so it runs in a process of its own.
"""

import asyncio
import contextlib
import sys
from collections import defaultdict

import msgspec

_SECONDS = {"careful": 4.0, "quick": 3.0}
_COLUMN_GAP, _ROW_GAP = 120, 16
_AT_ONCE = asyncio.Semaphore(2)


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
    rough: bool = False


async def lay_out(graph: Graph) -> Layout:
    for effort, seconds in _SECONDS.items():
        with contextlib.suppress(TimeoutError, OSError, msgspec.DecodeError):
            async with asyncio.timeout(seconds), _AT_ONCE:
                return await _dot(graph, effort)
    return _by_depth(graph)


async def _dot(graph: Graph, effort: str) -> Layout:
    # -P keeps the working directory, which may be a stranger's repository, off the import path.
    command = [sys.executable, "-P", "-m", "mcp_frontend.picture.dot", effort]
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *command, stdin=pipe, stdout=pipe, stderr=asyncio.subprocess.DEVNULL
    )
    try:
        out, _ = await process.communicate(msgspec.json.encode(graph))
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.communicate()
    return msgspec.json.decode(out, type=Layout)


def _by_depth(graph: Graph) -> Layout:
    """The last resort: a column for each distance from the root, with its sources on the left."""
    sides = {0: 0}
    for source, user in graph.links:  # Nearest first, so one end has its side already.
        if user in sides:
            sides.setdefault(source, sides[user] or -1)
        sides.setdefault(user, sides.get(source) or 1)
    filled: dict[int, int] = defaultdict(int)
    places = []
    for box, (depth, height) in enumerate(zip(graph.depths, graph.heights, strict=True)):
        column = depth * sides.get(box, 1)
        places.append((column, filled[column]))
        filled[column] += height + _ROW_GAP
    corners = [(column * (graph.width + _COLUMN_GAP), y - filled[column] // 2) for column, y in places]
    return Layout(corners, [[] for _ in graph.links], rough=True)
