"""Value links held in memory, to be followed many times."""

from collections import defaultdict
from collections.abc import Iterable

from datasphere_api.v1.graph_pb2 import COLUMN_USE_VALUE
from sap_backend.graph.column_walks import ColumnId
from sap_backend.index.records import StoredColumnLink
from sap_backend.lineage.entities import SAME_NAME_ASSUMED


def is_copy(link: StoredColumnLink) -> bool:
    """Whether a value link passes its column on unchanged, under any name."""
    return link.expression.removesuffix(SAME_NAME_ASSUMED) == link.referenced_column


def source_of(link: StoredColumnLink) -> ColumnId:
    return link.referenced, link.referenced_column


def target_of(link: StoredColumnLink) -> ColumnId:
    return link.dependent, link.dependent_column


def columns_by_object(columns: Iterable[ColumnId]) -> dict[str, list[str]]:
    names = defaultdict(list)
    for node, name in columns:
        names[node].append(name)
    return names


class ValueFlow:
    """For `SELECT A + B AS X FROM T` in V: `into[V, X]` has two links, and `out_of[T, A]` one of them."""

    def __init__(self, links: Iterable[StoredColumnLink]) -> None:
        self.into: dict[ColumnId, list[StoredColumnLink]] = defaultdict(list)
        self.out_of: dict[ColumnId, list[StoredColumnLink]] = defaultdict(list)
        for link in links:
            if link.use == COLUMN_USE_VALUE:
                self.into[target_of(link)].append(link)
                self.out_of[source_of(link)].append(link)

    def made_from(self, start: ColumnId) -> list[ColumnId]:
        """It, and all that its value is made from, nearest first."""
        found, seen = [start], {start}
        for column in found:
            for link in self.into[column]:
                if (reached := source_of(link)) not in seen:
                    seen.add(reached)
                    found.append(reached)
        return found

    def passed_to(self, start: ColumnId) -> list[ColumnId]:
        """It, and all that is made from its value, nearest first."""
        found, seen = [start], {start}
        for column in found:
            for link in self.out_of[column]:
                if (reached := target_of(link)) not in seen:
                    seen.add(reached)
                    found.append(reached)
        return found
