"""What an answer could not see, in the form that replies give it."""

from collections.abc import Iterable

from datasphere_api.v1.common_pb2 import GAP_REASON_MORE_GAPS, Coverage, Gap
from sap_backend.domain.times import iso

_MAX_GAPS = 25


def coverage_of(gaps: Iterable[Gap], as_of: float, oldest_check: str = "") -> Coverage:
    return merged(Coverage(as_of=iso(as_of), oldest_check=oldest_check, gaps=gaps))


def merged(*parts: Coverage, max_gaps: int = _MAX_GAPS) -> Coverage:
    """Gaps past `max_gaps` are only counted."""
    found = [gap for part in parts for gap in part.gaps]
    left_out = sum(int(gap.subject.split()[0]) for gap in found if gap.reason == GAP_REASON_MORE_GAPS)
    gaps = list(
        {(g.reason, g.subject, g.detail): g for g in found if g.reason != GAP_REASON_MORE_GAPS}.values()
    )
    left_out += len(gaps[max_gaps:])
    more = [Gap(reason=GAP_REASON_MORE_GAPS, subject=f"{left_out} more")] if left_out else []
    oldest = min(parts, key=lambda part: part.as_of)
    return Coverage(
        as_of=oldest.as_of,
        oldest_check=oldest.oldest_check,
        complete=not found,
        gaps=_kept(gaps, max_gaps) + more,
    )


def _kept(gaps: list[Gap], count: int) -> list[Gap]:
    """The first ones, but with one of each reason, so that a gate on a reason cannot miss it."""
    first_of_reason = {gap.reason: position for position, gap in reversed(list(enumerate(gaps)))}.values()
    ranked = sorted(range(len(gaps)), key=lambda position: position not in first_of_reason)
    return [gaps[position] for position in sorted(ranked[:count])]


def in_environment(name: str, coverage: Coverage) -> Coverage:
    """For an answer about two environments: each gap says which it is in."""
    for gap in coverage.gaps:
        if gap.reason != GAP_REASON_MORE_GAPS:
            gap.detail = f"In {name}: {gap.detail}"
    return coverage
