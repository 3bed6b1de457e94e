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
    "environment": "DEV, QAS, PRD or FILES",
    "target_environment": "Where it would be transported to",
    "space": "The space's id",
    "technical_name": "The object's name",
    "column": "One column",
    "query": "Words to look for in the names and labels of columns",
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
    "space_tour": _Prompt(
        "Space tour",
        "What is in a space, or in the whole tenant?",
        ("environment",),
        ("space",),
        "Introduce this space, or the tenant if none is given, to an architect who is new to it. Call "
        "describe_space. Say what the top models are for and which sources they rest on, how the layers are "
        "named, what is shared with other spaces, and which objects many others depend on.",
    ),
    "explain_figure": _Prompt(
        "Explain a figure",
        "How is a measure or column calculated?",
        ("environment", "space", "technical_name", "column"),
        ("since",),
        "Explain this figure to a controller. Call explain_column. Give its meaning in one sentence, then the "
        "formulas, the aggregation and any currency conversion, the filters and variables that can move it, and "
        "the source fields. If since is given, call list_changes too, and say which changes could have moved it.",
    ),
    "impact_review": _Prompt(
        "Impact review",
        "What would a change to an object or column affect?",
        ("environment", "space", "technical_name"),
        ("column",),
        "Review the impact of changing this object, or its column if one is given. Call get_impact with the "
        "target NAME or NAME.COLUMN, following next_offset while the items are exposed. Lead with the exposed "
        "objects and their figures, and give the rest as counts by space. Say which uses are values and which "
        "are filters, joins or access controls.",
    ),
    "personal_data": _Prompt(
        "Personal data",
        "Where does personal data go, and who can read it?",
        ("environment",),
        ("space", "query"),
        "Find where personal data goes. Call find_columns with the query given, or else with words for e-mail, "
        "phone, street, birth date, salary and bank account in English and German, and SAP's field names for "
        "them, such as SMTP, TELF, STRAS, GBDAT and IBAN. Lead with what reaches unprotected objects or leaves "
        "the tenant. Say which words you searched for, since a column with another name is not found.",
    ),
    "morning_check": _Prompt(
        "Morning check",
        "What failed, hangs or is late, and what is stale now?",
        ("environment",),
        ("space", "since"),
        "Check the loads of this space, or of all spaces. Call check_health. For each root cause, give SAP's "
        "message and what is stale. End with what to run again, in order. If a space and since are given, call "
        "explain_failures too, and mention mended failures in one line.",
    ),
    "transport_review": _Prompt(
        "Transport review",
        "What must be transported, and what would that break?",
        ("environment", "target_environment", "space"),
        ("technical_name",),
        "Review a transport of this space, or of the object if one is given. Call plan_transport, following "
        "next_offset. Lead with what would break and the prerequisites, then the import order. For changes to "
        "formulas, filters and access controls, call compare_environments. End with go or no-go.",
    ),
    "clean_up": _Prompt(
        "Clean-up",
        "What can be deleted, merged or persisted?",
        ("environment",),
        ("space",),
        "Propose a clean-up of this space, or of all spaces. Call audit_space, and ask for unused and duplicate "
        "objects and for candidates to persist. Say what can go and in which order, and remind the user that "
        "use from outside the tenant cannot be seen.",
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
        arguments = in_space | {"query": typed}
        tool, section, field = "search_objects", "items", "technical_name"
    else:
        arguments = in_space | {"object_type": "views"}
        tool, section, field = "list_objects", "items", "technical_name"
    data = (await call(tool, arguments))["data"] or {}
    return [entry[field] for entry in data.get(section, ())], data.get("next_offset") is not None
