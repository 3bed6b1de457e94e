"""The graph that stands for each tool's answer."""

from collections.abc import Mapping
from typing import Any

from datasphere_api.arguments import chosen_word
from mcp_frontend.picture.answer import Call, Json, LineageAnswer, NotDrawn, gather, node_named, pages

_DIRECTIONS = {"UPSTREAM": "Upstream", "DOWNSTREAM": "Downstream", "BOTH": "Upstream and downstream"}
_FILTERS = {"kinds": "only links of the kind", "only_types": "only links to"}
_ANY_DEPTH = 200
_MAX_ROWS = 6


async def graph_of(tool: str, arguments: Mapping[str, Any], call: Call) -> LineageAnswer:
    """Raises: NotDrawn"""
    answer = LineageAnswer()
    if tool == "describe_space":
        await (_space if arguments.get("space") else _map)(answer, arguments, call)
    elif tool == "get_impact":
        await _impact(answer, arguments, call)
    elif tool == "explain_column":
        await _making(answer, arguments, call)
    else:
        await gather(answer, tool, arguments, call)
        direction = chosen_word(arguments.get("direction") or "", list(_DIRECTIONS)) or "UPSTREAM"
        answer.kind = f"{_DIRECTIONS[direction]} {'column lineage' if tool == 'trace_column' else 'lineage'}"
        answer.column = str(arguments.get("column") or "")
    if not answer.nodes:
        raise NotDrawn("There is nothing to draw.")
    answer.title = answer.title or answer.root + (f".{answer.column}" if answer.column else "")
    return answer


def filters_of(arguments: Mapping[str, Any]) -> list[str]:
    """Such as "only links of the kind source, reads"."""
    return [
        f"{words} {', '.join(given) if isinstance(given, list) else given}"
        for name, words in _FILTERS.items()
        if (given := arguments.get(name))
    ]


async def _space(answer: LineageAnswer, arguments: Mapping[str, Any], call: Call) -> None:
    await gather(answer, "describe_space", {**arguments, "graph": True}, call)
    answer.title, answer.kind = str(arguments["space"]), "The space and what it reads"
    # The overview's gaps are about what uses the space, which is not drawn.
    async for page in pages(LineageAnswer(), "describe_space", {**arguments, "graph": False}, call):
        for model in page.get("models", ()):
            answer.nodes.get(model["id"], {})["exposed"] = model["exposed"]


async def _map(answer: LineageAnswer, arguments: Mapping[str, Any], call: Call) -> None:
    answer.title, answer.kind = "All spaces", "Spaces and source systems"
    boxes: dict[str, Json] = {}
    edges: list[Json] = []
    async for page in pages(answer, "describe_space", arguments, call):
        for entry in page.get("spaces", ()):
            space = entry["space"]
            about = f"Objects: {entry.get('objects', 0):,} · Models: {entry.get('analytic_models', 0):,}"
            boxes[space] = {"id": space, "space": space, "technical_name": space, "about": about}
            edges += [
                _edge(other, space, "uses", f"Objects: {count}")
                for other, count in entry.get("uses", {}).items()
            ]
        for entry in page.get("connections", ()):
            name, space = entry["connection"], entry["space"]
            id = f"external/{space}/{name}"
            boxes[id] = {"id": id, "space": None, "technical_name": name, "about": f"connection of {space}"}
            if tables := entry.get("reads"):
                edges.append(_edge(id, space, "reads", ", ".join(tables)))
            if tables := entry.get("writes"):
                edges.append(_edge(space, id, "writes", ", ".join(tables)))
    # A folder of exports may use a space that it does not hold.
    for space in {edge["referenced"] for edge in edges} - boxes.keys():
        boxes[space] = {
            "id": space,
            "space": space,
            "technical_name": space,
            "about": "not read",
            "resolved": False,
        }
    answer.total_nodes, answer.total_edges = len(boxes), len(edges)
    for id, box in boxes.items():
        if answer.has_room(1, 0):
            answer.nodes[id] = box | {"depth": 0, "is_object": False}
    for edge in edges:
        if answer.has_room(0, 1) and {edge["dependent"], edge["referenced"]} <= answer.nodes.keys():
            answer.edges.append(edge)


