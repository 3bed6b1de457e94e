"""Reads KEY=VALUE pairs, makes the call and prints the reply."""

import contextlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import click
import msgspec
from rich.console import Console

from datasphere_api.tools import TOOLS
from mcp_frontend.call_metadata import CallMetadata
from mcp_frontend.calls import Calls
from mcp_frontend.environment import FrontendSettings
from mcp_frontend.link import BackendLink
from mcp_frontend.picture.answer import Call, NotDrawn
from mcp_frontend.private_backend import PrivateBackend
from mcp_frontend.shell.gate import GATE_EXIT_CODE, conditions_for, conditions_met
from mcp_frontend.shell.markdown import as_markdown
from mcp_frontend.shell.printing import inert, print_reply
from mcp_frontend.shell.whole_answer import whole_answer

_FILES_DEFAULTS = {"environment": "FILES", "space": "LOCAL"}


@dataclass(frozen=True, slots=True)
class CallOptions:
    files: Path | None
    as_json: bool
    markdown: bool
    html: Path | None
    fail_on: Sequence[str]
    project: str
    verbose: bool


async def call_from_shell(
    settings: FrontendSettings,
    private: PrivateBackend | None,
    tool: str,
    pairs: Sequence[str],
    options: CallOptions,
) -> int:
    """The exit code."""
    conditions = conditions_for(tool, options.fail_on)
    link = BackendLink(settings, private)
    calls = Calls(link, keep_log=options.verbose)
    call_metadata = CallMetadata(project=options.project)
    saved = None
    try:
        # A saved tool takes its inputs as text.
        schema = TOOLS.get(tool, {}).get("inputSchema", {})
        arguments = _arguments(schema.get("properties", {}), pairs)
        if options.files and tool in TOOLS:
            arguments = _with_files_defaults(arguments, schema.get("required", ()))
        with Console(stderr=True, markup=False).status("") as status:

            async def show(done: float, total: float, message: str) -> None:
                status.update(f"{inert(message)} {done / total:.0%}")

            call = partial(calls.call, call_metadata=call_metadata, on_progress=show)
            if conditions or (options.markdown and not {"limit", "offset"} & arguments.keys()):
                reply = await whole_answer(tool, arguments, call)
            else:
                reply = await call(tool, arguments)
            if options.html and reply["success"]:
                status.update("Drawing")
                saved = await _save_picture(
                    options.html, tool, arguments, partial(calls.call, call_metadata=call_metadata)
                )
    finally:
        await link.close()
    met = conditions_met(reply["data"], conditions) if reply["success"] else []
    verdict = f"The gate fails on {', '.join(met)}." if met else ""
    if options.as_json:
        click.echo(msgspec.json.encode(reply))
    elif options.markdown:
        click.echo(as_markdown(tool, arguments, reply, verdict))
    else:
        print_reply(reply, tool)
    for note in filter(None, (saved, verdict)):
        click.echo(note, err=True)
    if met:
        return GATE_EXIT_CODE
    return 0 if reply["success"] else 1


def _with_files_defaults(arguments: dict[str, Any], required: Sequence[str]) -> dict[str, Any]:
    if arguments.get("environment", "FILES") != "FILES":
        return arguments
    defaults = {name: value for name, value in _FILES_DEFAULTS.items() if name in required}
    if ":" in arguments.get("technical_name", ""):  # An id names its space.
        defaults.pop("space", None)
    return defaults | arguments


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
