"""Which run_ and ask_ tools a caller has, and what they are called."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from datasphere_api.tools import ASK_SCHEMA
from sap_backend.runtime.project_files import AgentFile, ToolFile
from sap_backend.runtime.projects import own_name
from sap_backend.runtime.visit import Visit
from sap_backend.state import fingerprint
from sap_backend.words import fold

_LONGEST_NAME = 64  # MCP allows 128, but several model providers only this.


@dataclass(frozen=True, slots=True)
class Published:
    visit: Visit
    path: str
    file: ToolFile | AgentFile

    @property
    def description(self) -> str:
        project = self.visit.project
        return f"{self.file.description or own_name(self.path, self.file)} (Project: {project.file.name or project.id})"

    @property
    def input_schema(self) -> dict[str, Any]:
        if isinstance(self.file, AgentFile):
            return ASK_SCHEMA
        properties: dict[str, dict[str, Any]] = {}
        for name, declared in self.file.inputs.items():
            schema = properties[name] = (
                {"type": "string", "format": "date"} if declared.type == "date" else {"type": declared.type}
            )
            schema |= {"description": declared.description} if declared.description else {}
            schema |= (
                {"enum": [declared.typed(text) for text in declared.choices]} if declared.choices else {}
            )
            schema |= {} if declared.default is None else {"default": declared.typed(declared.default)}
        required = [
            name
            for name, declared in self.file.inputs.items()
            if declared.required and declared.default is None
        ]
        whole = {"type": "object", "properties": properties, "additionalProperties": False}
        return whole | ({"required": required} if required else {})


def slug(text: str) -> str:
    """A name with letters that MCP does not allow gets a fingerprint, so that it stays distinct."""
    folded = fold(text)
    plain = re.sub(r"[^a-z0-9]+", "_", folded).strip("_")
    return plain if plain and folded.isascii() else f"{plain}_{fingerprint(text)[:6]}".strip("_")


def published(visits: Sequence[Visit], with_agents: bool) -> dict[str, Published]:
    """By tool name. Drafts, and what the caller may not use, are not there and change no name."""
    found = [
        Published(v, path, file)
        for v in visits
        for path, file in v.project.tools.items()
        if _may_run(v, file)
    ]
    if with_agents:
        found += [
            Published(v, path, file)
            for v in visits
            for path, file in v.project.agents.items()
            if file.published and v.holds(file.access_tags)
        ]

    def name_of(tool: Published, *before: str) -> str:
        return "_".join(
            [
                "ask" if isinstance(tool.file, AgentFile) else "run",
                *before,
                slug(own_name(tool.path, tool.file)),
            ]
        )

    short = Counter(map(name_of, found))
    names = [
        name_of(tool, slug(tool.visit.project.id)) if short[name_of(tool)] > 1 else name_of(tool)
        for tool in found
    ]
    taken = Counter(names)
    for number, (name, tool) in enumerate(zip(names, found, strict=True)):
        if taken[name] > 1 or len(name) > _LONGEST_NAME:
            names[number] = f"{name[: _LONGEST_NAME - 7]}_{fingerprint(tool.visit.project.id, tool.path)[:6]}"
    return dict(sorted(zip(names, found, strict=True), key=lambda pair: pair[0]))


def _may_run(visit: Visit, tool: ToolFile) -> bool:
    if not tool.published or not visit.holds(tool.access_tags):
        return False
    tables = {table.name: table for table in visit.tables()}
    for step in tool.all_steps:
        if step.query and step.query.table not in tables:
            return False
        if step.query:
            used = map(fold, (*step.query.named_columns(), *tool.columns_taken_from(step)))
            if not set(used).isdisjoint(map(fold, visit.hidden_columns(tables[step.query.table]))):
                return False
    return True
