"""What `call` and `call TOOL --help` say, from the tools' own schemas."""

import difflib
from collections.abc import Mapping
from typing import Any

import click

from datasphere_api.tools import TOOLS

_WIDTH = 100


def print_tools() -> None:
    offered = [name for name, tool in TOOLS.items() if tool.get("onOffer")]
    for name, tool in TOOLS.items():
        if name in offered:
            continue
        click.echo(f"{click.style(name, bold=True)} {_usage(tool['inputSchema'])}")
        click.echo(click.wrap_text(tool["description"], _WIDTH, "    ", "    "))
    click.echo(f"The backend's settings can turn on {', '.join(offered)}.")
    click.echo(
        "A project's run_ and ask_ tools can be called too. `call TOOL --help` explains the arguments."
    )


def tool_help(name: str, context: click.Context) -> str:
    """Raises: UsageError"""
    if name.startswith(("run_", "ask_")):
        return f"{context.get_help()}\n\nA project publishes {name}. `call list_projects` shows the projects."
    if name not in TOOLS:
        close = difflib.get_close_matches(name, TOOLS)
        hint = f"Did you mean {' or '.join(close)}?" if close else "`call` alone lists them."
        raise click.UsageError(f"There is no such tool. {hint}")
    schema = TOOLS[name]["inputSchema"]
    page = click.HelpFormatter(width=_WIDTH)
    page.write_usage(f"{context.command_path} {name}", _usage(schema))
    page.write_paragraph()
    with page.indentation():
        page.write_text(TOOLS[name]["description"])
    if schema["properties"]:
        with page.section("Arguments"):
            page.write_dl([(f"{key}=", _meaning(field)) for key, field in schema["properties"].items()])
    context.command.format_options(context, page)
    return page.getvalue().rstrip()


def _usage(schema: Mapping[str, Any]) -> str:
    return " ".join(
        f"{key}=" if key in schema.get("required", ()) else f"[{key}=]" for key in schema["properties"]
    )


def _meaning(field: Mapping[str, Any]) -> str:
    said = [field.get("description", "")]
    if choices := field.get("enum"):
        said.append(f"One of {', '.join(choices)}.")
    elif choices := field.get("items", {}).get("enum"):
        said.append(f"Any of {', '.join(choices)}, with commas between them.")
    elif field["type"] == "boolean":
        said.append("true or false.")
    words = {"minimum": "At least", "maximum": "At most", "default": "Default"}
    said += [f"{word} {field[limit]}." for limit, word in words.items() if limit in field]
    return " ".join(said).strip()
