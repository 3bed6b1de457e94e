"""Plain reads of the index, with no regard to age or to what the caller may see. Tools never get these."""

import sqlite3
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from datasphere_api.v1.graph_pb2 import (
    COLUMN_USE_REFERENCE,
    EDGE_KIND_ASSOCIATION,
    EDGE_KIND_RUNS,
)
from sap_backend.domain.deployment import DeploymentStatus
from sap_backend.domain.object_types import ObjectKind
from sap_backend.index.database import HAS_UNDEPLOYED_CHANGES, as_list
from sap_backend.index.records import (
    DETAILS,
    SHAPE,
    Details,
    IndexEntry,
    Section,
    StoredColumnLink,
    StoredLink,
)
from sap_backend.index.search import find, with_column_like
from sap_backend.index.stored_links import COLUMN_LINKS, LINKS
from sap_backend.lineage.model import Shape

_IN = "IN (SELECT value FROM json_each(?))"
_ENTRIES = "SELECT id, space, name, type, state, status, checked_at, blind > 0 FROM objects"


class FailedRead(NamedTuple):
    entry: IndexEntry
    failed_at: float
    attempts: int
    detail: str


def _entry(row: Any) -> IndexEntry:
    node, space, name, kind, state, status, checked_at, has_blind_spots = row
    return IndexEntry(node, space, name, kind, state, DeploymentStatus(status), checked_at, has_blind_spots)


