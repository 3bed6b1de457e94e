"""How high each object stands in its space."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable

from datasphere_api.v1.graph_pb2 import EDGE_KIND_DIMENSION, EDGE_KIND_SOURCE
from sap_backend.domain.object_types import TABLE_TYPES
from sap_backend.index.records import IndexEntry, StoredLink

# Naming conventions put short codes first: 2VR_ORDERS, SAP_SD_HL_Orders.
_PREFIX = re.compile(r"(?:[^\W_]{1,3}[_.]){1,3}")


def levels_of(entries: Collection[IndexEntry], links: Iterable[StoredLink]) -> dict[str, int]:
    """0 for a table. Anything else stands one above its highest source among `entries`."""
    levels = {entry.id: int(entry.type not in TABLE_TYPES) for entry in entries}
    readers: dict[str, set[str]] = defaultdict(set)
    for link in links:
        is_data = link.kind in (EDGE_KIND_SOURCE, EDGE_KIND_DIMENSION)
        if is_data and levels.get(link.dependent) and link.referenced in levels:
            readers[link.referenced].add(link.dependent)
    waiting = Counter(reader for nodes in readers.values() for reader in nodes)
    # Objects in a cycle never become ready, and stay above what they have outside it.
    ready = deque(node for node in levels if not waiting[node])
    while ready:
        node = ready.popleft()
        for reader in readers[node]:
            levels[reader] = max(levels[reader], levels[node] + 1)
            waiting[reader] -= 1
            if not waiting[reader]:
                ready.append(reader)
    return levels


def name_patterns(names: Iterable[str]) -> list[str]:
    """`2VR_*` for the names that share that beginning, the commonest first, and any other name itself."""
    groups: dict[str, list[str]] = defaultdict(list)
    for name in names:
        prefix = _PREFIX.match(name)
        groups[f"{prefix[0]}*" if prefix else name].append(name)
    ranked = sorted(groups.items(), key=lambda group: (-len(group[1]), group[0]))
    return [pattern if len(members) > 1 else members[0] for pattern, members in ranked]
