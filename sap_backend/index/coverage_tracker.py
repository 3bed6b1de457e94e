"""How old each thing may be, and what one question lacked: needs for the crawler, and gaps for the reply."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass

from datasphere_api.plain import spell
from datasphere_api.v1 import common_pb2 as pb
from sap_backend.domain import errors
from sap_backend.domain.coverage import coverage_of
from sap_backend.domain.ids import object_id
from sap_backend.index.pace import Pace, in_words
from sap_backend.index.records import LONG_AGO, Listing, Need, OneObject, Patience, SpaceList, SpacePart, Wish
from sap_backend.index.tables import IndexTables

OWN_SPACE_SECONDS = 60
RECENT_SECONDS = 600
"""Past this age a reply says what is old, and what is quick to check is checked."""

_MAX_NAMED_UNDEPLOYED = 5
_PASSING = (pb.GAP_REASON_INDEXING, pb.GAP_REASON_STALE, pb.GAP_REASON_UNAVAILABLE, pb.GAP_REASON_DENIED)


@dataclass(frozen=True, slots=True)
class ViewOptions:
    """How one call may use the index."""

    readable_spaces: frozenset[str] | None
    """None when nothing limits them."""
    allow_list: frozenset[str] | None
    asked_at: float
    since: float
    """Anything checked before this time is a gap."""
    tenant_since: float
    """The same, for other spaces in a question about all. It is earlier when a refresh is joined."""
    failures: Mapping[Need, errors.BackendError]
    pace: Pace
    is_refresh: bool = False
    waits_for_rechecks: bool = False
    knows_changes: bool = False
    """The source tells what has changed, so nothing else ages."""


class CoverageTracker:
    def __init__(self, tables: IndexTables, options: ViewOptions) -> None:
        self.needs: dict[Need, bool] = {}
        """What is missing or old. True where nothing at all is known."""
        self.wishes: dict[Need, Wish] = {}
        self.is_about_all_spaces = False
        self._tables = tables
        self._options = options
        self._own_spaces: dict[str, float] = {}
        """Those that the question is about, each with the time before which a check will not do."""
        self._checked_now: set[str] = set()
        self._oldest = time.time()
        self._oldest_part = ""
        self._gaps: dict[tuple[pb.GapReason.ValueType, str], str | Wish] = {}
        self._undeployed: dict[str, None] = {}
        self._may_hide_drafts: dict[Listing, float] = {}
        """Listings that are older than a definition which the answer uses, each with its time."""

    def gap(self, reason: pb.GapReason.ValueType, subject: str, detail: str = "") -> None:
        self._gaps.setdefault((reason, subject), detail[:300])

    def coverage(self) -> pb.Coverage:
        self._rule_out_drafts()
        waits = {is_direct: self._seconds_left(is_direct) for is_direct in (True, False)}

        def words(reason: int, detail: str | Wish) -> str:
            if isinstance(detail, str):
                return detail
            seconds = waits[detail.is_direct]
            doing = "Still being read" if reason == pb.GAP_REASON_INDEXING else "Being rechecked"
            # A command's backend ends with the command, and its work with it.
            return f"{doing}, for {in_words(seconds)} more. Ask again, or run `datasphere-backend index`."

        # What hides whole spaces comes first, so that the cut never drops it for a lesser gap.
        found = sorted(self._gaps.items(), key=lambda gap: gap[0][0] not in _PASSING)
        gaps = (pb.Gap(reason=why, subject=what, detail=words(why, said)) for (why, what), said in found)
        return coverage_of(gaps, self._oldest, self._oldest_in_words())

    def warnings(self) -> list[str]:
        """For the reply, if objects on its way have undeployed changes."""
        if not self._undeployed:
            return []
        named = ", ".join(list(self._undeployed)[:_MAX_NAMED_UNDEPLOYED])
        more = " and others" if len(self._undeployed) > _MAX_NAMED_UNDEPLOYED else ""
        return [
            f"Undeployed changes in {named}{more}. Lineage follows both versions, and an edge that only one "
            "has says which. Columns and formulas are those of the saved version."
        ]

    def _rule_out_drafts(self) -> None:
        """Only once a walk has read all its objects, or each of its levels would cost a listing."""
        if not any(is_new and isinstance(need, OneObject) for need, is_new in self.needs.items()):
            for need, listed_at in self._may_hide_drafts.items():
                self._lacks(need, math.nextafter(listed_at, math.inf), is_new=True)

    def _seconds_left(self, is_direct: bool) -> float:
        """Direct needs go first. A recheck of other spaces slows down while nobody waits."""
        wishes = [wish for wish in self.wishes.values() if wish.is_direct or not is_direct]
        seconds = self._options.pace.seconds_for(sum(wish.requests for wish in wishes))
        is_swept = not is_direct and all(w.is_direct or w.patience is Patience.BRIEF for w in wishes)
        return seconds * 4 if is_swept else seconds

    def _oldest_in_words(self) -> str:
        age = time.time() - self._oldest
        if age <= RECENT_SECONDS:
            return ""
        when = "at an unknown time" if self._oldest == LONG_AGO else f"{in_words(age)} ago"
        return f"Last checked {when}: {self._oldest_part}. refresh=true checks everything now."

    def _is_about(self, space: str) -> None:
        if not self._options.knows_changes:
            self._own_spaces[space] = self._options.asked_at - OWN_SPACE_SECONDS

    def _is_direct(self, space: str) -> bool:
        return not self.is_about_all_spaces or space in self._own_spaces or space in self._checked_now

    def _since(self, space: str, kind: int = 0, is_likely: bool = True) -> float:
        """When a space, or one type in it, must have been checked. A type that it never had is not likely."""
        options = self._options
        since = options.since if self._is_direct(space) else options.tenant_since
        if space in self._checked_now:
            since = options.asked_at
        elif is_likely and space in self._own_spaces:
            since = max(since, self._own_spaces[space])
        if outdated := self._tables.outdated.get(space):
            since = max(since, outdated.get(0, 0), outdated.get(kind, 0))
        return since

    def _is_worth_a_check(self, checked_at: float) -> bool:
        """A tenant that can be checked whole within seconds is, though its age is no gap yet."""
        options = self._options
        if options.knows_changes or checked_at >= options.asked_at - RECENT_SECONDS:
            return False
        return self._tables.listing_count < options.pace.quick_requests

    def _note_age(self, checked_at: float, part: Need | str) -> None:
        if checked_at < self._oldest and not self._options.knows_changes:
            self._oldest = checked_at
            match part:
                case Listing():
                    self._oldest_part = f"the {spell(pb.ObjectType, part.type)} of {part.space}"
                case SpaceList():
                    self._oldest_part = "the list of spaces"
                case SpacePart() | OneObject():
                    self._oldest_part = _subject(part)
                case str():
                    self._oldest_part = part

    def _rests_on(self, need: Need, checked_at: float | None, since: float, requests: float = 1) -> bool:
        """Note that the answer rests on something checked then, or never. True if that makes it a need."""
        if checked_at is not None:
            self._note_age(checked_at, need)
        if checked_at is None or checked_at < since:
            return self._lacks(need, since, requests, is_new=checked_at is None)
        if self._is_worth_a_check(checked_at):
            return self._would_like(need, self._options.asked_at - RECENT_SECONDS, requests)
        return False

    def _lacks(self, need: Need, since: float, requests: float = 1, *, is_new: bool) -> bool:
        """A need and its gap. False if meeting it has failed in this call."""
        if failure := self._options.failures.get(need):
            self.gap(pb.GAP_REASON_UNAVAILABLE, _subject(need), failure.message)
            return False
        is_direct = isinstance(need, SpaceList) or self._is_direct(need.space)
        if is_new or self._options.waits_for_rechecks or _space_of(need) in self._checked_now:
            patience = Patience.WHOLE_CALL
        else:
            patience = Patience.FOR_A_RECHECK if is_direct else Patience.BRIEF
        wish = self._wish(need, Wish(since, requests, is_direct, patience))
        self.needs[need] |= is_new
        self._gaps.setdefault(
            (pb.GAP_REASON_INDEXING if is_new else pb.GAP_REASON_STALE, _subject(need)), wish
        )
        return True

    def _would_like(self, need: Need, since: float, requests: float = 1) -> bool:
        """A need that is worth a short wait and no gap."""
        if need in self._options.failures:
            return False
        self._wish(need, Wish(since, requests, self._is_direct(_space_of(need)), Patience.BRIEF))
        return True

    def _wish(self, need: Need, wish: Wish) -> Wish:
        if other := self.wishes.get(need):
            wish = Wish(
                max(wish.since, other.since),
                max(wish.requests, other.requests),
                wish.is_direct or other.is_direct,
                max(wish.patience, other.patience),
            )
        self.wishes[need] = wish
        self.needs.setdefault(need, False)
        return wish


def _space_of(need: Need) -> str:
    return "" if isinstance(need, SpaceList) else need.space


def _subject(need: Need) -> str:
    return object_id(need.space, need.name) if isinstance(need, OneObject) else _space_of(need) or "spaces"