class IndexTables:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def stored_entries(self, nodes: Sequence[str]) -> dict[str, IndexEntry]:
        return {
            row[0]: _entry(row) for row in self._db.execute(f"{_ENTRIES} WHERE id {_IN}", (as_list(nodes),))
        }

    def entries_in(self, space: str, types: Sequence[ObjectKind]) -> dict[str, IndexEntry]:
        rows = self._db.execute(
            f"{_ENTRIES} WHERE space = ? AND type {_IN} ORDER BY id", (space, as_list(types))
        )
        return {row[0]: _entry(row) for row in rows}

    def partly_traced_readers(self, nodes: Sequence[str]) -> list[IndexEntry]:
        readers = f"SELECT id FROM links WHERE referenced {_IN} AND kind != {EDGE_KIND_RUNS}"
        rows = self._db.execute(f"{_ENTRIES} WHERE blind > 0 AND id IN ({readers})", (as_list(nodes),))
        return [_entry(row) for row in rows]

    def is_read_through(self, link: StoredLink) -> bool:
        """Whether an association brings data: a query uses its target's columns, or untraced columns may."""
        if link.kind != EDGE_KIND_ASSOCIATION:
            return False
        query = (
            "SELECT 1 FROM objects WHERE id = ?1 AND blind > 0 UNION ALL "
            "SELECT 1 FROM column_links WHERE id = ?1 AND +referenced = ?2 AND use != ?3"
        )
        return bool(self._db.execute(query, (link.owner, link.referenced, COLUMN_USE_REFERENCE)).fetchone())

    def links(self, end: str, nodes: Sequence[str]) -> list[StoredLink]:
        """Links whose `end` (dependent, referenced, or id for the owner) is among `nodes`."""
        rows = self._db.execute(f"SELECT * FROM links WHERE {end} {_IN}", (as_list(nodes),))
        return sorted(LINKS.links(rows))

    def column_links(
        self, end: str, nodes: Sequence[str], columns: Sequence[tuple[str, str]] = ()
    ) -> list[StoredColumnLink]:
        """Column links whose `end` is any column of `nodes`, or one of `columns`."""
        rows = self._db.execute(f"SELECT * FROM column_links WHERE {end} {_IN}", (as_list(nodes),)).fetchall()
        if columns:
            rows += self._db.execute(
                "SELECT link.* FROM json_each(?) AS wanted CROSS JOIN column_links AS link "
                f"ON {end} = json_extract(wanted.value, '$[0]') "
                f"AND {end}_column = json_extract(wanted.value, '$[1]')",
                (as_list(columns),),
            )
        return sorted(COLUMN_LINKS.links(rows))

    def shapes(self, nodes: Sequence[str]) -> dict[str, Shape]:
        return {node: SHAPE.decode(blob) for node, blob in self._blobs("shapes", nodes)}

    def details(self, nodes: Sequence[str]) -> dict[str, Details]:
        return {node: DETAILS.decode(blob) for node, blob in self._blobs("details", nodes)}

    def stored_definitions(self, nodes: Sequence[str]) -> dict[str, bytes]:
        """Compressed with zlib."""
        return dict(self._blobs("definitions", nodes))

    def has_objects_in(self, space: str) -> bool:
        return bool(self._db.execute("SELECT 1 FROM objects WHERE space = ?", (space,)).fetchone())

    def with_unknown_links(self, spaces: Sequence[str], types: Sequence[ObjectKind]) -> list[IndexEntry]:
        query = f"{_ENTRIES} INDEXED BY blind_objects WHERE blind = 2 AND space {_IN} AND type {_IN}"
        return [_entry(row) for row in self._db.execute(query, (as_list(spaces), as_list(types)))]

    def with_undeployed_changes(
        self, spaces: Sequence[str], types: Sequence[ObjectKind], limit: int
    ) -> list[str]:
        rows = self._db.execute(
            f"SELECT id FROM objects INDEXED BY undeployed_objects WHERE {HAS_UNDEPLOYED_CHANGES} "
            f"AND space {_IN} AND type {_IN} LIMIT ?",
            (as_list(spaces), as_list(types), limit),
        )
        return [node for (node,) in rows]

    def consulted(self, nodes: Sequence[str], targets: bool) -> list[str]:
        """What the tracing of these objects asked about. Without `targets`, not what they only write."""
        query = f"SELECT DISTINCT about FROM consulted WHERE id {_IN}"
        if not targets:
            linked = "EXISTS (SELECT 1 FROM links WHERE links.id = consulted.id AND {} = about)"
            query += f" AND (NOT {linked.format('dependent')} OR {linked.format('referenced')})"
        return [about for (about,) in self._db.execute(query, (as_list(nodes),))]

    def search(
        self, query: str, spaces: Sequence[str], kind: ObjectKind, offset: int, limit: int
    ) -> tuple[list[str], int]:
        return find(self._db, query, spaces, kind, offset, limit)

    def with_column_like(self, term: str) -> list[str]:
        return with_column_like(self._db, term)

    def type_counts(self, spaces: Sequence[str]) -> list[tuple[str, ObjectKind, int]]:
        query = f"SELECT space, type, count(*) FROM objects WHERE space {_IN} AND type > 0 GROUP BY 1, 2"
        return self._db.execute(query, (as_list(spaces),)).fetchall()

    def crossing_links(self) -> list[StoredLink]:
        space_of = "substr({0}, 1, instr({0}, ':'))".format
        query = f"SELECT * FROM links WHERE {space_of('dependent')} != {space_of('referenced')}"
        return LINKS.links(self._db.execute(query))

    def external_nodes(self) -> list[str]:
        ends = "SELECT {0} FROM links WHERE {0} GLOB 'external/*'".format
        return [node for (node,) in self._db.execute(f"{ends('referenced')} UNION {ends('dependent')}")]

    def _blobs(self, table: str, nodes: Sequence[str]) -> Iterable[Any]:
        if not nodes:
            return ()
        return self._db.execute(f"SELECT * FROM {table} WHERE id {_IN} ORDER BY id", (as_list(nodes),))

    @cached_property
    def parts(self) -> dict[tuple[str, Section], tuple[float, str]]:
        rows = self._db.execute("SELECT * FROM parts")
        return {(space, section): (checked_at, problems) for space, section, checked_at, problems in rows}

    @cached_property
    def space_list(self) -> Any:
        return self._db.execute("SELECT * FROM space_list").fetchone()

    @cached_property
    def failed_reads(self) -> dict[str, FailedRead]:
        rows = self._db.execute("SELECT * FROM failed_reads ORDER BY id").fetchall()
        entries = self.stored_entries([node for node, *_ in rows]) if rows else {}
        return {node: FailedRead(entries[node], *failure) for node, *failure in rows}

    def links_naming(self, node: str) -> list[StoredLink]:
        return self.links("referenced", [node]) + self.links("dependent", [node])
