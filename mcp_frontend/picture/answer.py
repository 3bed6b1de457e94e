"""Gathers the pages of a graph tool's answer, up to what a picture can hold."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]
Call = Callable[[str, Mapping[str, Any]], Awaitable[Json]]
"""Calls a tool with the caller's own credential."""

MAX_NODES = 500
MAX_EDGES = 1500
_PAGE = 1000
_NOT_REPEATED = ("limit", "offset", "mermaid", "refresh")


class NotDrawn(Exception):
    """The question itself failed."""


@dataclass
class LineageAnswer:
    root: str
    total_edges: int
    as_of: str | None
    nodes: dict[str, Json] = field(default_factory=dict)
    edges: list[Json] = field(default_factory=list)
    gaps: list[Json] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


async def gather(tool: str, arguments: Mapping[str, Any], call: Call) -> LineageAnswer:
    """From the first page on, whichever page was asked for. Raises: NotDrawn"""
    question = {name: value for name, value in arguments.items() if name not in _NOT_REPEATED}
    reply = await call(tool, question | {"limit": _PAGE})
    if not reply["success"]:
        raise NotDrawn(_failure(reply))
    first = reply["data"]
    answer = LineageAnswer(first.get("root") or first["nodes"][0]["id"], first["total"], first["as_of"])
    while _add(answer, reply) and (offset := reply["data"]["next_offset"]) is not None:
        reply = await call(tool, question | {"limit": _PAGE, "offset": offset})
        if not reply["success"]:
            answer.warnings.append(f"A later page could not be read. {_failure(reply)}")
            break
        if reply["data"]["total"] != answer.total_edges:
            answer.total_edges = reply["data"]["total"]
            answer.warnings.append("The lineage changed while its pages were read, so links may be missing.")
    answer.warnings = list(dict.fromkeys(answer.warnings))
    return answer


def _add(answer: LineageAnswer, reply: Json) -> bool:
    """Whether there is room for more."""
    page = reply["data"]
    answer.gaps += [gap for gap in page["gaps"] if gap not in answer.gaps]
    answer.warnings += reply["warnings"]
    listed = {node["id"]: node for node in page.get("nodes", ())}
    answer.nodes.setdefault(answer.root, listed.get(answer.root) or _node(answer.root, 0))
    for edge in page["edges"]:
        new = [end for end in (edge["dependent"], edge["referenced"]) if end not in answer.nodes]
        if len(answer.edges) == MAX_EDGES or len(answer.nodes) + len(new) > MAX_NODES:
            return False
        answer.nodes |= {end: listed.get(end) or _node(end, edge["depth"]) for end in new}
        answer.edges.append(edge)
    return True


def _node(id: str, depth: int) -> Json:
    """A column trace names its objects by id alone."""
    if id.startswith("external/"):
        return {"id": id, "space": None, "technical_name": id.split("/", 3)[-1], "depth": depth}
    space, _, name = id.partition(":")
    return {"id": id, "space": space, "technical_name": name or id, "depth": depth}


def _failure(reply: Json) -> str:
    return f"{reply['error']['code']}: {reply['error']['message']}"
