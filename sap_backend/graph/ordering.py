"""Puts objects after those that they need."""

from collections.abc import Collection, Iterable, Iterator, Mapping


def in_dependency_order(needs: Mapping[str, Iterable[str]]) -> list[list[str]]:
    """The keys of `needs`, each after what it needs. Those that need each other form one group.

        {"V": ["T", "D"], "D": ["E"], "E": ["D"], "T": []}  gives  [["T"], ["D", "E"], ["V"]]

    These are the strongly connected components, by Tarjan's algorithm without recursion.
    """
    groups: list[list[str]] = []
    stack: list[str] = []
    lowest: dict[str, int] = {}  # The lowest position on `stack` that each node is known to reach.
    path: list[tuple[str, int, Iterator[str]]] = []
    finished = len(needs)

    def enter(node: str) -> None:
        lowest[node] = len(stack)
        path.append((node, len(stack), iter(needs[node])))
        stack.append(node)

    for root in needs:
        if root not in lowest:
            enter(root)
        while path:
            node, position, following = path[-1]
            for other in following:
                if other in lowest:
                    lowest[node] = min(lowest[node], lowest[other])
                elif other in needs:
                    enter(other)
                    break
            else:
                path.pop()
                if lowest[node] == position:
                    groups.append(sorted(stack[position:]))
                    lowest |= dict.fromkeys(stack[position:], finished)
                    del stack[position:]
                else:
                    lowest[path[-1][0]] = min(lowest[path[-1][0]], lowest[node])
    return groups


def nearest_among(nodes: Collection[str], needs: Mapping[str, Collection[str]]) -> dict[str, set[str]]:
    """For each of `nodes`, those of them that it needs directly or through objects that are not among them."""
    wanted = set(nodes)
    nearest: dict[str, set[str]] = {}
    for group in in_dependency_order(needs):
        found = set()
        for other in (other for node in group for other in needs[node]):
            found |= {other} if other in wanted else nearest.get(other, set())
        nearest |= dict.fromkeys(group, found)
    return {node: nearest.get(node, set()) for node in nodes}


def reachable(starts: Iterable[str], edges: Mapping[str, Iterable[str]]) -> set[str]:
    """`starts`, and all that `edges` lead to from them."""
    reached = set(starts)
    pending = list(reached)
    while pending:
        further = [node for node in edges.get(pending.pop(), ()) if node not in reached]
        reached.update(further)
        pending += further
    return reached
