"""One question's look at the index. Reading through it notes what is missing or old."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import msgspec

from datasphere_api.v1 import common_pb2 as pb
from datasphere_api.v1.graph_pb2 import (
    EDGE_KIND_ACCESS_CONTROL,
    EDGE_KIND_DELTA,
    EDGE_KIND_WRITTEN_BY,
)
from sap_backend.domain import errors
from sap_backend.domain.ids import is_external, object_id, split_id
from sap_backend.domain.object_types import ALL_TYPES, ObjectKind
from sap_backend.index.coverage_tracker import MAX_NAMED_UNDEPLOYED
from sap_backend.index.records import (
    MISS_SECONDS,
    SECTION_OF,
    IndexEntry,
    OneObject,
    Section,
    SpaceList,
    SpacePart,
)
from sap_backend.index.tables import FailedRead
from sap_backend.index.visibility import VisibleIndex
from sap_backend.index.writer import ABOUT_SPACES
from sap_backend.lineage.model import BlindSpot
from sap_backend.sources.source import ReadState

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


class IndexView(VisibleIndex):
    """A question says here what its answer rests on, and reads whatever is stored.

        view.require_space("SALES")    # Never listed: noted in `needs`, and as an `indexing` gap.
        view.entries_in("SALES")       # Empty for now.

    `Index.answer` then fetches the needs and asks the question again, with a new view.
    """

    def root(
        self,
        space: str,
        name: str,
        likely_type: ObjectKind = pb.OBJECT_TYPE_UNSPECIFIED,
        *,
        even_deleted: bool = False,
    ) -> IndexEntry:
        """The object that a question is about. With `even_deleted`, it is enough that a definition names it.

        Raises:
            NotFound, PermissionDenied, NotYetIndexed
        """
        self._check_readable(space)
        node = object_id(space, name)
        entry = self.stored_entries([node]).get(node)
        if entry and entry.type:
            return self.entries([node])[node]
        # A name that the caller knows and the index does not may be new, so the tenant is asked.
        need = OneObject(space, name, likely_type)
        remembered = MISS_SECONDS if entry and entry.state == ReadState.MISSING else 0
        if not entry or entry.checked_at < max(self._options.since, self._options.asked_at - remembered):
            self._rests_on(need, None)
            raise self._options.failures.get(need) or NotYetIndexed
        if entry.state == ReadState.MISSING:
            # Only visible definitions count: otherwise the answer would betray that a hidden one names it.
            if even_deleted and any(self._may_read(link.owner) for link in self._tables.links_naming(node)):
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

    def check_now(self, space: str) -> None:
        """Whatever the question goes on to require of this space must have been checked since the call began.

        Comparisons, plans and lists of changes say this first, on their first page.
        """
        self._options = replace(self._options, since=self._options.asked_at)

    def is_current(self, entry: IndexEntry, at: float | None = None) -> bool:
        """Whether an object was checked since `at`, by default since the question. If not, it will be.

        Before we report that an object lacks something, we ask the tenant.
        """
        if not self._visible([entry.id]):
            return False
        if failed := self._tables.failed_reads.get(entry.id):
            self._retry(failed)
            return False
        listed_at, _ = self._tables.parts.get((entry.space, SECTION_OF[entry.type]), (0, ""))
        if max(listed_at, entry.checked_at) >= max(self._options.since, at or self._options.asked_at):
            return True
        self._rests_on(OneObject(entry.space, entry.name, entry.type), None)
        return False

    def entries(self, nodes: Iterable[str]) -> dict[str, IndexEntry]:
        """What is known of objects that definitions refer to."""
        found, missing = self._look_up([node for node in nodes if not is_external(node)])
        for node in missing:
            self.gap(pb.GAP_REASON_UNRESOLVED, node, _DANGLING)
        self._undeployed |= {
            node: None for node, entry in found.items() if entry.status.has_undeployed_changes
        }
        return found

    def missing(self, nodes: Sequence[str]) -> set[str]:
        """Which of these objects do not exist. Any that cannot be told is noted as a gap."""
        found, missing = self._look_up(nodes)
        self.report_blind_spots(entry for entry in found.values() if entry.state == ReadState.UNREADABLE)
        return set(missing)

    def _look_up(self, nodes: Sequence[str]) -> tuple[dict[str, IndexEntry], list[str]]:
        """The entries found, and the ids that are known not to exist."""
        nodes = self._visible(nodes)
        found = self._tables.stored_entries(nodes)
        missing = []
        for node in nodes:
            entry = found.get(node)
            if failed := self._tables.failed_reads.get(node):
                self._retry(failed)
            if (
                entry
                and entry.type
                and (space_part := (entry.space, SECTION_OF[entry.type])) in self._tables.parts
            ):
                # A listed part is rechecked by listing, which reads only what changed.
                checked_at = max(self._tables.parts[space_part][0], entry.checked_at)
                if checked_at < self._options.since:
                    self._rests_on(SpacePart(*space_part), checked_at)
                self._oldest = min(self._oldest, checked_at)
            elif not entry or entry.state == ReadState.MISSING:
                missing += [node] if self._is_absent(node, entry) else []
            elif not failed:
                self._rests_on(OneObject(entry.space, entry.name, entry.type), entry.checked_at)
        return found, missing

    def _is_absent(self, node: str, miss: IndexEntry | None) -> bool:
        """A listing or a vain lookup proves nothing if it is older than a definition that names the object."""
        space, name = split_id(node)
        links = self._tables.links_naming(node)
        owners = self._tables.stored_entries([link.owner for link in links]).values()
        named_at = max((owner.checked_at for owner in owners), default=0)
        listed = [self._tables.parts.get((space, section), (0, ""))[0] for section in Section]
        if all(listed) and named_at <= min(max(listed), min(listed) + _LISTED_TOGETHER_SECONDS):
            return self.require_space(space)
        hints = (_TYPE_NAMED_BY[link.kind] for link in links if link.kind in _TYPE_NAMED_BY)
        missed_at = miss.checked_at if miss and miss.checked_at >= named_at else None
        self._rests_on(OneObject(space, name, next(hints, pb.OBJECT_TYPE_UNSPECIFIED)), missed_at)
        return missed_at is not None

    def _retry(self, failed: FailedRead) -> None:
        entry = failed.entry
        self._oldest = min(self._oldest, entry.checked_at)
        self.gap(pb.GAP_REASON_UNAVAILABLE, entry.id, failed.detail)
        pause = _RETRY_SECONDS[min(failed.attempts, len(_RETRY_SECONDS)) - 1]
        need = OneObject(entry.space, entry.name, entry.type)
        is_due = failed.failed_at < max(self._options.since, self._options.asked_at - pause)
        if is_due and need not in self._options.failures:
            self.needs.setdefault(need, False)

    def require_consulted(self, nodes: Sequence[str], *, targets: bool = True) -> None:
        """The lineage of these objects is only as good as what is known of those that it asked about.

        Without `targets`, tables that a flow only writes are left out: none matters upstream of another.
        """
        asked = self._tables.consulted(self._visible(nodes), targets)
        if ABOUT_SPACES in asked:
            asked.remove(ABOUT_SPACES)
            self._rests_on(SpaceList(), self._tables.space_list[0] if self._tables.space_list else None)
        self._look_up([n for n in asked if not is_external(n) and self._may_read(n)])

    def require_part(self, space: str, section: Section) -> bool:
        """Note that the answer rests on all of a part. True if all of it has been listed."""
        if not self._visible_spaces([space]):
            return False
        checked_at, problems = self._tables.parts.get((space, section), (None, "[]"))
        self._rests_on(SpacePart(space, section), checked_at)
        for failed in self._tables.failed_reads.values():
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
        self._check_readable(space)
        whole = self.require_space(space)
        data = SpacePart(space, Section.DATA)
        if self.needs.get(data) is None and (space, Section.DATA) not in self._tables.parts:
            raise self._options.failures[data]
        if not whole and not self._tables.has_objects_in(space):
            reasons = [
                spot.reason
                for spot in _PROBLEMS.decode(self._tables.parts.get((space, Section.DATA), (0, "[]"))[1])
            ]
            if reasons.count(pb.GAP_REASON_DENIED) > 1:
                raise errors.PermissionDenied(
                    f"The tenant denies access to {space}. Check the name with list_spaces."
                )
            if reasons.count(pb.GAP_REASON_UNRESOLVED) > 1:
                raise errors.NotFound(f"The tenant has no space {space}. Check the name with list_spaces.")
        return whole

    def _check_readable(self, space: str) -> None:
        if not self._may_read(object_id(space, "")):
            raise errors.PermissionDenied(f"The settings or the policy do not let you read {space}.")

    def require_all_spaces(self, first: str | None = None) -> list[str]:
        """The spaces that the caller may read, with gaps for those that cannot be seen or named."""
        if first:
            self.require_space(first)
        checked_at, stored, exhaustive = self._tables.space_list or (None, "[]", True)
        self._rests_on(SpaceList(), checked_at)
        if checked_at is None and not first and SpaceList() in self._options.failures:
            raise self._options.failures[SpaceList()]
        listed = msgspec.json.decode(stored)
        if not exhaustive and self._options.allow_list is not None:
            listed = sorted(self._options.allow_list)
        elif not exhaustive:
            self.gap(
                pb.GAP_REASON_SPACES_UNLISTED,
                "spaces",
                "The tenant lists no spaces for this user, or only those open to consumption. "
                "Name the spaces in DSP_<ENV>_SPACES.",
            )
        names = dict.fromkeys(filter(None, [first, *listed]))
        spaces = self._visible_spaces(names)
        for space in spaces:
            self.require_space(space)
        return spaces

    def report_blind_spots(
        self, entries: Iterable[IndexEntry], columns: Callable[[str, str], bool] | None = None
    ) -> None:
        """Gaps for what these definitions hide. With `columns`, also for those columns of theirs."""
        for node, details in self.details([entry.id for entry in entries if entry.has_blind_spots]).items():
            for spot in details.blind_spots:
                if not spot.columns_only or (columns and columns(node, spot.column)):
                    self.gap(spot.reason, node, spot.detail)

    def report_possible_dependents(self, spaces: Iterable[str], types: Iterable[ObjectKind]) -> None:
        """An object whose links are not all known may refer to anything, and so may a deployed version."""
        spaces, types = self._visible_spaces(spaces), list(types)
        self._undeployed |= dict.fromkeys(
            self._tables.with_undeployed_changes(spaces, types, MAX_NAMED_UNDEPLOYED + 1)
        )
        self.report_blind_spots(self._tables.with_unknown_links(spaces, types))

    def report_unreadable(self, spaces: Sequence[str]) -> None:
        """Gaps for listed objects of which only the name is known."""
        entries = self._tables.with_unknown_links(self._visible_spaces(spaces), ALL_TYPES)
        self.report_blind_spots(entry for entry in entries if entry.state == ReadState.UNREADABLE)
