"""Stores what the source said, and keeps the lineage that depends on it true."""

import sqlite3
import time
import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from datasphere_api.v1.common_pb2 import GAP_REASON_MALFORMED, GAP_REASON_UNAVAILABLE
from datasphere_api.v1.graph_pb2 import EDGE_KIND_DELTA
from sap_backend.domain.deployment import DEPLOYED, DeploymentStatus
from sap_backend.domain.ids import object_id, split_id
from sap_backend.domain.object_types import ObjectKind
from sap_backend.index.database import as_list
from sap_backend.index.records import MISS_SECONDS, SHAPE, TYPES_IN, Details, SpacePart
from sap_backend.index.search import index_text, new_key
from sap_backend.index.stored_links import COLUMN_LINKS, LINKS
from sap_backend.lineage import shape_of, trace
from sap_backend.lineage.documents import parse_definition
from sap_backend.lineage.model import BlindSpot, Lineage, ObjectDefinition, Shape
from sap_backend.sources.source import Fetched, ListingProblem, ReadState

ABOUT_SPACES = "spaces"
"""Stands in the `consulted` table for the list of spaces. No object id lacks a colon."""

_LINEAGE_TABLES = ("details", "consulted", "links", "column_links")
_MALFORMED = BlindSpot(GAP_REASON_MALFORMED, "The definition is not valid JSON, or is nested too deeply.")


