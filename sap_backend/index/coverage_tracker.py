"""What one question lacked: needs for the crawler, and gaps and warnings for the reply."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from datasphere_api.v1 import common_pb2 as pb
from sap_backend.domain import errors
from sap_backend.domain.coverage import coverage_of
from sap_backend.domain.ids import object_id
from sap_backend.index.records import (
    Need,
    OneObject,
    SpaceList,
    SpacePart,
)

MAX_NAMED_UNDEPLOYED = 5


@dataclass(frozen=True, slots=True)
class ViewOptions:
    """How one call may use the index."""

    readable_spaces: frozenset[str] | None
    """None when nothing limits them."""
    allow_list: frozenset[str] | None
    asked_at: float
    since: float
    """Anything checked before this time is old."""
    failures: Mapping[Need, errors.BackendError]


class CoverageTracker:
    def __init__(self, options: ViewOptions) -> None:
        self.needs: dict[Need, bool] = {}
        """What is missing or old, most urgent first. True where nothing at all is known."""
        self._options = options
        self._oldest = time.time()
        self._gaps: dict[tuple[pb.GapReason.ValueType, str], str] = {}
        self._noted: set[Need] = set()
        self._undeployed: dict[str, None] = {}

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
        gaps = (pb.Gap(reason=why, subject=what, detail=detail) for (why, what), detail in found)
        return coverage_of(gaps, self._oldest)

    def warnings(self) -> list[str]:
        """For the reply, if objects that could matter to it have undeployed changes."""
        if not self._undeployed:
            return []
        named = ", ".join(list(self._undeployed)[:MAX_NAMED_UNDEPLOYED])
        more = " and others" if len(self._undeployed) > MAX_NAMED_UNDEPLOYED else ""
        return [
            f"Undeployed changes in {named}{more}. This answer follows the saved versions; "
            "the deployed ones may use other objects or columns."
        ]

    def _rests_on(self, need: Need, checked_at: float | None) -> None:
        """Note that the answer rests on something checked then, or never. If that is too old, it is a need."""
        if checked_at is not None:
            self._oldest = min(self._oldest, checked_at)
        if (checked_at is not None and checked_at >= self._options.since) or need in self._noted:
            return
        self._noted.add(need)
        match need:
            case SpaceList():
                subject = "spaces"
            case SpacePart():
                subject = need.space
            case OneObject():
                subject = object_id(need.space, need.name)
        if failure := self._options.failures.get(need):
            self.gap(pb.GAP_REASON_UNAVAILABLE, subject, failure.message)
            return
        self.needs[need] = checked_at is None
        if checked_at is None:
            self.gap(pb.GAP_REASON_INDEXING, subject, "Still being read. Ask again.")
        else:
            self.gap(pb.GAP_REASON_STALE, subject, "Being rechecked. Ask again, or pass refresh=true.")
