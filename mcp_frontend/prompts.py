"""Ready-made questions for the modelling tools, and completion of their arguments."""

import asyncio
import contextlib
import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from mcp import MCPError, types

from datasphere_api.tools import TOOLS

CallTool = Callable[[str, dict[str, Any]], Awaitable[dict[str, Any]]]

_ENVIRONMENTS: list[str] = TOOLS["list_spaces"]["inputSchema"]["properties"]["environment"]["enum"]
_MAX_COMPLETIONS = 100  # MCP's limit.
_COMPLETION_SECONDS = 3

_ARGUMENTS = {
    "environment": "DEV, QAS or PRD",
    "target_environment": "Where it would be transported to",
    "space": "The space's id",
    "technical_name": "The object's name",
    "column": "One column",
    "since": "An ISO time, or a span such as 12h",
}


@dataclass(frozen=True, slots=True)
class _Prompt:
    title: str
    description: str
    required: tuple[str, ...]
    optional: tuple[str, ...]
    steps: str


_PROMPTS = {
    "impact_review": _Prompt(
        "Impact review",
        "What would a change to an object or column affect?",
        ("environment", "space", "technical_name"),
        ("column",),
        "Review the impact of changing this object, or its column if one is given. Call describe_object, then "
        "get_dependencies and trace_column with direction DOWNSTREAM and max_depth 10, following next_offset. "
        "List what is affected by space, analytic models and exposed views first. Say which uses are values and "
        "which are filters, joins or access controls.",
    ),
    "morning_check": _Prompt(
        "Morning check",
        "What failed overnight, and what is stale now?",
        ("environment", "space"),
        ("since",),
        "Check this space's recent loads. Call explain_failures. For each failure that is not mended, give the "
        "failed step and SAP's message, and call get_freshness on the analytic models among its stale objects. "
        "End with what to run again, in order. Mention mended failures in one line.",
    ),
    "transport_review": _Prompt(
        "Transport review",
        "What would a transport change and break?",
        ("environment", "target_environment", "space"),
        ("technical_name",),
        "Review a transport of this space, or of the object if one is given. Call compare_environments, following "
        "next_offset, and audit_space in the source environment. Lead with what would break and what must be "
        "transported first, then changes to formulas, filters and access controls. End with go or no-go.",
    ),
}


def listed_prompts() -> list[types.Prompt]:
    return [
        types.Prompt(
            name=name,
            title=prompt.title,
            description=prompt.description,
            arguments=[
                types.PromptArgument(name=key, description=_ARGUMENTS[key], required=key in prompt.required)
                for key in (*prompt.required, *prompt.optional)
            ],
        )
        for name, prompt in _PROMPTS.items()
    ]


def filled_prompt(name: str, arguments: Mapping[str, str]) -> types.GetPromptResult:
    """Raises: MCPError"""
    prompt = _PROMPTS.get(name)
    if not prompt:
        raise MCPError(
            types.INVALID_PARAMS, f"There is no such prompt. The prompts are: {', '.join(_PROMPTS)}."
        )
    given = {key: value.strip() for key, value in arguments.items() if value.strip()}
    if not set(prompt.required) <= given.keys() <= {*prompt.required, *prompt.optional}:
        raise MCPError(
            types.INVALID_PARAMS,
            f"Give {', '.join(prompt.required)}, and optionally {', '.join(prompt.optional)}.",
        )
    # As JSON, so that a value cannot pass for part of the instructions.
    text = (
        f"{prompt.steps} If any reply has gaps, say what could not be seen.\n\n"
        f"Use these arguments: {json.dumps(given, ensure_ascii=False)}"
    )
    message = types.PromptMessage(role="user", content=types.TextContent(type="text", text=text))
    return types.GetPromptResult(description=prompt.description, messages=[message])


async def completion(
    argument: str, typed: str, others: Mapping[str, str], call: CallTool
) -> types.Completion:
    """Names that hold what was typed, those that start with it first. Nothing, if finding them takes long."""
    names: list[str] = []
    more = False
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_COMPLETION_SECONDS):
            names, more = await _candidates(argument, typed, others, call)
    wanted = typed.lower()
    fitting = sorted(
        (n for n in names if wanted in n.lower()), key=lambda name: not name.lower().startswith(wanted)
    )
    return types.Completion(
        values=fitting[:_MAX_COMPLETIONS], has_more=more or len(fitting) > _MAX_COMPLETIONS
    )


async def _candidates(
    argument: str, typed: str, others: Mapping[str, str], call: CallTool
) -> tuple[list[str], bool]:
    if argument.endswith("environment"):
        return _ENVIRONMENTS, False
    where = {"environment": others.get("environment"), "limit": 200}
    in_space = where | {"space": others.get("space")}
    if argument == "space":
        tool, arguments, section, field = "list_spaces", where, "items", "id"
    elif argument == "column":
        arguments = in_space | {"technical_name": others.get("technical_name"), "limit": 1000}
        tool, section, field = "describe_object", "columns", "name"
    elif argument != "technical_name" or not others.get("space"):
        return [], False
    elif any(character.isalnum() for character in typed):
        tool, arguments, section, field = (
            "search_objects",
            in_space | {"query": typed},
            "items",
            "technical_name",
        )
    else:
        tool, arguments, section, field = (
            "list_objects",
            in_space | {"object_type": "views"},
            "items",
            "technical_name",
        )
    data = (await call(tool, arguments))["data"] or {}
    return [entry[field] for entry in data.get(section, ())], data.get("next_offset") is not None
