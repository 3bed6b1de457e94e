"""Links as the index stores them.

Their tables are made from these two classes, and filled by field name from `lineage.model`. So to store a new
field of a link, repeat it here: a text, a number, or a tuple of them with the default `()`.
"""

from collections.abc import Iterable
from operator import attrgetter
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from datasphere_api.v1.common_pb2 import VERSION_DEPLOYED, VERSION_UNSPECIFIED, Version
from datasphere_api.v1.graph_pb2 import JOIN_TYPE_UNSPECIFIED, ColumnUse, EdgeKind, Evidence, JoinType


class StoredLink(NamedTuple):
    owner: str
    """The object whose definition states it."""
    position: int
    dependent: str
    referenced: str
    kind: EdgeKind.ValueType
    pointer: str = ""
    feeds: str = ""
    version: Version.ValueType = VERSION_UNSPECIFIED
    """Set if the owner's other version lacks this link."""
    pointer_version: Version.ValueType = VERSION_UNSPECIFIED
    """Set if the owner has two versions: the one that `pointer` leads into."""


class StoredColumnLink(NamedTuple):
    owner: str
    position: int
    dependent: str
    dependent_column: str
    referenced: str
    referenced_column: str
    use: ColumnUse.ValueType
    expression: str = ""
    pointer: str = ""
    bears_on: tuple[str, ...] = ()
    join_type: JoinType.ValueType = JOIN_TYPE_UNSPECIFIED
    side: str = ""
    version: Version.ValueType = VERSION_UNSPECIFIED
    pointer_version: Version.ValueType = VERSION_UNSPECIFIED


def is_in_saved_version(link: StoredLink | StoredColumnLink) -> bool:
    """`version` does not tell: both versions may have an edge, each with a condition of its own."""
    return link.pointer_version != VERSION_DEPLOYED


def evidence_of(link: StoredLink | StoredColumnLink) -> Evidence:
    return Evidence(object=link.owner, pointer=link.pointer, version=link.pointer_version)


_Link = TypeVar("_Link", StoredLink, StoredColumnLink)


class LinkTable(Generic[_Link]):
    """Turns links into rows and back. The owner's column is `id`, as in every table."""

    def __init__(self, name: str, record: type[_Link]) -> None:
        fields = record._fields
        columns = ", ".join(fields[1:])
        self.create = f"CREATE TABLE {name} (id TEXT, {columns}, PRIMARY KEY (id, position)) WITHOUT ROWID"
        self.insert = f"INSERT INTO {name} VALUES ({', '.join('?' * len(fields))})"
        self._record: type[_Link] = record
        self._traced = attrgetter(*fields[2:-2])
        self._tuples = [at for at, field in enumerate(fields) if record._field_defaults.get(field) == ()]

    def row(self, owner: str, position: int, link: object, version: int, pointer_version: int) -> list[Any]:
        row = [owner, position, *self._traced(link), version, pointer_version]
        for at in self._tuples:
            row[at] = msgspec.msgpack.encode(row[at]) if row[at] else None
        return row

    def links(self, rows: Iterable[Any]) -> list[_Link]:
        return list(map(self._record._make, map(self._decoded, rows) if self._tuples else rows))

    def _decoded(self, stored: Any) -> list[Any]:
        row = list(stored)
        for at in self._tuples:
            row[at] = msgspec.msgpack.decode(row[at], type=tuple) if row[at] else ()
        return row


LINKS = LinkTable("links", StoredLink)
COLUMN_LINKS = LinkTable("column_links", StoredColumnLink)
