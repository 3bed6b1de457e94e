"""What it takes for a listing, a part of a space or an object to be known well enough."""

from collections.abc import Sequence
from dataclasses import replace

from datasphere_api.v1 import common_pb2 as pb
from datasphere_api.v1.graph_pb2 import EDGE_KIND_ACCESS_CONTROL, EDGE_KIND_DELTA, EDGE_KIND_WRITTEN_BY
from sap_backend.domain.ids import split_id
from sap_backend.domain.object_types import ALL_TYPES, TYPES_WITHOUT_LINEAGE, ObjectKind
from sap_backend.index.records import (
    PROBLEMS,
    TYPES_IN,
    IndexEntry,
    Listing,
    OneObject,
    Section,
    SpaceList,
    SpacePart,
    StoredListing,
    Unread,
)
from sap_backend.index.tables import FailedRead
from sap_backend.index.visibility import VisibleIndex
from sap_backend.sources.source import ReadState

_RETRY_SECONDS = (0, 5, 15, 60, 300)
"""The pause after each failure in a row to read an object."""
_GUESSED_SIZE = 5
"""Objects of one type in a space, until some space has been listed."""
_TYPE_NAMED_BY = {
    EDGE_KIND_DELTA: pb.OBJECT_TYPE_LOCAL_TABLES,
    EDGE_KIND_WRITTEN_BY: pb.OBJECT_TYPE_LOCAL_TABLES,
    EDGE_KIND_ACCESS_CONTROL: pb.OBJECT_TYPE_DATA_ACCESS_CONTROLS,
}


