"""What an object rests on or what rests on it, edge by edge."""

from collections.abc import Sequence
from functools import partial

from datasphere_api.v1 import lineage_pb2 as pb
from datasphere_api.v1.common_pb2 import OBJECT_TYPE_UNSPECIFIED, Page
from datasphere_api.v1.graph_pb2 import Edge, Evidence, Node
from sap_backend.domain.ids import is_external, split_id
from sap_backend.graph import mermaid
from sap_backend.graph.paging import page_of
from sap_backend.graph.walks import Graph, require_downstream_of, walk, walk_directions
from sap_backend.index.records import IndexEntry, StoredLink
from sap_backend.index.view import IndexView
from sap_backend.tools.call import Call


async def get_dependencies(request: pb.GetDependenciesRequest, call: Call) -> pb.GetDependenciesResponse:
    environment = call.environment(request.environment, request.space)
    return await environment.ask(partial(_answer, request), request.refresh)


def _answer(request: pb.GetDependenciesRequest, view: IndexView) -> pb.GetDependenciesResponse:
    goes_down = not all(walk_directions(request.direction))
    root = view.root(request.space, request.technical_name, request.object_type, even_deleted=goes_down)
    graph = Graph()
    for upstream in walk_directions(request.direction):
        if not upstream:
            require_downstream_of(view, root)
        walk(view, [root.id], upstream, request.max_depth, frozenset(request.kinds), graph)

    def build(links: Sequence[StoredLink], page: Page) -> pb.GetDependenciesResponse:
        ends = dict.fromkeys([root.id, *(end for link in links for end in (link.dependent, link.referenced))])
        entries = view.stored_entries(list(ends))
        nodes = [
            _node(n, entries.get(n), graph.depths[n]) for n in sorted(ends, key=graph.depths.__getitem__)
        ]
        edges = [
            Edge(
                dependent=link.dependent,
                referenced=link.referenced,
                kind=link.kind,
                evidence=Evidence(object=link.owner, pointer=link.pointer),
            )
            for link in links
        ]
        return pb.GetDependenciesResponse(
            nodes=nodes,
            edges=edges,
            page=page,
            total_nodes=len(graph.depths),
            coverage=view.coverage(),
            mermaid=mermaid.of_objects(root.id, edges) if request.mermaid else "",
            warnings=view.warnings(),
        )

    # A flow states one read again for each target that it feeds.
    distinct: dict[tuple[str, str, int], StoredLink] = {}
    for link in sorted(graph.links, key=graph.links.__getitem__):
        distinct.setdefault((link.dependent, link.referenced, link.kind), link)
    return page_of(list(distinct.values()), request, build)


def _node(node: str, entry: IndexEntry | None, depth: int) -> Node:
    space, name = split_id(node)
    return Node(
        id=node,
        space=None if is_external(node) else space,
        technical_name=name,
        object_type=entry.type if entry else OBJECT_TYPE_UNSPECIFIED,
        resolved=bool(entry and entry.type),
        depth=depth,
        status=entry.status if entry and entry.status.awaits_deployment else "",
    )
