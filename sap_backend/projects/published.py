"""Which run_ and ask_ tools a caller has, and what they are called."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from datasphere_api.tools import ASK_SCHEMA
from sap_backend.plumbing.state_folder import fingerprint
from sap_backend.plumbing.words import fold
from sap_backend.projects.access import ProjectAccess
from sap_backend.projects.catalog import own_name
from sap_backend.projects.project_files import AgentFile, Input, ToolFile

# Model providers allow 64 characters, and hosts put the server's name in front: mcp__datasphere__.
_MAX_NAME_LENGTH = 40
_MAX_DESCRIPTION_LENGTH = 1024  # Azure OpenAI refuses a request with a longer one.


@dataclass(frozen=True, slots=True)
class PublishedTool:
    access: ProjectAccess
    path: str
    file: ToolFile | AgentFile

    @property
    def description(self) -> str:
        project = self.access.project
        ending = f" (Project: {(project.file.name or project.id)[:200]})"
        about = self.file.description or own_name(self.path, self.file)
        return about[: _MAX_DESCRIPTION_LENGTH - len(ending)] + ending

    @property
    def input_schema(self) -> dict[str, Any]:
        if isinstance(self.file, AgentFile):
            return ASK_SCHEMA
        properties = {name: _schema_of(declared) for name, declared in self.file.inputs.items()}
        required = [
            name
            for name, declared in self.file.inputs.items()
            if declared.required and declared.default is None
        ]
        whole = {"type": "object", "properties": properties, "additionalProperties": False}
        return whole | ({"required": required} if required else {})


def _schema_of(declared: Input) -> dict[str, Any]:
    """Gemini refuses all tools if one has a date format, or an enum of anything but texts that are not empty."""
    schema: dict[str, Any] = {"type": declared.type}
    about = [declared.description]
    if declared.type == "date":
        schema["type"] = "string"
        about.append("A date, as YYYY-MM-DD.")
    choices = [declared.typed(text) for text in declared.choices]
    if choices and schema["type"] == "string" and all(choices):
        schema["enum"] = choices
    elif choices:
        about.append(f"One of {json.dumps(choices, ensure_ascii=False)}.")
    if declared.default is not None:
        schema["default"] = declared.typed(declared.default)
    if description := " ".join(about).strip():
        schema["description"] = description
    return schema


def slug(text: str) -> str:
    """A name with letters that MCP does not allow gets a fingerprint, so that it stays distinct."""
    folded = fold(text)
    plain = re.sub(r"[^a-z0-9]+", "_", folded).strip("_")
    return plain if plain and folded.isascii() else f"{plain}_{fingerprint(text)[:6]}".strip("_")


def published(projects: Sequence[ProjectAccess], with_agents: bool) -> dict[str, PublishedTool]:
    """By tool name. Drafts, and what the caller may not use, are not there and change no name."""
    found = [
        PublishedTool(access, path, file)
        for access in projects
        for path, file in access.project.tools.items()
        if _may_run(access, file)
    ]
    if with_agents:
        found += [
            PublishedTool(access, path, file)
            for access in projects
            for path, file in access.project.agents.items()
            if file.published and access.holds(file.access_tags)
        ]

    def name_of(tool: PublishedTool, *before: str) -> str:
        return "_".join(
            [
                "ask" if isinstance(tool.file, AgentFile) else "run",
                *before,
                slug(own_name(tool.path, tool.file)),
            ]
        )

    short = Counter(map(name_of, found))
    names = [
        name_of(tool, slug(tool.access.project.id)) if short[name_of(tool)] > 1 else name_of(tool)
        for tool in found
    ]
    taken = Counter(names)
    for number, (name, tool) in enumerate(zip(names, found, strict=True)):
        if taken[name] > 1 or len(name) > _MAX_NAME_LENGTH:
            names[number] = (
                f"{name[: _MAX_NAME_LENGTH - 7]}_{fingerprint(tool.access.project.id, tool.path)[:6]}"
            )
    return dict(sorted(zip(names, found, strict=True), key=lambda pair: pair[0]))


def _may_run(access: ProjectAccess, tool: ToolFile) -> bool:
    if not tool.published or not access.holds(tool.access_tags):
        return False
    tables = {table.name: table for table in access.tables()}
    for step in tool.all_steps:
        if step.query and step.query.table not in tables:
            return False
        if step.query:
            used = map(fold, (*step.query.named_columns(), *tool.columns_taken_from(step)))
            if not set(used).isdisjoint(map(fold, access.hidden_columns(tables[step.query.table]))):
                return False
    return True
