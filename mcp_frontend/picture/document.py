"""Joins the page's parts into one HTML document that needs no network."""

import json
from importlib.resources import files
from typing import Any

_SCRIPTS = ("elements", "drawing", "camera", "groups", "details", "picture", "search", "host")


def document(scene: dict[str, Any] | None = None) -> str:
    """Without a scene, the page asks its MCP host for one."""
    folder = files("mcp_frontend.picture") / "page"
    script = "\n".join((folder / f"{name}.js").read_text("utf-8") for name in _SCRIPTS)
    # With no "<" in it, no label can end the script element.
    data = json.dumps(scene, separators=(",", ":")).replace("<", "\\u003c")
    return (
        (folder / "page.html")
        .read_text("utf-8")
        .replace("/*STYLE*/", (folder / "page.css").read_text("utf-8"))
        .replace("/*SCRIPT*/", f'"use strict";\n{script}')
        .replace("/*SCENE*/", data)  # Last, so that a label is never taken for a marker.
    )
