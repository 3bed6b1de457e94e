"""Reads KEY=VALUE pairs, makes the call and prints the reply."""

import contextlib
import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click
import msgspec
from rich.console import Console

from datasphere_api.errors import CallError
from datasphere_api.tools import TOOLS
from mcp_frontend.call_metadata import CallMetadata
from mcp_frontend.calls import Calls
from mcp_frontend.environment import FrontendSettings
from mcp_frontend.link import BackendLink
from mcp_frontend.picture.answer import Call, NotDrawn
from mcp_frontend.private_backend import PrivateBackend
from mcp_frontend.shell.printing import inert, print_reply


async def call_from_shell(
    settings: FrontendSettings,
    private: PrivateBackend | None,
    tool: str,
    pairs: Sequence[str],
    as_json: bool,
    verbose: bool,
    html: Path | None,
    project: str,
) -> bool:
    """Whether the call succeeded."""
    link = BackendLink(settings, private)
    calls, call_metadata, saved = Calls(link, keep_log=verbose), CallMetadata(project=project), None
    try:
        known = TOOLS
        if tool.startswith("run_"):
            with contextlib.suppress(CallError):  # The call itself will say what is wrong.
                known = await calls.published(call_metadata)
        arguments = _arguments(known.get(tool, {}).get("inputSchema", {}).get("properties", {}), pairs)
        with Console(stderr=True, markup=False).status("") as status:

            async def show(done: float, total: float, message: str) -> None:
                status.update(f"{inert(message)} {done / total:.0%}")

            reply = await calls.call(tool, arguments, call_metadata, show)
            if html and reply["success"]:
                status.update("Drawing")
                saved = await _save_picture(
                    html, tool, arguments, partial(calls.call, call_metadata=call_metadata)
                )
    finally:
        await link.close()
    encoded = msgspec.json.encode(reply)
    if as_json:
        click.echo(encoded)
    else:
        print_reply(reply, tool)
    if saved:
        click.echo(saved, err=True)
    return bool(reply["success"])


async def _save_picture(path: Path, tool: str, arguments: dict[str, Any], call: Call) -> str:
    from mcp_frontend.picture.saving import saved_page

    try:
        page, summary = await saved_page(tool, arguments, call)
        path.write_text(page, "utf-8")
    except NotDrawn as error:
        raise click.ClickException(inert(str(error))) from None
    except OSError as error:
        raise click.FileError(str(path), error.strerror) from None
    return f"Saved {path}. {summary}"


def _arguments(schemas: dict[str, Any], pairs: Sequence[str]) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals or key in arguments:
            raise click.UsageError(f"Give each argument once, as KEY=VALUE: {pair}")
        arguments[key] = _value(schemas.get(key, {}), text)
    return arguments


def _value(schema: dict[str, Any], text: str) -> Any:
    """By the argument's type, so that the name 0123 stays text. What does not parse is left for the call to refuse."""
    kind = schema.get("type", "string")
    if kind == "string":
        return next((word for word in schema.get("enum", ()) if word.lower() == text.lower()), text)
    if kind == "array" and text.startswith("{"):
        text = f"[{text}]"
    if kind == "array" and not text.startswith("["):
        return [_value(schema["items"], part.strip()) for part in text.split(",")]
    with contextlib.suppress(ValueError):
        return json.loads(text.lower() if kind == "boolean" else text)
    return text
