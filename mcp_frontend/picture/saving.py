"""The picture as a file. It can ask nothing later, so it carries each object's columns."""

import asyncio
import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from mcp_frontend.picture.answer import Call, Json
from mcp_frontend.picture.document import document
from mcp_frontend.picture.scene import scene_of

_READERS = 4
_SECONDS = 30
_KEPT = ("business_name", "object_type", "columns", "total_columns")


async def saved_page(tool: str, arguments: Mapping[str, Any], call: Call) -> tuple[str, str]:
    """The HTML, and what it holds and leaves out. Raises: NotDrawn"""
    scene = await scene_of(tool, arguments, call)
    found = [
        node
        for node in scene["nodes"]
        if node["space"] and node.get("resolved", True) and node.get("is_object", True)
    ]

    async def describe(waiting: Iterator[Json]) -> None:
        for node in waiting:
            asked = {name: node[name] for name in ("space", "technical_name")}
            reply = await call(
                "describe_object", asked | {"environment": scene["environment"], "limit": 1000}
            )
            if reply["success"]:
                node["account"] = {name: reply["data"][name] for name in _KEPT}
            else:
                node["failure"] = reply["error"]["message"]

    shared = iter(found)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_SECONDS):
            await asyncio.gather(*(describe(shared) for _ in range(_READERS)))

    said = [f"Objects: {len(scene['nodes'])}. Links: {len(scene['edges'])}."]
    if (left_out := scene["total_edges"] - len(scene["edges"])) > 0:
        most = "{nodes} objects and {edges} links".format(**scene["limits"])
        said.append(f"Links left out, farthest first: {left_out}. A picture holds {most}.")
    if missing := sum("account" not in node for node in found):
        said.append(f"Objects whose columns could not be read: {missing}.")
    return document(scene), " ".join(said)
