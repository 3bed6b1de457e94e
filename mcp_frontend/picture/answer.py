"""Gathers the pages of a graph, up to what a picture can hold."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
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
    """A node may also have `about`, `exposed`, `rows` and `notes`, and `is_object` is false for a whole space."""

    root: str = ""
    """Empty where no node is the one asked about."""
    column: str = ""
    title: str = ""
    kind: str = ""
    """What the picture shows, such as "Upstream lineage"."""
    opens_panel: bool = False
    """Whether the root's notes are the answer, and are shown at once."""
    total_edges: int = 0
    total_nodes: int = 0
    as_of: str | None = None
    nodes: dict[str, Json] = field(default_factory=dict)
    edges: list[Json] = field(default_factory=list)
    gaps: list[Json] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def has_room(self, nodes: int, edges: int) -> bool:
        return len(self.nodes) + nodes <= MAX_NODES and len(self.edges) + edges <= MAX_EDGES


async def pages(
    answer: LineageAnswer, tool: str, arguments: Mapping[str, Any], call: Call
) -> AsyncIterator[Json]:
    """From the first page on, whichever page was asked for. Their gaps and warnings go into `answer`.

    Raises:
        NotDrawn
    """
    question = {name: value for name, value in arguments.items() if name not in _NOT_REPEATED}
    offset, total = 0, None
    while offset is not None:
        reply = await call(tool, question | {"limit": _PAGE, "offset": offset})
        if not reply["success"]:
            failure = f"{reply['error']['code']}: {reply['error']['message']}"
            if not offset:
                raise NotDrawn(failure)
            answer.warnings.append(f"A later page could not be read. {failure}")
            return
        page = reply["data"]
        if total not in (None, page["total"]):
            answer.warnings.append("The lineage changed while its pages were read, so links may be missing.")
        answer.as_of = answer.as_of or page["as_of"]
        answer.gaps += [gap for gap in page["gaps"] if gap not in answer.gaps]
        answer.warnings = list(dict.fromkeys([*answer.warnings, *reply["warnings"]]))
        offset, total = page["next_offset"], page["total"]
        yield page


async def gather(answer: LineageAnswer, tool: str, arguments: Mapping[str, Any], call: Call) -> None:
    """Add the edges of a tool that gives edges. Raises: NotDrawn"""
    async for page in pages(answer, tool, arguments, call):
        listed = {node["id"]: node for node in page.get("nodes", ())}
        if totals := page.get("totals"):
            answer.total_edges, answer.total_nodes = totals["edges"], totals["nodes"]
        else:
            answer.total_edges, answer.root = page["total"], page.get("root") or next(iter(listed))
            answer.nodes.setdefault(answer.root, listed.get(answer.root) or node_named(answer.root, 0))
        for edge in page.get("edges", ()):
            new = [end for end in (edge["dependent"], edge["referenced"]) if end not in answer.nodes]
            if not answer.has_room(len(new), 1):
                return
            answer.nodes |= {end: listed.get(end) or node_named(end, edge["depth"]) for end in new}
            answer.edges.append(edge)
        for id, node in listed.items():
            if id not in answer.nodes and answer.has_room(1, 0):
                answer.nodes[id] = node


def node_named(id: str, depth: int) -> Json:
    """For an answer that names its objects by id alone."""
    if id.startswith("external/"):
        return {"id": id, "space": None, "technical_name": id.split("/", 3)[-1], "depth": depth}
    space, _, name = id.partition(":")
    return {"id": id, "space": space, "technical_name": name or id, "depth": depth}