class _Neighbours:
    """Other objects' shapes from the database, with a record of what one trace asked."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self.asked: set[str] = set()
        self._db = db
        self._shapes: dict[str, Shape | None] = {}
        listed = db.execute("SELECT value FROM space_list, json_each(spaces)")
        self._spaces = {space for (space,) in listed}

    def shape(self, node: str) -> Shape | None:
        self.asked.add(node)
        if node not in self._shapes:
            row = self._db.execute("SELECT shape FROM shapes WHERE id = ?", (node,)).fetchone()
            self._shapes[node] = SHAPE.decode(row[0]) if row else None
        return self._shapes[node]

    def is_space(self, name: str) -> bool:
        self.asked.add(ABOUT_SPACES)
        return name in self._spaces


def store(db: sqlite3.Connection, batch: Sequence[Fetched]) -> None:
    subjects = []
    reshaped: set[str] = set()
    # In the order of their keys: the search table is slow to take a key lower than the last.
    for fetched in sorted(batch, key=lambda fetched: (len(fetched.header.name), fetched.header.name)):
        header = fetched.header
        node = object_id(header.space, header.name)
        document = parse_definition(fetched.body) if fetched.state is ReadState.READ else None
        if fetched.state is ReadState.READ and document is None:
            fetched = replace(fetched, state=ReadState.UNREADABLE, problem=_MALFORMED)
        before = db.execute("SELECT shape FROM shapes WHERE id = ?", (node,)).fetchone()
        failure = (
            fetched.problem if fetched.problem and fetched.problem.reason == GAP_REASON_UNAVAILABLE else None
        )
        if failure:
            _note_failure(db, node, failure)
            if before:
                continue  # The old definition with a gap is worth more than none.
        else:
            db.execute("DELETE FROM failed_reads WHERE id = ?", (node,))
        _erase(db, node)
        key = new_key(db, header.name)
        db.execute(
            "INSERT INTO objects VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 0)",
            (
                *(key, node, header.space, header.name, header.type, fetched.state),
                *(header.status, header.stamp, header.checked_at),
            ),
        )
        shape, after = Shape(label=header.label), None
        if document is not None:
            subjects.append(ObjectDefinition(header.space, header.name, header.type, document))
            shape = shape_of(subjects[-1])
            shape = shape if shape.label else replace(shape, label=header.label)
            after = (msgspec.msgpack.encode(shape),)
            db.execute("INSERT INTO shapes VALUES (?, ?)", (node, *after))
            db.execute("INSERT INTO definitions VALUES (?, ?)", (node, zlib.compress(fetched.body, 1)))
        elif fetched.problem:
            _store_lineage(db, node, Lineage(blind_spots=(fetched.problem,)), ())
        if header.type:
            index_text(db, key, header.space, header.name, header.type, shape)
        if before != after:
            reshaped.add(node)
    _retrace(db, reshaped)
    _trace_all(db, subjects)


def _note_failure(db: sqlite3.Connection, node: str, problem: BlindSpot) -> None:
    db.execute("UPDATE objects SET stamp = '' WHERE id = ?", (node,))
    db.execute(
        "INSERT INTO failed_reads VALUES (?1, ?2, 1, ?3) "
        "ON CONFLICT (id) DO UPDATE SET failed_at = ?2, attempts = attempts + 1, detail = ?3",
        (node, time.time(), problem.detail),
    )


def store_unlisted(db: sqlite3.Connection, batch: Sequence[Fetched]) -> None:
    """Store objects that were read by name, without losing what a listing said of the same definition."""
    changed = []
    for fetched in batch:
        header = fetched.header
        node = object_id(header.space, header.name)
        row = db.execute("SELECT body FROM definitions WHERE id = ?", (node,)).fetchone()
        if row and parse_definition(zlib.decompress(row[0])) == parse_definition(fetched.body):
            db.execute("UPDATE objects SET checked_at = ? WHERE id = ?", (header.checked_at, node))
            db.execute("DELETE FROM failed_reads WHERE id = ?", (node,))
        else:
            # A changed definition may no longer be the deployed one, so only a doubt is carried over.
            query = "SELECT status FROM objects WHERE id = ? AND type = ? AND status != ?"
            (status,) = db.execute(query, (node, header.type, DEPLOYED)).fetchone() or (header.status,)
            changed.append(replace(fetched, header=replace(header, status=DeploymentStatus(status))))
    store(db, changed)


def known(
    db: sqlite3.Connection, space: str, names: Sequence[str]
) -> dict[str, tuple[ObjectKind, DeploymentStatus, bool]]:
    """The type and status of the stored objects among `names`, and whether their last read failed."""
    rows = db.execute(
        "SELECT name, type, status, id IN (SELECT id FROM failed_reads) FROM objects "
        "WHERE type != 0 AND id IN (SELECT value FROM json_each(?))",
        (as_list([object_id(space, name) for name in names]),),
    )
    return {name: (kind, DeploymentStatus(status), failed) for name, kind, status, failed in rows}


def stamps(db: sqlite3.Connection, part: SpacePart) -> dict[str, tuple[int, str]]:
    """The type and stamp of each stored object in a part, by name."""
    rows = db.execute(
        "SELECT name, type, stamp FROM objects WHERE space = ? AND type IN (SELECT value FROM json_each(?))",
        (part.space, as_list(TYPES_IN[part.section])),
    )
    return {name: (kind, stamp) for name, kind, stamp in rows}


def delta_twins(db: sqlite3.Connection, space: str) -> dict[str, str]:
    """The name of each delta twin in a space, with the name of the table that encloses it."""
    rows = db.execute(
        "SELECT referenced, name FROM objects JOIN links USING (id) WHERE space = ? AND kind = ?",
        (space, EDGE_KIND_DELTA),
    )
    return {split_id(twin)[1]: name for twin, name in rows}


def finish_part(
    db: sqlite3.Connection,
    part: SpacePart,
    checked_at: float,
    statuses: Mapping[str, DeploymentStatus],
    problems: Sequence[ListingProblem],
    unlisted_types: Collection[ObjectKind] = (),
) -> None:
    """Record that at `checked_at` a part held exactly the objects in `statuses`, `unlisted_types` aside."""
    in_space = db.execute("SELECT name FROM objects WHERE space = ?", (part.space,))
    if not statuses.keys() <= {name for (name,) in in_space}:
        return  # The database was replaced while the part was being read.
    # What was read by name since the listing began may be newer than the listing.
    older = db.execute(
        "SELECT id, name FROM objects "
        "WHERE space = ? AND checked_at < ? AND type IN (SELECT value FROM json_each(?))",
        (part.space, checked_at, as_list([k for k in TYPES_IN[part.section] if k not in unlisted_types])),
    )
    _remove(db, [node for node, name in older.fetchall() if name not in statuses])
    db.executemany(
        "UPDATE objects SET status = ?1 WHERE id = ?2 AND status != ?1",
        [(status, object_id(part.space, name)) for name, status in statuses.items()],
    )
    # Notes on names that were looked up in vain; the listing knows better.
    looked_up = db.execute(
        "SELECT id FROM objects WHERE space = ? AND type = 0 AND checked_at + ? * (state = ?) < ?",
        (part.space, MISS_SECONDS, ReadState.MISSING, checked_at),
    )
    _remove(db, [node for (node,) in looked_up.fetchall()])
    db.execute(
        "INSERT OR REPLACE INTO parts VALUES (?, ?, ?, ?)",
        (part.space, part.section, checked_at, as_list(problems)),
    )


def store_space_list(
    db: sqlite3.Connection, spaces: Sequence[str], checked_at: float, exhaustive: bool
) -> None:
    """If the list is `exhaustive`, whatever is not in it was deleted or is no longer permitted."""
    before = db.execute("SELECT spaces FROM space_list").fetchone()
    db.execute("DELETE FROM space_list")
    db.execute("INSERT INTO space_list VALUES (?, ?, ?)", (checked_at, as_list(spaces), exhaustive))
    if exhaustive:
        unlisted = "space NOT IN (SELECT value FROM json_each(?))"
        older = f"SELECT id FROM objects WHERE {unlisted} AND checked_at < ?"
        gone = db.execute(older, (as_list(spaces), checked_at)).fetchall()
        _remove(db, [node for (node,) in gone])
        db.execute(f"DELETE FROM parts WHERE {unlisted} AND checked_at < ?", (as_list(spaces), checked_at))
    if before != (as_list(spaces),):
        _retrace(db, [ABOUT_SPACES])


def _remove(db: sqlite3.Connection, nodes: Sequence[str]) -> None:
    for node in nodes:
        _erase(db, node)
        db.execute("DELETE FROM failed_reads WHERE id = ?", (node,))
    _retrace(db, nodes)


def _erase(db: sqlite3.Connection, node: str) -> None:
    if row := db.execute("SELECT key FROM objects WHERE id = ?", (node,)).fetchone():
        db.execute("DELETE FROM search WHERE rowid = ?", row)
        for table in ("objects", "shapes", "definitions", *_LINEAGE_TABLES):
            db.execute(f"DELETE FROM {table} WHERE id = ?", (node,))


def _retrace(db: sqlite3.Connection, changed: Iterable[str]) -> None:
    """Redo each lineage that asked about something which has changed."""
    rows = db.execute(
        "SELECT id, space, name, type FROM objects WHERE id IN "
        "(SELECT id FROM consulted WHERE about IN (SELECT value FROM json_each(?)))",
        (as_list(list(changed)),),
    ).fetchall()

    def reopen(node: str, space: str, name: str, kind: Any) -> ObjectDefinition:
        for table in _LINEAGE_TABLES:
            db.execute(f"DELETE FROM {table} WHERE id = ?", (node,))
        (body,) = db.execute("SELECT body FROM definitions WHERE id = ?", (node,)).fetchone()
        return ObjectDefinition(space, name, kind, parse_definition(zlib.decompress(body)) or {})

    _trace_all(db, (reopen(*row) for row in rows))


def _trace_all(db: sqlite3.Connection, subjects: Iterable[ObjectDefinition]) -> None:
    neighbours = _Neighbours(db)
    for subject in subjects:
        neighbours.asked = set()
        lineage = trace(subject, neighbours)
        _store_lineage(db, subject.id, lineage, neighbours.asked)


def _store_lineage(db: sqlite3.Connection, node: str, lineage: Lineage, asked: Iterable[str]) -> None:
    details = Details(*(getattr(lineage, field) for field in Details.__struct_fields__))
    blind = max((1 if spot.columns_only else 2 for spot in lineage.blind_spots), default=0)
    db.execute("UPDATE objects SET blind = ? WHERE id = ?", (blind, node))
    db.execute("INSERT INTO details VALUES (?, ?)", (node, msgspec.msgpack.encode(details)))
    db.executemany("INSERT INTO consulted VALUES (?, ?)", [(node, about) for about in asked])
    for table, links in ((LINKS, lineage.links), (COLUMN_LINKS, lineage.column_links)):
        db.executemany(table.insert, [table.row(node, at, link, 0, 0) for at, link in enumerate(links)])
