"""What the page draws: an answer's objects as boxes, with their places."""

from collections.abc import Mapping
from typing import Any

from mcp_frontend.picture.answer import MAX_EDGES, MAX_NODES, Call, Json
from mcp_frontend.picture.geometry import Graph
from mcp_frontend.picture.graphs import filters_of, graph_of
from mcp_frontend.picture.highlights import Highlights
from mcp_frontend.picture.layout import lay_out

_HEAD, _ROW = 48, 22
_NARROWEST, _WIDEST, _PADDING, _LETTER = 208, 300, 52, 8


async def scene_of(tool: str, arguments: Mapping[str, Any], call: Call) -> Json:
    """Raises: NotDrawn"""
    answer = await graph_of(tool, arguments, call)
    rows = {id: dict.fromkeys(node.get("rows", ())) for id, node in answer.nodes.items()}
    if answer.column:
        rows[answer.root] = {answer.column: None} | rows[answer.root]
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
    highlights = Highlights(answer.edges)
    has_column_edges = any("referenced_column" in edge for edge in answer.edges)
    for (id, node), (x, y), height, layer in zip(
        answer.nodes.items(), layout.corners, graph.heights, layout.layers, strict=True
    ):
        node |= {"x": x, "y": y, "height": height, "layer": layer, "rows": list(rows[id])}
        node["starts"] = highlights.starts(id)
        node["row_starts"] = [highlights.starts(id, name) for name in rows[id] if has_column_edges]
    return {
        "title": answer.title,
        "kind": answer.kind,
        "filters": filters_of(arguments),
        "root": answer.root,
        "opens_panel": answer.opens_panel,
        "environment": arguments["environment"].strip().upper(),
        "total_nodes": answer.total_nodes,
        "places": highlights.places,
        "as_of": answer.as_of,
        "gaps": answer.gaps,
        "warnings": answer.warnings,
        "total_edges": answer.total_edges,
        "limits": {"nodes": MAX_NODES, "edges": MAX_EDGES},
        "box": {"width": graph.width, "head": _HEAD, "row": _ROW},
        "nodes": list(answer.nodes.values()),
        "edges": [edge | {"via": routes[link]} for edge, link in zip(answer.edges, links, strict=True)],
    }
