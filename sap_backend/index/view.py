"""One question's look at the index. It hides what the caller may not read, and notes what it lacked."""

import sqlite3
import time
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from datasphere_api.v1 import common_pb2 as pb
from datasphere_api.v1.graph_pb2 import EDGE_KIND_RUNS, ColumnUse, EdgeKind
from sap_backend import errors
from sap_backend.index.database import as_list
from sap_backend.index.records import (
    DETAILS,
    SECTION_OF,
    SHAPE,
    Details,
    Entry,
    Need,
    OneObject,
    Section,
    SpaceList,
    SpacePart,
    State,
    Type,
)
from sap_backend.index.writer import ABOUT_SPACES, parse
from sap_backend.lineage.model import BlindSpot, Document, Shape, is_external, object_id, split_id

HIDDEN = "hidden"

_MOST_GAPS = 25
_IN = "IN (SELECT value FROM json_each(?))"
_ENTRIES = "SELECT id, space, name, type, state, status, checked_at, blind > 0 FROM objects"
_PROBLEMS = msgspec.json.Decoder(list[BlindSpot])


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


class NotYetIndexed(Exception):
    """The question cannot start without something that the view has noted as a need."""


@dataclass(frozen=True, slots=True)
class Terms:
    """How one call may use the index."""

    may_read: Callable[[str], bool]
    allow_list: frozenset[str] | None
    asked_at: float
    since: float
    """Anything checked before this time is old."""
    failures: Mapping[Need, errors.BackendError]


