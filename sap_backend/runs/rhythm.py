"""When an object's next run is due and how long it should take, by its own history. Times are in seconds.

Schedules cannot be read through a published API, so the runs themselves are all there is to go by.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import accumulate, pairwise, takewhile
from statistics import median

MINUTE, HOUR, DAY, WEEK = 60, 3600, 86_400, 604_800

_LOOK_BACK = 200 * DAY
# A change to or from summer time moves a schedule by an hour.
_CLOCK_CHANGE = 65 * MINUTE
_MIN_GRACE = 2 * HOUR
_SATURDAY_AND_SUNDAY = {5, 6}
MIN_DURATIONS = 3


@dataclass(frozen=True, slots=True)
class NextRun:
    """For a load at 02:00 on weekdays, after Friday's run: `due` is Monday 02:00, and `late` three hours on."""

    due: float
    late: float
    """It is overdue from then on."""
    doubtful: float
    """From then until `late`, the history is too short to tell a pause from a fault."""
    earliest: float
    """No run is expected before."""
    interval: float


def next_run(starts: Sequence[float]) -> NextRun | None:
    """None if `starts`, oldest first, are too few or keep no rhythm."""
    starts = [start for start in starts if start > starts[-1] - _LOOK_BACK]
    gaps = [later - earlier for earlier, later in pairwise(starts)]
    if len(gaps) < 2 or not sum(gaps):
        return None
    return _by_time_of_week(starts, median(gaps)) or _by_interval(starts, gaps)


def _by_time_of_week(starts: Sequence[float], interval: float) -> NextRun | None:
    """A time of the week is a slot if it had a run last week, and in two of the three weeks before."""
    last, tolerance = starts[-1], min(interval / 6, 2 * HOUR)

    def ran_about(moment: float) -> bool:
        position = bisect_left(starts, moment - tolerance)
        return position < len(starts) and starts[position] <= moment + tolerance

    last_week = starts[bisect_left(starts, last - WEEK + 1) :]
    slots = [start for start in last_week if sum(ran_about(start - n * WEEK) for n in (1, 2, 3)) >= 2]
    # Runs at random times hit a few slots by chance.
    if len(slots) < 0.7 * len(last_week):
        return None
    due = next((slot + WEEK for slot in slots if slot + WEEK > last + max(tolerance, _CLOCK_CHANGE)), None)
    if due is None:
        return None
    late = due + _grace(interval)
    return NextRun(due, late, late, min(due - tolerance, last + 0.9 * interval), interval)


def _by_interval(starts: Sequence[float], gaps: Sequence[float]) -> NextRun | None:
    """For what the week does not explain, such as a monthly load, and for histories under three weeks."""
    last, span = starts[-1], sum(gaps)
    if not (regular := _regular_gaps(gaps)):
        return None
    interval = median(regular)

    # The longest pause so far may be a weekend or a night, so it is allowed again.
    allowed = max(gaps)
    weekdays = {datetime.fromtimestamp(start, UTC).weekday() for start in starts}
    if _is_month(interval):  # "The first Monday" comes after four or five weeks.
        keeps_weekday = all(abs(gap - round(gap / WEEK) * WEEK) < DAY / 2 for gap in regular)
        allowed = max(allowed, 35 * DAY if keeps_weekday else 31 * DAY)
    doubtful = late = last + allowed + _grace(allowed)
    if span < 8 * DAY and interval < 2 * DAY and not weekdays >= _SATURDAY_AND_SUNDAY:
        late = max(late, last + interval + 3 * DAY)  # It may be its first weekend.
    return NextRun(last + interval, late, doubtful, last + 0.9 * min(regular), interval)


def _regular_gaps(gaps: Sequence[float]) -> list[float]:
    """The gaps that a schedule explains, if there are enough of them."""

    def like(usual: float, tolerance: float = 0.15) -> list[float]:
        return [g for g in gaps if abs(g - usual) <= tolerance * usual or (_is_month(usual) and _is_month(g))]

    # Most gaps are alike, whatever the nights and weekends between them take.
    alike = like(median(gaps))
    if len(alike) >= max(4, 0.6 * len(gaps)):
        return alike
    # Or most of the time lies in gaps that are, whatever reruns add. Just two must be very much alike.
    ordered = sorted(gaps)
    usual = ordered[bisect_left(list(accumulate(ordered)), sum(gaps) / 2)]
    alike = like(usual)
    is_enough = len(alike) >= 3 or len(like(usual, 0.02)) == 2
    return alike if is_enough and sum(alike) >= 0.6 * sum(gaps) else []


def _is_month(gap: float) -> bool:
    return 27 * DAY <= gap <= 36 * DAY


def _grace(interval: float) -> float:
    return max(_MIN_GRACE, interval / 8)


def hangs_after(durations: Sequence[float]) -> float | None:
    """How long a run may take, given those of its good runs. The longest counts, as it may be the month's end."""
    if not durations:
        return None
    longest = max(durations)
    if len(durations) < MIN_DURATIONS:
        return max(10 * longest, 12 * HOUR)
    return max(2 * longest, longest + 30 * MINUTE)


@dataclass(frozen=True, slots=True)
class Slowdown:
    usual: float
    runs: int
    """How many of the newest runs were slow."""


def slowdown(durations: Sequence[float]) -> Slowdown | None:
    """Whether the newest of `durations`, oldest first, take over twice what they did.

    A load may always be slow on Sundays. So slow runs count only if they are slower, or more in a row, than before.
    """
    if len(durations) <= MIN_DURATIONS:
        return None
    usual = median(durations[: max(len(durations) // 2, MIN_DURATIONS)])
    limit = max(2 * usual, usual + 5 * MINUTE)
    streak = sum(1 for _ in takewhile(lambda duration: duration > limit, reversed(durations)))
    if not streak:
        return None
    before = durations[:-streak]
    longest_streak = max(accumulate(before, lambda count, taken: (count + 1) * (taken > limit), initial=0))
    if durations[-1] > 1.5 * max(before) or streak > max(2 * longest_streak, 2):
        return Slowdown(usual, streak)
    return None


def in_words(seconds: float) -> str:
    for unit, name in ((DAY, "days"), (HOUR, "h"), (MINUTE, "min")):
        if seconds >= 2 * unit:
            return f"{seconds / unit:.0f} {name}"
    return f"{seconds:.0f} s"