async def _impact(answer: LineageAnswer, arguments: Mapping[str, Any], call: Call) -> None:
    """A tree: each object hangs on the one through which the change reaches it first."""
    items: dict[str, Json] = {}
    async for page in pages(answer, "get_impact", arguments, call):
        if "changed" not in page:
            raise NotDrawn(
                f"The target must be one of: {', '.join(page.get('candidates', ())) or 'what is indexed'}."
            )
        items |= {item["id"]: item for item in page["items"]}
    answer.root, answer.column = page["changed"][0], page.get("column", "")
    answer.kind, answer.total_edges = "The shortest way to each object hit", page["total"]
    root = node_named(answer.root, 0) | {"exposed": page.get("changed_is_exposed", False)}
    if len(page["changed"]) > 1:
        answer.title = str(arguments["target"])
        root |= {"technical_name": answer.title, "notes": {"Stands for": page["changed"]}}
    answer.nodes[answer.root] = root
    if own := items.pop(answer.root, None):
        root |= {"rows": own.get("columns", [])[:_MAX_ROWS], "notes": _impact_notes(own)}
        answer.total_edges -= 1
    for id in items:
        way = []
        while id in items and id not in answer.nodes and id not in way:
            way.append(id)
            id = items[id]["via"]
        if not answer.has_room(len(way), len(way)):
            continue
        via = id if id in answer.nodes else answer.root
        for hit in reversed(way):
            item = items[hit]
            answer.nodes[hit] = node_named(hit, answer.nodes[via]["depth"] + 1) | {
                "object_type": item.get("object_type"),
                "exposed": item.get("exposed", False),
                "rows": item.get("columns", [])[:_MAX_ROWS] if answer.column else [],
                "notes": _impact_notes(item),
            }
            answer.edges.append(_edge(via, hit, item["how"][0], "\n".join(item.get("because", ()))))
            via = hit


def _impact_notes(item: Json) -> dict[str, list[str]]:
    return {
        "Columns whose value changes": item.get("columns", []),
        "Columns that are shaped": item.get("shaped", []),
        "Because": item.get("because", []),
    }


async def _making(answer: LineageAnswer, arguments: Mapping[str, Any], call: Call) -> None:
    """The way of the value. The root's panel tells the whole answer, and each other panel its own part."""
    read = [page async for page in pages(answer, "explain_column", arguments, call)]
    answer.kind, answer.column = "How the value is made", read[0]["column"]
    asked = {**arguments, "column": answer.column, "kinds": ["value"], "max_depth": _ANY_DEPTH}
    await gather(answer, "trace_column", asked, call)

    root_notes = answer.nodes[answer.root].setdefault("notes", {})
    answer.opens_panel = True

    def note(id: str, title: str, text: str) -> None:
        root_notes.setdefault(title, []).append(text if id == answer.root else f"In {id}: {text}")
        if id != answer.root and id in answer.nodes:
            answer.nodes[id].setdefault("notes", {}).setdefault(title, []).append(text)

    def entries(name: str) -> list[Json]:
        return [entry for page in read for entry in page[name]]

    for step in entries("steps"):
        note(step["id"], "Formulas", f"{step['column']} = {step['formula']}{_version(step)}")
        answer.nodes.get(step["id"], {}).setdefault("calculated", []).append(step["column"])
    for source in entries("sources"):
        note(source["id"], "Source fields", ", ".join(source["columns"]) + _version(source))
    for condition in entries("conditions"):
        note(
            condition["id"],
            "Conditions",
            f"{condition['kind']}: {condition['expression']}{_version(condition)}",
        )
    for variable in entries("variables"):
        note(variable["id"], "Variables", f"{variable['name']}: {', '.join(variable.get('effects', ()))}")


def _version(entry: Json) -> str:
    return f" ({entry['version']} version only)" if "version" in entry else ""


def _edge(referenced: str, dependent: str, kind: str, note: str) -> Json:
    return {"referenced": referenced, "dependent": dependent, "kind": kind, "note": note}
