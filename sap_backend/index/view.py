"""One question's look at the index. It hides what the caller may not read, and notes what it lacked."""

import sqlite3
from collections.abc import Callable, Iterable, Sequence

import msgspec

from datasphere_api.v1 import common_pb2 as pb
from datasphere_api.v1.graph_pb2 import (
    EDGE_KIND_ACCESS_CONTROL,
    EDGE_KIND_DELTA,
    EDGE_KIND_WRITTEN_BY,
)
from sap_backend import errors
from sap_backend.index.database import HAS_UNDEPLOYED_CHANGES, as_list
from sap_backend.index.notes import HIDDEN, MOST_NAMED_UNDEPLOYED, Notes, Terms
from sap_backend.index.records import (
    MISS_SECONDS,
    SECTION_OF,
    UNDEPLOYED_CHANGES,
    Entry,
    OneObject,
    Section,
    SpaceList,
    SpacePart,
    State,
    Type,
)
from sap_backend.index.rows import ENTRIES, IN, FailedRead, Rows, StoredColumnLink, StoredLink
from sap_backend.index.writer import ABOUT_SPACES
from sap_backend.lineage.model import BlindSpot, is_external, object_id, split_id

__all__ = ["HIDDEN", "IndexView", "NotYetIndexed", "StoredColumnLink", "StoredLink", "Terms"]

_PROBLEMS = msgspec.json.Decoder(list[BlindSpot])
_RETRY_SECONDS = (0, 5, 15, 60, 300)
"""The pause after each failure in a row to read an object."""
_LISTED_TOGETHER_SECONDS = 1
_TYPE_NAMED_BY = {
    EDGE_KIND_DELTA: pb.OBJECT_TYPE_LOCAL_TABLES,
    EDGE_KIND_WRITTEN_BY: pb.OBJECT_TYPE_LOCAL_TABLES,
    EDGE_KIND_ACCESS_CONTROL: pb.OBJECT_TYPE_DATA_ACCESS_CONTROLS,
}
_DANGLING = "A definition names it, but it does not exist."


class NotYetIndexed(Exception):
    """The question cannot start without something that the view has noted as a need."""


