"""The tools that the backend's settings turn on, which only the backend knows of."""

import asyncio
import contextlib
from typing import Any

from mcp import types
from mcp.server import ServerRequestContext

from datasphere_api.errors import CallError
from datasphere_api.tools import TOOLS, is_served_under
from mcp_frontend.server import READ_ONLY, Frontend, as_tool, call_metadata_of

# These change the backend's store, though nothing in a tenant, so a host should ask before it calls them.
_CHANGES_A_LINK = types.ToolAnnotations(read_only_hint=False, destructive_hint=False, open_world_hint=False)


async def offered_tools(
    frontend: Frontend, context: ServerRequestContext[Any], scope: str
) -> list[types.Tool]:
    return [
        as_tool(name, TOOLS[name], READ_ONLY if TOOLS[name]["scope"] == scope else _CHANGES_A_LINK)
        for name in await _names(frontend, context)
        if is_served_under(name, scope)
    ]


async def _names(frontend: Frontend, context: ServerRequestContext[Any]) -> list[str]:
    if frontend.private and context.request is None:
        return await asyncio.to_thread(frontend.private.offered_tools)
    # If the backend fails, the other tools are still listed, and calling one says what is wrong.
    with contextlib.suppress(CallError):
        return await frontend.calls.offered(call_metadata_of(context))
    return []
