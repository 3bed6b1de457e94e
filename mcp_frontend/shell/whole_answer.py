"""All pages of an answer as one reply, once the index has caught up."""

import asyncio
from collections.abc import Mapping
from typing import Any

import click
import msgspec

from datasphere_api.tools import TOOLS
from mcp_frontend.picture.answer import Call, Json

_PAGE = 200
_ATTEMPTS = 3
# The backend waits for the index in each call, most of a minute by default.
_MAX_WAITS = 120
_PASSING = ("indexing", "stale")
# Two entries of these lists may be alike. In all others, a repeated entry is the same thing again.
_LOGS = ("items", "messages")


async def whole_answer(tool: str, arguments: Mapping[str, Any], call: Call) -> Json:
    """A failure on any page is the reply. Raises: click.ClickException"""
    accepted = TOOLS.get(tool, {}).get("inputSchema", {}).get("properties", {})
    if not {"limit", "offset"} <= accepted.keys():
        return await call(tool, arguments)
    question = {name: value for name, value in arguments.items() if name != "offset"}
    question.setdefault("limit", min(accepted["limit"]["maximum"], _PAGE))
    for _ in range(_ATTEMPTS):
        if reply := await _all_pages(tool, question, call):
            return reply
    raise click.ClickException("The answer kept changing while its pages were read. Try again.")


async def _all_pages(tool: str, question: Json, call: Call) -> Json | None:
    whole = await call(tool, question)
    for _ in range(_MAX_WAITS):
        if not whole["success"] or not any(
            gap["reason"] in _PASSING for gap in whole["data"].get("gaps", ())
        ):
            break
        await asyncio.sleep(0.5)
        whole = await call(tool, question)
    while whole["success"] and (offset := whole["data"]["next_offset"]) is not None:
        later = {name: value for name, value in question.items() if name != "refresh"}
        page = await call(tool, later | {"offset": offset})
        if not page["success"]:
            return page
        if page["data"].get("total") != whole["data"].get("total"):
            return None
        whole["warnings"] = list(dict.fromkeys(whole["warnings"] + page["warnings"]))
        _add(whole["data"], page["data"])
    return whole


def _add(whole: Json, page: Json) -> None:
    for key, value in page.items():
        if isinstance(value, list):
            held = whole.setdefault(key, [])
            known = set() if key in _LOGS else set(map(msgspec.json.encode, held))
            held += [entry for entry in value if msgspec.json.encode(entry) not in known]
    whole["next_offset"] = page["next_offset"]
    if "complete" in whole:
        whole["complete"] = not whole["gaps"]
        whole["as_of"] = min(whole["as_of"], page["as_of"])