class IndexView(Rows, Notes):
    def __init__(self, db: sqlite3.Connection, terms: Terms) -> None:
        super().__init__(terms)
        self.db = db

    def root(
        self,
        space: str,
        name: str,
        likely_type: Type = pb.OBJECT_TYPE_UNSPECIFIED,
        *,
        even_deleted: bool = False,
    ) -> Entry:
        """The object that a question is about. With `even_deleted`, it is enough that a definition names it.

        Raises:
            NotFound, PermissionDenied, NotYetIndexed
        """
        node = object_id(space, name)
        entry = self.stored_entries([node]).get(node)
        if entry and entry.type:
            return self.entries([node])[node]
        # A name that the caller knows and the index does not may be new, so the tenant is asked.
        need = OneObject(space, name, likely_type)
        remembered = MISS_SECONDS if entry and entry.state == State.MISSING else 0
        if not entry or entry.checked_at < max(self._terms.since, self._terms.asked_at - remembered):
            self._note(need, None)
            raise self._terms.failures.get(need) or NotYetIndexed
        if entry.state == State.MISSING:
            if even_deleted and self.may_read_any(self._links_naming(node)):
                self.gap(pb.GAP_REASON_UNRESOLVED, node, _DANGLING)
                return entry
            raise errors.NotFound(
                f"{space} has no object named {name}. Names are case-sensitive. "
                "If it was made just now, pass refresh=true."
            )
        spot = self.details([node])[node].blind_spots[0]
        if spot.reason == pb.GAP_REASON_DENIED:
            raise errors.PermissionDenied(spot.detail)
        return entry

    def may_read_any(self, links: Iterable[StoredLink | StoredColumnLink]) -> bool:
        """Unlike `visible` it notes no gap, which would betray that a hidden definition names something."""
        return any(self._terms.may_read(split_id(link.owner)[0]) for link in links)

    def is_current(self, entry: Entry, at: float | None = None) -> bool:
        """Whether an object was checked since `at`, by default since the question. If not, it will be.

        Ask before denying that an object has something.
        """
        if failed := self._failed_reads.get(entry.id):
            self._retry(failed)
            return False
        listed_at, _ = self._parts.get((entry.space, SECTION_OF[entry.type]), (0, ""))
        if max(listed_at, entry.checked_at) >= max(self._terms.since, at or self._terms.asked_at):
            return True
        self._note(OneObject(entry.space, entry.name, entry.type), None)
        return False

    def entries(self, nodes: Iterable[str]) -> dict[str, Entry]:
        """What is known of objects that definitions refer to. They must be visible."""
        found, missing = self._look_up([node for node in nodes if not is_external(node)])
        for node in missing:
            self.gap(pb.GAP_REASON_UNRESOLVED, node, _DANGLING)
        self._undeployed |= {
            node: None for node, entry in found.items() if entry.status in UNDEPLOYED_CHANGES
        }
        return found

    def missing(self, nodes: Sequence[str]) -> set[str]:
        """Which of these visible objects do not exist. Any that cannot be told is noted as a gap."""
        found, missing = self._look_up(nodes)
        self.report_blind_spots(entry for entry in found.values() if entry.state == State.UNREADABLE)
        return set(missing)

    def _look_up(self, nodes: Sequence[str]) -> tuple[dict[str, Entry], list[str]]:
        """The entries found, and the ids that are known not to exist."""
        found = self.stored_entries(nodes)
        missing = []
        for node in nodes:
            entry = found.get(node)
            if failed := self._failed_reads.get(node):
                self._retry(failed)
            if entry and entry.type and (space_part := (entry.space, SECTION_OF[entry.type])) in self._parts:
                # A listed part is rechecked by listing, which reads only what changed.
                checked_at = max(self._parts[space_part][0], entry.checked_at)
                if checked_at < self._terms.since:
                    self._note(SpacePart(*space_part), checked_at)
                self._oldest = min(self._oldest, checked_at)
            elif not entry or entry.state == State.MISSING:
                missing += [node] if self._is_absent(node, entry) else []
            elif not failed:
                self._note(OneObject(entry.space, entry.name, entry.type), entry.checked_at)
        return found, missing

    def _is_absent(self, node: str, miss: Entry | None) -> bool:
        """A listing or a vain lookup proves nothing if it is older than a definition that names the object."""
        space, name = split_id(node)
        links = self._links_naming(node)
        owners = self.stored_entries([link.owner for link in links]).values()
        named_at = max((owner.checked_at for owner in owners), default=0)
        listed = [self._parts.get((space, section), (0, ""))[0] for section in Section]
        if all(listed) and named_at <= min(max(listed), min(listed) + _LISTED_TOGETHER_SECONDS):
            return self.require_space(space)
        hints = (_TYPE_NAMED_BY[link.kind] for link in links if link.kind in _TYPE_NAMED_BY)
        missed_at = miss.checked_at if miss and miss.checked_at >= named_at else None
        self._note(OneObject(space, name, next(hints, pb.OBJECT_TYPE_UNSPECIFIED)), missed_at)
        return missed_at is not None

    def _retry(self, failed: FailedRead) -> None:
        entry = failed.entry
        self._oldest = min(self._oldest, entry.checked_at)
        self.gap(pb.GAP_REASON_UNAVAILABLE, entry.id, failed.detail)
        pause = _RETRY_SECONDS[min(failed.attempts, len(_RETRY_SECONDS)) - 1]
        need = OneObject(entry.space, entry.name, entry.type)
        is_due = failed.failed_at < max(self._terms.since, self._terms.asked_at - pause)
        if is_due and need not in self._terms.failures:
            self.needs.setdefault(need, False)

    def require_consulted(self, nodes: Sequence[str], *, targets: bool = True) -> None:
        """The lineage of these objects is only as good as what is known of those that it asked about.

        Without `targets`, tables that a flow only writes are left out: none matters upstream of another.
        """
        query = f"SELECT DISTINCT about FROM consulted WHERE id {IN}"
        if not targets:
            linked = "EXISTS (SELECT 1 FROM links WHERE links.id = consulted.id AND {} = about)"
            query += f" AND (NOT {linked.format('dependent')} OR {linked.format('referenced')})"
        asked = [about for (about,) in self.db.execute(query, (as_list(nodes),))]
        if ABOUT_SPACES in asked:
            asked.remove(ABOUT_SPACES)
            self._note(SpaceList(), self._space_list[0] if self._space_list else None)
        self._look_up([n for n in asked if not is_external(n) and self._terms.may_read(split_id(n)[0])])

    def require_part(self, space: str, section: Section) -> bool:
        """Note that the answer rests on all of a part. True if all of it has been listed."""
        checked_at, problems = self._parts.get((space, section), (None, "[]"))
        self._note(SpacePart(space, section), checked_at)
        for failed in self._failed_reads.values():
            if failed.entry.space == space and SECTION_OF[failed.entry.type] is section:
                self._retry(failed)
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
        """An object whose links are not all known may refer to anything, and so may a deployed version."""
        among = (as_list(list(spaces)), as_list(list(types)))
        rows = self.db.execute(
            f"SELECT id FROM objects INDEXED BY undeployed_objects WHERE {HAS_UNDEPLOYED_CHANGES} "
            f"AND space {IN} AND type {IN} LIMIT {MOST_NAMED_UNDEPLOYED + 1}",
            among,
        )
        self._undeployed |= {node: None for (node,) in rows}
        rows = self.db.execute(
            f"{ENTRIES} INDEXED BY blind_objects WHERE blind = 2 AND space {IN} AND type {IN}",
            among,
        )
        self.report_blind_spots(Entry(*row) for row in rows)

    def report_unreadable(self, spaces: Sequence[str]) -> None:
        """Gaps for listed objects of which only the name is known."""
        rows = self.db.execute(
            f"{ENTRIES} INDEXED BY blind_objects WHERE blind = 2 AND space {IN} AND type != 0 AND state = ?",
            (as_list(spaces), State.UNREADABLE),
        )
        self.report_blind_spots(Entry(*row) for row in rows)
