"""Plain reads of the index, with no regard to age or to what the caller may see."""

import sqlite3
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from datasphere_api.v1.graph_pb2 import (
    COLUMN_USE_REFERENCE,
    EDGE_KIND_ASSOCIATION,
    EDGE_KIND_RUNS,
    ColumnUse,
    EdgeKind,
)
from sap_backend.index.database import as_list
from sap_backend.index.records import (
    DETAILS,
    SECTION_OF,
    SHAPE,
    Details,
    Entry,
    Section,
    Type,
)
from sap_backend.lineage.model import Shape

IN = "IN (SELECT value FROM json_each(?))"
ENTRIES = "SELECT id, space, name, type, state, status, checked_at, blind > 0 FROM objects"


class StoredLink(NamedTuple):
    owner: str
    """The object whose definition states it."""
    position: int
    dependent: str
    referenced: str
    kind: EdgeKind.ValueType
    pointer: str
    feeds: str


class StoredColumnLink(NamedTuple):
    owner: str
    position: int
    dependent: str
    dependent_column: str
    referenced: str
    referenced_column: str
    use: ColumnUse.ValueType
    expression: str
    pointer: str


class FailedRead(NamedTuple):
    entry: Entry
    failed_at: float
    attempts: int
    detail: str


class Rows:
    db: sqlite3.Connection

    def stored_entries(self, nodes: Sequence[str]) -> dict[str, Entry]:
        """Without a look at their age: for objects in parts that the question has required."""
        return {row[0]: Entry(*row) for row in self.db.execute(f"{ENTRIES} WHERE id {IN}", (as_list(nodes),))}

    def entries_in(self, space: str, types: Sequence[Type] = tuple(SECTION_OF)) -> dict[str, Entry]:
        rows = self.db.execute(
            f"{ENTRIES} WHERE space = ? AND type {IN} ORDER BY id", (space, as_list(types))
        )
        return {row[0]: Entry(*row) for row in rows}

    def partly_traced_readers(self, nodes: Sequence[str]) -> list[Entry]:
        readers = f"SELECT id FROM links WHERE referenced {IN} AND kind != {EDGE_KIND_RUNS}"
        rows = self.db.execute(f"{ENTRIES} WHERE blind > 0 AND id IN ({readers})", (as_list(nodes),))
        return [Entry(*row) for row in rows]

    def is_read_through(self, link: StoredLink) -> bool:
        """Whether an association brings data: a query uses its target's columns, or untraced columns may."""
        if link.kind != EDGE_KIND_ASSOCIATION:
            return False
        query = (
            "SELECT 1 FROM objects WHERE id = ?1 AND blind > 0 UNION ALL "
            "SELECT 1 FROM column_links WHERE id = ?1 AND +referenced = ?2 AND use != ?3"
        )
        return bool(self.db.execute(query, (link.owner, link.referenced, COLUMN_USE_REFERENCE)).fetchone())

    def links(self, end: str, nodes: Sequence[str]) -> list[StoredLink]:
        """Links whose `end` (dependent, referenced, or id for the owner) is among `nodes`."""
        rows = self.db.execute(f"SELECT * FROM links WHERE {end} {IN}", (as_list(nodes),))
        return sorted(map(StoredLink._make, rows))

    def column_links(
        self, end: str, nodes: Sequence[str], columns: Sequence[tuple[str, str]] = ()
    ) -> list[StoredColumnLink]:
        """Column links whose `end` is any column of `nodes`, or one of `columns`."""
        rows = self.db.execute(f"SELECT * FROM column_links WHERE {end} {IN}", (as_list(nodes),)).fetchall()
        if columns:
            rows += self.db.execute(
                "SELECT link.* FROM json_each(?) AS wanted CROSS JOIN column_links AS link "
                f"ON {end} = json_extract(wanted.value, '$[0]') "
                f"AND {end}_column = json_extract(wanted.value, '$[1]')",
                (as_list(columns),),
            )
        return sorted(map(StoredColumnLink._make, rows))

    def shapes(self, nodes: Sequence[str]) -> dict[str, Shape]:
        return {node: SHAPE.decode(blob) for node, blob in self._blobs("shapes", nodes)}

    def details(self, nodes: Sequence[str]) -> dict[str, Details]:
        return {node: DETAILS.decode(blob) for node, blob in self._blobs("details", nodes)}

    def stored_definitions(self, nodes: Sequence[str]) -> dict[str, bytes]:
        """Compressed with zlib."""
        return dict(self._blobs("definitions", nodes))

    def _blobs(self, table: str, nodes: Sequence[str]) -> Iterable[Any]:
        if not nodes:
            return ()
        return self.db.execute(f"SELECT * FROM {table} WHERE id {IN} ORDER BY id", (as_list(nodes),))

    @cached_property
    def _parts(self) -> dict[tuple[str, Section], tuple[float, str]]:
        rows = self.db.execute("SELECT * FROM parts")
        return {(space, section): (checked_at, problems) for space, section, checked_at, problems in rows}

    @cached_property
    def _space_list(self) -> Any:
        return self.db.execute("SELECT * FROM space_list").fetchone()

    @cached_property
    def _failed_reads(self) -> dict[str, FailedRead]:
        rows = self.db.execute("SELECT * FROM failed_reads ORDER BY id").fetchall()
        entries = self.stored_entries([node for node, *_ in rows]) if rows else {}
        return {node: FailedRead(entries[node], *failure) for node, *failure in rows}

    def _links_naming(self, node: str) -> list[StoredLink]:
        return self.links("referenced", [node]) + self.links("dependent", [node])
