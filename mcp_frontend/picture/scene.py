"""What the page draws: an answer's objects as boxes, with their places."""

from collections.abc import Mapping
from typing import Any

from datasphere_api.arguments import chosen_word
from mcp_frontend.picture.answer import MAX_EDGES, MAX_NODES, Call, Json, gather
from mcp_frontend.picture.geometry import Graph
from mcp_frontend.picture.layout import lay_out

_DIRECTIONS = ("UPSTREAM", "DOWNSTREAM", "BOTH")
_HEAD, _ROW = 48, 22
_NARROWEST, _WIDEST, _PADDING, _LETTER = 208, 300, 52, 8


async def scene_of(tool: str, arguments: Mapping[str, Any], call: Call) -> Json:
    """Raises: NotDrawn"""
    answer = await gather(tool, arguments, call)
    rows: dict[str, dict[str, None]] = {id: {} for id in answer.nodes}
    if column := arguments.get("column") and str(arguments["column"]):
        rows[answer.root][column] = None
    for edge in answer.edges:
        for end in ("dependent", "referenced"):
            if name := edge.get(f"{end}_column"):
                rows[edge[end]][name] = None

    number = {id: position for position, id in enumerate(answer.nodes)}
    # Data flows from the referenced to the dependent. Links between one pair share a route.
    links = [(number[edge["referenced"]], number[edge["dependent"]]) for edge in answer.edges]
    longest = max(len(node["technical_name"]) for node in answer.nodes.values())
    graph = Graph(
        width=min(_WIDEST, max(_NARROWEST, _PADDING + _LETTER * longest)),
        heights=[_HEAD + (len(names) * _ROW + 8 if names else 0) for names in rows.values()],
        depths=[node["depth"] for node in answer.nodes.values()],
        links=list(dict.fromkeys(links)),
    )
    layout = await lay_out(graph)
    routes = dict(zip(graph.links, layout.routes, strict=True))
    if layout.rough:
        answer.warnings.append("A full layout was not ready in time, so more links cross than need to.")
    return {
        "tool": tool,
        "environment": arguments["environment"].strip().upper(),
        "direction": chosen_word(arguments.get("direction") or "", _DIRECTIONS) or "UPSTREAM",
        "column": column,
        "as_of": answer.as_of,
        "gaps": answer.gaps,
        "warnings": answer.warnings,
        "total_edges": answer.total_edges,
        "limits": {"nodes": MAX_NODES, "edges": MAX_EDGES},
        "box": {"width": graph.width, "head": _HEAD, "row": _ROW},
        "nodes": [
            node | {"x": x, "y": y, "height": height, "rows": list(rows[id])}
            for (id, node), (x, y), height in zip(
                answer.nodes.items(), layout.corners, graph.heights, strict=True
            )
        ],
        "edges": [edge | {"via": routes[link]} for edge, link in zip(answer.edges, links, strict=True)],
    }
