"""Places boxes from left to right, within a time limit.

Graphviz holds the interpreter lock and cannot be interrupted, so it runs in a process of its own.
"""

import asyncio
import contextlib
import sys

import msgspec

from mcp_frontend.picture.folding import fold
from mcp_frontend.picture.geometry import Graph, Layout

_SECONDS = {"careful": 4.0, "quick": 3.0}
_AT_ONCE = asyncio.Semaphore(2)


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
    """The last resort: a layer for each distance from the root, with its sources on the left."""
    sides = {0: 0}
    for source, user in graph.links:  # Nearest first, so one end has its side already.
        if user in sides:
            sides.setdefault(source, sides[user] or -1)
        sides.setdefault(user, sides.get(source) or 1)
    centres = [(depth * sides.get(box, 1), box) for box, depth in enumerate(graph.depths)]
    return fold(graph, centres, rough=True)
