"""Replies as a person reads them. Text from a tenant never acts on the terminal.

A tool whose answer needs a layout of its own has a module of its name in `printers/`.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

import msgspec
from rich.console import Console
from rich.table import Table
from rich.text import Text
from rich.tree import Tree

from mcp_frontend.shell import printers

Row = Mapping[str, Any]

_GRAPH_TOOLS = ("get_dependencies", "trace_column")
_SHOWN_APART = ("total", "next_offset", "as_of", "complete", "gaps")
# Entries that hold tables or long lists of their own print one below the other.
_NESTED = {"tables", "columns", "rows", "details", "stale"}


def inert(text: str) -> str:
    return "".join(map(_printable, text))


def _printable(character: str) -> str:
    if character.isprintable() or character == "\u3000":
        return character
    return " " if character.isspace() else ascii(character)[1:-1]


def print_reply(reply: Row, tool: str = "") -> None:
    plain: dict[str, Any] = {"markup": False, "highlight": False, "emoji": False}
    out = Console(width=None if sys.stdout.isatty() else 400, **plain)
    notes = Console(stderr=True, soft_wrap=True, **plain)
    if reply["success"]:
        _print_data(out, reply["data"], tool)
    else:
        notes.print(inert(f"{reply['error']['code']}: {reply['error']['message']}"), style="red")
    for warning in reply["warnings"]:
        notes.print(inert(warning), style="yellow")


def _print_data(out: Console, data: Row, tool: str) -> None:
    if "mermaid" in data:
        out.print(data["mermaid"], soft_wrap=True)
    elif tool in {module.name for module in iter_modules(printers.__path__)}:
        import_module(f"{printers.__name__}.{tool}").print_answer(out, data)
    elif "nodes" in data:
        _print_trees(out, [data["nodes"][0]["id"]], *_object_arrows(data))
    elif "edges" in data:
        _print_trees(out, *_column_arrows(data))
    else:
        print_fields(out, {key: value for key, value in data.items() if key not in _SHOWN_APART})
    if data.get("next_offset") is not None and tool in _GRAPH_TOOLS:
        for totals in filter(None, map(data.get, ("by_type", "by_space"))):
            out.print(inert("In all: " + ", ".join(f"{name} {count}" for name, count in totals.items())))
    if data.get("next_offset") is not None:
        total = f" ({data['total']} in all)" if "total" in data else ""
        out.print(f"There is more{total}: offset={data['next_offset']}")
    for gap in data.get("gaps", ()):
        out.print(
            inert(f"Not seen ({gap['reason']}): {gap['subject']}. {gap.get('detail', '')}"), style="yellow"
        )


def print_fields(out: Console, data: Row) -> None:
    for key, value in data.items():
        if key == "rows":
            rows = msgspec.json.decode(value)
            out.print(table_of(rows, "") if rows else "No rows.")
        elif isinstance(value, msgspec.Raw):
            lines = msgspec.json.format(bytes(value).decode(), indent=2).split("\n")
            out.print("\n".join(map(inert, lines)), soft_wrap=True)
        elif isinstance(value, list) and any(isinstance(row, dict) and _NESTED & row.keys() for row in value):
            for row in value:
                print_fields(out, row)
                out.print()
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            out.print(table_of(value, "" if key == "items" else key))
        elif key == "items":
            out.print("Nothing found.")
        elif key == "answer":
            out.print("\n".join(map(inert, value.splitlines())), soft_wrap=True)
        elif value not in (None, "", []):
            out.print(f"{key}: {cell_text(value)}", soft_wrap=True)


def table_of(rows: Sequence[Row], title: str) -> Table:
    names = list(
        dict.fromkeys(name for row in rows for name, value in row.items() if value not in (None, "", []))
    )
    table = Table(title=title, title_justify="left", box=None, pad_edge=False)
    for name in names:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*(Text(cell_text(row.get(name))) for name in names))
    return table


def cell_text(value: Any) -> str:
    if isinstance(value, list):
        return ("\n" if value and isinstance(value[0], dict) else ", ").join(map(cell_text, value))
    if isinstance(value, dict) and value and all(type(part) is int for part in value.values()):
        return ", ".join(f"{inert(name)} {count}" for name, count in value.items())
    if isinstance(value, dict):
        return "  ".join(cell_text(part) for part in value.values() if part not in (None, "", []))
    return "" if value is None else inert(str(value))


Arrow = tuple[str, str, str]
"""Dependent, referenced, and a note."""


def _object_arrows(data: Row) -> tuple[list[Arrow], Callable[[str], str]]:
    types = {n["id"]: n["object_type"] or ("unresolved" if n["space"] else "external") for n in data["nodes"]}
    arrows = [
        (e["dependent"], e["referenced"], "" if e["kind"] == "source" else e["kind"]) for e in data["edges"]
    ]
    return arrows, lambda node: f"{node} [{types[node]}]"


def _use_of(edge: Row) -> str:
    if "side" in edge:
        return f"{edge['kind']} ({edge['join_type']} join, {edge['side']} side)"
    return " ".join(filter(None, (edge.get("join_type"), edge["kind"])))


def _column_arrows(data: Row) -> tuple[list[str], list[Arrow], Callable[[str], str]]:
    arrows = []
    roots = {f"{data['root']}.{data['column']}": None} if "column" in data else {}
    for edge in data["edges"]:
        shaped = f" (for {', '.join(edge['bears_on'])})" if "bears_on" in edge else " (all rows)"
        dependent = edge["dependent"] + (
            f".{edge['dependent_column']}" if edge["dependent_column"] else shaped
        )
        referenced = f"{edge['referenced']}.{edge['referenced_column']}"
        formula = edge["expression"] if edge["expression"] != edge["referenced_column"] else ""
        parts = [
            "" if edge["kind"] == "value" else _use_of(edge),
            formula,
            edge.get("flow") and f"via {edge['flow']}",
        ]
        arrows.append((dependent, referenced, ", ".join(filter(None, parts))))
        roots |= {
            end: None
            for end, owner in ((dependent, "dependent"), (referenced, "referenced"))
            if edge[owner] == data["root"]
        }
    return list(roots) or [data["root"]], arrows, str


def _print_trees(
    out: Console, roots: Sequence[str], arrows: Sequence[Arrow], label: Callable[[str], str]
) -> None:
    """Upstream (→, "depends on") and downstream (←) from each root, then whatever this page does not join to one."""
    left = dict.fromkeys(arrows)
    onward: dict[tuple[str, bool], list[Arrow]] = defaultdict(list)
    for arrow in left:
        onward[arrow[0], True].append(arrow)
        onward[arrow[1], False].append(arrow)

    def grow(tree: Tree, node: str, upstream: bool) -> None:
        branches = [arrow for arrow in onward[node, upstream] if left.pop(arrow, False) is None]
        for dependent, referenced, note in branches:
            reached = referenced if upstream else dependent
            line = Text(inert(f"{'→' if upstream else '←'} {label(reached)}"))
            grow(tree.add(line.append(inert(f"  {note}" if note else ""), "dim")), reached, upstream)

    def show(root: str, ways: Sequence[bool]) -> None:
        tree = Tree(Text(inert(label(root)), "bold"))
        for upstream in ways:
            grow(tree, root, upstream)
        if tree.children or not arrows:
            out.print(tree)

    for root in roots:
        show(root, (True, False))
    while left:
        show(next(iter(left))[0], (True,))
