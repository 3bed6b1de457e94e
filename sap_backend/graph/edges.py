"""Links and objects as the edges and nodes of a reply."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from datasphere_api.v1.common_pb2 import OBJECT_TYPE_UNSPECIFIED, VERSION_UNSPECIFIED
from datasphere_api.v1.graph_pb2 import Edge, Node
from sap_backend.domain.ids import is_external, split_id
from sap_backend.index.records import IndexEntry, StoredLink
from sap_backend.index.stored_links import evidence_of


def by_edge(links: Iterable[StoredLink]) -> list[list[StoredLink]]:
    """The links that state each edge: a flow states one read again for each target that it feeds."""
    stated: dict[tuple[str, str, int], list[StoredLink]] = defaultdict(list)
    for link in links:
        stated[link.dependent, link.referenced, link.kind].append(link)
    return list(stated.values())


def edge_of(statements: Sequence[StoredLink]) -> Edge:
    link = statements[0]
    feeds = dict.fromkeys(statement.feeds for statement in statements)
    is_in_one_version = all(statement.version == link.version for statement in statements)
    return Edge(
        dependent=link.dependent,
        referenced=link.referenced,
        kind=link.kind,
        evidence=evidence_of(link),
        version=link.version if is_in_one_version else VERSION_UNSPECIFIED,
        feeds=feeds if all(feeds) else (),
    )


def node_of(node: str, entry: IndexEntry | None, depth: int) -> Node:
    space, name = split_id(node)
    return Node(
        id=node,
        space=None if is_external(node) else space,
        technical_name=name,
        object_type=entry.type if entry else OBJECT_TYPE_UNSPECIFIED,
        resolved=bool(entry and entry.type),
        depth=depth,
        status=entry.status if entry and entry.awaits_deployment else "",
    )