class IndexView:
    def __init__(self, db: sqlite3.Connection, terms: Terms) -> None:
        self.db = db
        self.needs: dict[Need, bool] = {}
        """What is missing or old, most urgent first. True where nothing at all is known."""
        self._terms = terms
        self._oldest = time.time()
        self._gaps: dict[tuple[pb.GapReason.ValueType, str], str] = {}
        self._noted: set[Need] = set()

    def visible(self, node: str) -> bool:
        """Whether the caller may see a node. A refusal is noted as a gap."""
        if self._terms.may_read(split_id(node)[0]):
            return True
        self.gap(pb.GAP_REASON_DENIED, HIDDEN, "Something is in a space that you may not read.")
        return False

    def gap(self, reason: pb.GapReason.ValueType, subject: str, detail: str = "") -> None:
        self._gaps.setdefault((reason, subject), detail[:300])

    def coverage(self) -> pb.Coverage:
        passing = (
            pb.GAP_REASON_INDEXING,
            pb.GAP_REASON_STALE,
            pb.GAP_REASON_UNAVAILABLE,
            pb.GAP_REASON_DENIED,
        )
        # What hides whole spaces comes first, so that the cut never drops it for a lesser gap.
        found = sorted(self._gaps.items(), key=lambda gap: gap[0][0] not in passing)
        gaps = [pb.Gap(reason=why, subject=what, detail=detail) for (why, what), detail in found[:_MOST_GAPS]]
        if len(found) > _MOST_GAPS:
            gaps.append(pb.Gap(reason=pb.GAP_REASON_MORE_GAPS, subject=f"{len(found) - _MOST_GAPS} more"))
        as_of = datetime.fromtimestamp(self._oldest, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        return pb.Coverage(as_of=as_of, complete=not gaps, gaps=gaps)

    def root(self, space: str, name: str, likely_type: Type = pb.OBJECT_TYPE_UNSPECIFIED) -> Entry:
        """The object that a question is about.

        Raises:
            NotFound, PermissionDenied, NotYetIndexed
        """
        node = object_id(space, name)
        entry = self.stored_entries([node]).get(node)
        if entry and entry.type:
            return self.entries([node])[node]
        # A name that the caller knows and the index does not may be new, so the tenant is asked.
        need = OneObject(space, name, likely_type)
        if not entry or entry.checked_at < self._terms.asked_at:
            self._note(need, None)
            raise self._terms.failures.get(need) or NotYetIndexed
        if entry.state == State.MISSING:
            raise errors.NotFound(f"{space} has no object named {name}. Names are case-sensitive.")
        spot = self.details([node])[node].blind_spots[0]
        if spot.reason == pb.GAP_REASON_DENIED:
            raise errors.PermissionDenied(spot.detail)
        return entry

    def entries(self, nodes: Iterable[str]) -> dict[str, Entry]:
        """What is known of objects that definitions refer to. They must be visible."""
        found, missing = self._look_up([node for node in nodes if not is_external(node)])
        for node in missing:
            self.gap(pb.GAP_REASON_UNRESOLVED, node, "A definition names it, but it does not exist.")
        return found

    def _look_up(self, nodes: Sequence[str]) -> tuple[dict[str, Entry], list[str]]:
        """The entries found, and the ids that are known not to exist."""
        found = self.stored_entries(nodes)
        missing = []
        for node in nodes:
            entry = found.get(node)
            if entry and entry.type and (space_part := (entry.space, SECTION_OF[entry.type])) in self._parts:
                # A listed part is rechecked by listing, which reads only what changed.
                checked_at = max(self._parts[space_part][0], entry.checked_at)
                if checked_at < self._terms.since:
                    self._note(SpacePart(*space_part), checked_at)
                self._oldest = min(self._oldest, checked_at)
                continue
            space, name = split_id(node)
            if not entry and all((space, section) in self._parts for section in Section):
                missing += [node] if self.require_space(space) else []
            elif entry:
                self._note(OneObject(space, name, entry.type), entry.checked_at)
                missing += [node] if entry.state == State.MISSING else []
            else:
                self._note(OneObject(space, name), None)
        return found, missing

    def stored_entries(self, nodes: Sequence[str]) -> dict[str, Entry]:
        """Without a look at their age: for objects in parts that the question has required."""
        return {
            row[0]: Entry(*row) for row in self.db.execute(f"{_ENTRIES} WHERE id {_IN}", (as_list(nodes),))
        }

    def entries_in(self, space: str) -> dict[str, Entry]:
        rows = self.db.execute(f"{_ENTRIES} WHERE space = ? AND type != 0 ORDER BY id", (space,))
        return {row[0]: Entry(*row) for row in rows}

    def require_consulted(self, nodes: Sequence[str]) -> None:
        """The lineage of these objects is only as good as what is known of those that it asked about."""
        rows = self.db.execute(f"SELECT DISTINCT about FROM consulted WHERE id {_IN}", (as_list(nodes),))
        asked = [about for (about,) in rows]
        if ABOUT_SPACES in asked:
            asked.remove(ABOUT_SPACES)
            self._note(SpaceList(), self._space_list[0] if self._space_list else None)
        self._look_up([n for n in asked if not is_external(n) and self._terms.may_read(split_id(n)[0])])

    def require_part(self, space: str, section: Section) -> bool:
        """Note that the answer rests on all of a part. True if all of it has been listed."""
        checked_at, problems = self._parts.get((space, section), (None, "[]"))
        self._note(SpacePart(space, section), checked_at)
        if problems != "[]":
            for problem in _PROBLEMS.decode(problems):
                self.gap(problem.reason, space, problem.detail)
        return checked_at is not None and problems == "[]"

    def require_space(self, space: str) -> bool:
        listed = [self.require_part(space, section) for section in Section]
        return all(listed)

    def require_own_space(self, space: str) -> bool:
        """Like `require_space`, for a space that the caller named.

        Raises:
            BackendError: Nothing of it can be read.
        """
        whole = self.require_space(space)
        data = SpacePart(space, Section.DATA)
        if self.needs.get(data) is None and (space, Section.DATA) not in self._parts:
            raise self._terms.failures[data]
        if not whole and not self.db.execute("SELECT 1 FROM objects WHERE space = ?", (space,)).fetchone():
            reasons = [
                spot.reason for spot in _PROBLEMS.decode(self._parts.get((space, Section.DATA), (0, "[]"))[1])
            ]
            if reasons.count(pb.GAP_REASON_DENIED) > 1:
                raise errors.PermissionDenied(
                    f"The tenant denies access to {space}. Check the name with list_spaces."
                )
            if reasons.count(pb.GAP_REASON_UNRESOLVED) > 1:
                raise errors.NotFound(f"The tenant has no space {space}. Check the name with list_spaces.")
        return whole

    def require_all_spaces(self, first: str | None = None) -> list[str]:
        """The spaces that the caller may read, with gaps for those that cannot be seen or named."""
        if first:
            self.require_space(first)
        checked_at, stored, exhaustive = self._space_list or (None, "[]", True)
        self._note(SpaceList(), checked_at)
        if checked_at is None and not first and SpaceList() in self._terms.failures:
            raise self._terms.failures[SpaceList()]
        listed = msgspec.json.decode(stored)
        if not exhaustive and self._terms.allow_list is not None:
            listed = sorted(self._terms.allow_list)
        elif not exhaustive:
            self.gap(
                pb.GAP_REASON_SPACES_UNLISTED,
                "spaces",
                "The tenant lists no spaces for this user, or only those open to consumption. "
                "Name the spaces in DSP_<ENV>_SPACES.",
            )
        names = dict.fromkeys(filter(None, [first, *listed]))
        spaces = [space for space in names if self.visible(object_id(space, ""))]
        for space in spaces:
            self.require_space(space)
        return spaces

    def report_blind_spots(
        self, entries: Iterable[Entry], columns: Callable[[str, str], bool] | None = None
    ) -> None:
        """Gaps for what these definitions hide. With `columns`, also for those columns of theirs."""
        for node, details in self.details([entry.id for entry in entries if entry.has_blind_spots]).items():
            for spot in details.blind_spots:
                if not spot.columns_only or (columns and columns(node, spot.column)):
                    self.gap(spot.reason, node, spot.detail)

    def report_possible_dependents(self, spaces: Iterable[str], types: Iterable[Type]) -> None:
        """An object whose links are not all known may refer to anything."""
        rows = self.db.execute(
            f"{_ENTRIES} INDEXED BY blind_objects WHERE blind = 2 AND space {_IN} AND type {_IN}",
            (as_list(list(spaces)), as_list(list(types))),
        )
        self.report_blind_spots(Entry(*row) for row in rows)

    def report_unreadable(self, spaces: Sequence[str]) -> None:
        """Gaps for listed objects of which only the name is known."""
        rows = self.db.execute(
            f"{_ENTRIES} INDEXED BY blind_objects WHERE blind = 2 AND space {_IN} AND type != 0 AND state = ?",
            (as_list(spaces), State.UNREADABLE),
        )
        self.report_blind_spots(Entry(*row) for row in rows)

    def partly_traced_readers(self, nodes: Sequence[str]) -> list[Entry]:
        readers = f"SELECT id FROM links WHERE referenced {_IN} AND kind != {EDGE_KIND_RUNS}"
        rows = self.db.execute(f"{_ENTRIES} WHERE blind > 0 AND id IN ({readers})", (as_list(nodes),))
        return [Entry(*row) for row in rows]

    def links(self, end: str, nodes: Sequence[str]) -> list[StoredLink]:
        """Links whose `end` (dependent, referenced, or id for the owner) is among `nodes`."""
        rows = self.db.execute(f"SELECT * FROM links WHERE {end} {_IN}", (as_list(nodes),))
        return sorted(map(StoredLink._make, rows))

    def column_links(
        self, end: str, nodes: Sequence[str], columns: Sequence[tuple[str, str]] = ()
    ) -> list[StoredColumnLink]:
        """Column links whose `end` is any column of `nodes`, or one of `columns`."""
        rows = self.db.execute(f"SELECT * FROM column_links WHERE {end} {_IN}", (as_list(nodes),)).fetchall()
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

    def definition(self, node: str) -> Document | None:
        return next((parse(zlib.decompress(blob)) for _, blob in self._blobs("definitions", [node])), None)

    def _blobs(self, table: str, nodes: Sequence[str]) -> Iterable[Any]:
        if not nodes:
            return ()
        return self.db.execute(f"SELECT * FROM {table} WHERE id {_IN} ORDER BY id", (as_list(nodes),))

    @cached_property
    def _parts(self) -> dict[tuple[str, Section], tuple[float, str]]:
        rows = self.db.execute("SELECT * FROM parts")
        return {(space, section): (checked_at, problems) for space, section, checked_at, problems in rows}

    @cached_property
    def _space_list(self) -> Any:
        return self.db.execute("SELECT * FROM space_list").fetchone()

    def _note(self, need: Need, checked_at: float | None) -> None:
        if checked_at is not None:
            self._oldest = min(self._oldest, checked_at)
        if (checked_at is not None and checked_at >= self._terms.since) or need in self._noted:
            return
        self._noted.add(need)
        match need:
            case SpaceList():
                subject = "spaces"
            case SpacePart():
                subject = need.space
            case OneObject():
                subject = object_id(need.space, need.name)
        if failure := self._terms.failures.get(need):
            self.gap(pb.GAP_REASON_UNAVAILABLE, subject, failure.message)
            return
        self.needs[need] = checked_at is None
        if checked_at is None:
            self.gap(pb.GAP_REASON_INDEXING, subject, "Still being read. Ask again.")
        else:
            self.gap(pb.GAP_REASON_STALE, subject, "Being rechecked. Ask again, or pass refresh=true.")
