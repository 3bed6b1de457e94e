"""The tools, as `make generate` derives them from the contract. Listing them needs no backend."""

import json
from importlib.resources import files
from typing import Any

TOOLS: dict[str, dict[str, Any]] = {
    tool["name"]: tool for tool in json.loads(files("mcp_frontend").joinpath("tools.json").read_bytes())
}