class Requirements(VisibleIndex):
    """The spaces and ids given to these methods are visible ones."""

    def _require_space_list(self) -> None:
        listed = self._tables.space_list
        self._rests_on(SpaceList(), listed[0] if listed else None, self._since(""))

    def _listing_since(self, space: str, kind: ObjectKind, listing: StoredListing | None) -> float:
        is_likely = not listing or listing.has_had_objects or _hides_lineage(kind, listing)
        return self._since(space, kind, bool(is_likely))

    def _require_listing(self, space: str, kind: ObjectKind, since: float = 0) -> bool:
        """The answer rests on which objects of a type exist. True if they are to be listed."""
        listing = self._tables.listings(space).get(kind)
        if listing and _hides_lineage(kind, listing):
            self._report_problems(space, listing.problems)
        since = max(since, self._listing_since(space, kind, listing))
        requests = 0 if kind == pb.OBJECT_TYPE_PACKAGES else 1  # SAP's CLI has no command for them.
        return self._rests_on(Listing(space, kind), listing and listing.listed_at, since, requests)

    def _report_problems(self, space: str, problems: str) -> None:
        for problem in PROBLEMS.decode(problems):
            self.gap(problem.reason, problem.subject or space, problem.detail)

    def _require_part(self, space: str, section: Section) -> bool:
        """The answer rests on all definitions of these types. True if all of them are known to have been named."""
        part, listings, is_whole = SpacePart(space, section), self._tables.listings(space), True
        for kind in TYPES_IN[section]:
            listing = listings.get(kind)
            will_be_listed = self._require_listing(space, kind)
            is_whole &= bool(listing and listing.whole_at and not _hides_lineage(kind, listing))
            since = self._listing_since(space, kind, listing)
            if listing and listing.may_hide_drafts and not self._is_being_read(part):
                self._may_hide_drafts[Listing(space, kind)] = listing.listed_at
            if listing and listing.unread:
                requests = self._requests_for(part)
                self._rests_on(part, listing.whole_at, since, requests)
                if listing.has_changes and listing.whole_at:
                    self._lacks(part, since, requests, is_new=False)
            elif will_be_listed and part not in self._options.failures:
                # The reading follows the listing, whether or not the question is asked again.
                wish = self.wishes[Listing(space, kind)]
                self._wish(part, replace(wish, requests=0 if listing else self._requests_for(part)))
        for failed in self._tables.failed_reads.values():
            if failed.entry.space == space and failed.entry.type in TYPES_IN[section]:
                self._retry(failed)
        return is_whole

    def _is_being_read(self, part: SpacePart) -> bool:
        """Then the part is a gap as it is, and its reading ends with the listings that rule out drafts."""
        listings = self._tables.listings(part.space)
        return any(listings[kind].has_changes for kind in TYPES_IN[part.section] if kind in listings)

    def _requests_for(self, part: SpacePart) -> float:
        if (wish := self.wishes.get(part)) and wish.requests:
            return wish.requests
        listings = self._tables.listings(part.space)
        unread = [
            listings[kind].unread if kind in listings else self._tables.usual_sizes.get(kind, _GUESSED_SIZE)
            for kind in TYPES_IN[part.section]
        ]
        reads, later_listings = sum(unread), sum(min(count, 1) for count in unread)
        if part.section is Section.DATA and self._options.pace.reads_in_bulk():
            reads = min(reads, 1)
        return reads + later_listings

    def _is_clean(self, space: str) -> bool:
        """The short way through a space that needs nothing, which is most of them."""
        whole_at = self._tables.clean_spaces.get(space)
        if whole_at is None or whole_at < self._since(space) or self._is_worth_a_check(whole_at):
            return False
        if any(at > whole_at for at in self._tables.outdated.get(space, {}).values()):
            return False
        if any(failed.entry.space == space for failed in self._tables.failed_reads.values()):
            return False
        self._note_age(whole_at, f"parts of the space {space}")
        return True

    def _look_up(self, nodes: Sequence[str]) -> tuple[dict[str, IndexEntry], list[str]]:
        """The entries found, and the ids that are known not to exist."""
        found = self._tables.stored_entries(nodes)
        missing = []
        listed_since: dict[tuple[str, ObjectKind], float] = {}
        for node in nodes:
            entry = found.get(node)
            if not entry or entry.state == ReadState.MISSING:
                missing += [node] if self._is_absent(node, entry) else []
                continue
            need = OneObject(entry.space, entry.name, entry.type)
            if failed := self._tables.failed_reads.get(node):
                self._retry(failed)
            elif entry.unread == Unread.DIFFERS:
                self._lacks(need, entry.checked_at, is_new=entry.state == ReadState.LISTED)
            elif entry.unread or not entry.is_listed:
                self._rests_on(need, entry.checked_at, self._since(entry.space, entry.type))
            listing = self._tables.listings(entry.space).get(entry.type)
            if listing and listing.may_hide_drafts and entry.read_at > listing.listed_at:
                self._may_hide_drafts[Listing(entry.space, entry.type)] = listing.listed_at
            if entry.type:
                # Only a listing tells whether the deployed version differs, and a recheck by it reads less.
                since = 0 if entry.is_listed else min(entry.checked_at, self._options.asked_at)
                listed_since[entry.space, entry.type] = max(
                    since, listed_since.get((entry.space, entry.type), 0)
                )
        for (space, kind), since in listed_since.items():
            self._require_listing(space, kind, since)
        return found, missing

    def _is_absent(self, node: str, miss: IndexEntry | None) -> bool:
        """A listing or a vain lookup proves nothing if it is older than a definition that names the object."""
        space, name = split_id(node)
        links = self._tables.links_naming(node)
        owners = self._tables.stored_entries([link.owner for link in links]).values()
        named_at = max((owner.stated_at for owner in owners), default=0)
        missed_at = miss.checked_at if miss and miss.checked_at >= named_at else None
        hints = (_TYPE_NAMED_BY[link.kind] for link in links if link.kind in _TYPE_NAMED_BY)
        need = OneObject(space, name, next(hints, pb.OBJECT_TYPE_UNSPECIFIED))
        if missed_at and missed_at >= self._since(space) and not self._is_worth_a_check(missed_at):
            self._note_age(missed_at, need)
            return True
        listings = self._tables.listings(space)
        tables = listings.get(pb.OBJECT_TYPE_LOCAL_TABLES)
        is_listed_since = len(listings) == len(ALL_TYPES) and all(
            listing.listed_at >= named_at for listing in listings.values()
        )
        # A listing leaves out a delta twin, which an unread table may have.
        if not missed_at and (not is_listed_since or (tables and tables.has_changes)):
            self._lacks(need, self._options.asked_at, len(ALL_TYPES), is_new=True)
            return False
        for kind in ALL_TYPES:
            self._require_listing(space, kind)
        return not any(_hides_lineage(kind, listing) for kind, listing in listings.items())

    def _retry(self, failed: FailedRead) -> None:
        entry = failed.entry
        need = OneObject(entry.space, entry.name, entry.type)
        self._note_age(entry.checked_at, need)
        self.gap(pb.GAP_REASON_UNAVAILABLE, entry.id, failed.detail)
        pause = _RETRY_SECONDS[min(failed.attempts, len(_RETRY_SECONDS)) - 1]
        if failed.failed_at < max(self._options.since, self._options.asked_at - pause):
            self._would_like(need, self._options.asked_at)


def _hides_lineage(kind: ObjectKind, listing: StoredListing) -> bool:
    return listing.problems != "[]" and kind not in TYPES_WITHOUT_LINEAGE
