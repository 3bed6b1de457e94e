"""The tools' names, descriptions and schemas, as `make generate` derives them. Reading them needs no gRPC."""

import json
from importlib.resources import files
from typing import Any

INSPECT, USE = "datasphere:inspect", "datasphere:use"

_DERIVED = json.loads(files("datasphere_api").joinpath("tools.json").read_bytes())

TOOLS: dict[str, dict[str, Any]] = {tool["name"]: tool for tool in _DERIVED["tools"]}
ASK_SCHEMA: dict[str, Any] = _DERIVED["askSchema"]
"""The arguments of every ask_ tool."""


def tools_for(scope: str) -> dict[str, dict[str, Any]]:
    """Those that are always listed."""
    return {name: tool for name, tool in TOOLS.items() if tool["scope"] == scope and not tool.get("onOffer")}


def is_served_under(name: str, scope: str) -> bool:
    return name in TOOLS and TOOLS[name]["scope"] in (scope, "*")
