"""When an object's next run is due and how long it should take, by its own history. Times are in seconds.

Schedules cannot be read through a published API, so the runs themselves are all there is to go by.
"""

import math
from bisect import bisect_left
from calendar import monthrange
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise, takewhile
from statistics import median, median_high

from sap_backend.domain.times import from_seconds

MINUTE, HOUR, DAY, WEEK = 60, 3600, 86_400, 604_800

_LOOK_BACK = 200 * DAY
# A change to or from summer time moves a schedule by an hour.
_CLOCK_CHANGE = 65 * MINUTE
_MIN_GRACE = 2 * HOUR
_MONTH, _MONTHS_DIFFER_BY = 30.4 * DAY, 3 * DAY
_MAX_RUNS_BY_HAND = 3
_SATURDAY_AND_SUNDAY = {5, 6}
_MIN_DURATIONS = 3


@dataclass(frozen=True, slots=True)
class NextRun:
    """For a load at 02:00 on weekdays, after Friday's run: `due` is Monday 02:00, and `late` three hours on."""

    due: float
    late: float
    """It is overdue from then on."""
    doubtful: float
    """From then until `late`, the history cannot tell a pause from a fault."""
    earliest: float
    """No run is expected before."""
    interval: float


def next_run(starts: Sequence[float]) -> NextRun | None:
    """None if `starts`, oldest first, are too few or keep no rhythm."""
    starts = [start for start in starts if start > starts[-1] - _LOOK_BACK]
    gaps = _gaps(starts)
    if len(gaps) < 2 or not sum(gaps):
        return None
    return _by_time_of_week(starts, gaps) or _by_interval(starts, gaps)


def _by_time_of_week(starts: Sequence[float], gaps: Sequence[float]) -> NextRun | None:
    """A time of the week is a slot if it had a run last week, and in two of the three weeks before."""
    last, interval = starts[-1], median(gaps)
    tolerance = min(interval / 6, 2 * HOUR)
    # Runs on the odd days of the month meet the same weekdays now and then.
    if 1.5 * DAY < interval < 6 * DAY and len(_like(interval, gaps)) >= 0.85 * len(gaps):
        return None

    def between(first: float, end: float) -> Sequence[float]:
        return starts[bisect_left(starts, first) : bisect_left(starts, end)]

    def weeks_with_a_run(moment: float) -> int:
        earlier = (moment - weeks * WEEK for weeks in (1, 2, 3))
        return sum(bool(between(then - tolerance, then + tolerance)) for then in earlier)

    last_week = between(last - WEEK + 1, last + 1)
    slots = [start for start in last_week if weeks_with_a_run(start) >= 2]
    by_hand = len(last_week) - len(slots)
    # Runs at random times hit a few slots by chance, but hardly one for four weeks.
    is_proven = by_hand <= _MAX_RUNS_BY_HAND and any(weeks_with_a_run(slot) == 3 for slot in slots)
    if len(slots) < 0.7 * len(last_week) and not is_proven:
        return None
    # The last run's own slot may lie further off than others, by a change of the clock and a rerun together.
    after_last = last + max(1.5 * tolerance, _CLOCK_CHANGE)
    due = next((slot + WEEK for slot in slots if slot + WEEK > after_last), None)
    if due is None:
        return None

    # A time that had a run only in some weeks may be no slot, or one that met a holiday or an outage.
    lapsed = [
        start + weeks * WEEK
        for weeks in range(1, 6)
        for start in between(after_last - weeks * WEEK, due - tolerance - weeks * WEEK)
        if weeks_with_a_run(start)
    ]
    first, grace = min([due, *lapsed]), _grace(interval)
    late = due + grace
    if (pause := _monthly_pause(starts)) > max(_gaps([*slots, slots[0] + WEEK])) + grace:
        late = max(late, last + pause + _MONTHS_DIFFER_BY + grace)
    return NextRun(due, late, first + grace, min(first - tolerance, last + 0.9 * interval), interval)


def _monthly_pause(starts: Sequence[float]) -> float:
    """How long it has paused after this day of the month, as a load on the days 1 to 25 does after the 25th."""
    last, day = starts[-1], _day_of_month(starts[-1])
    pauses: dict[int, float] = {}
    for start, following in pairwise(starts[bisect_left(starts, last - 95 * DAY) :]):
        pause, months = following - start, round((last - start) / _MONTH)
        if months and pause > DAY / 2 and day & _day_of_month(start):
            pauses[months] = max(pauses.get(months, 0), pause)
    return median_high(pauses.values()) if pauses else 0


def _day_of_month(moment: float) -> set[int]:
    """Counted from the month's start and from its end: 25 January is {25, -6}."""
    day = from_seconds(moment)
    return {day.day, day.day - monthrange(day.year, day.month)[1]}


def _by_interval(starts: Sequence[float], gaps: Sequence[float]) -> NextRun | None:
    """For what the week does not explain, such as a monthly load, and for histories under three weeks."""
    last, span = starts[-1], sum(gaps)
    if not (regular := _regular_gaps(gaps)):
        return None
    interval = median(regular)

    # A pause that has come twice is part of the rhythm. One that came once may be a first weekend, or an outage.
    # If it has not come again within a month, it was an outage.
    usual = max(sorted(gaps)[-2], *regular)
    if _is_month(interval):  # "The first Monday" comes after four or five weeks.
        keeps_weekday = all(abs(gap - round(gap / WEEK) * WEEK) < DAY / 2 for gap in regular)
        usual = max(usual, 35 * DAY if keeps_weekday else 31 * DAY)
    recent = (gap for gap, end in zip(gaps, starts[1:], strict=True) if end > last - 36 * DAY)
    allowed = max(usual, *recent)
    doubtful, late = last + usual + _grace(usual), last + allowed + _grace(allowed)
    if allowed > WEEK + DAY and not _is_month(interval):  # It may wait for a day of the month.
        late += _MONTHS_DIFFER_BY

    weekdays = {from_seconds(start).weekday() for start in starts}
    if span < DAY:  # It may run on one day in a month.
        late = math.inf
    elif span < 8 * DAY and interval < 2 * DAY and not weekdays >= _SATURDAY_AND_SUNDAY:
        late = max(late, last + interval + 3 * DAY)  # It may be its first weekend.
    elif WEEK < span < 3 * WEEK and interval < WEEK:  # It is not yet certain to repeat last week.
        last_week = starts[bisect_left(starts, last - WEEK + _CLOCK_CHANGE)]
        doubtful = min(doubtful, last_week + WEEK + _grace(interval))
    return NextRun(last + interval, late, doubtful, last + 0.9 * min(regular), interval)


def _gaps(starts: Sequence[float]) -> list[float]:
    return [later - earlier for earlier, later in pairwise(starts)]


def _like(usual: float, gaps: Sequence[float], tolerance: float = 0.15) -> list[float]:
    return [g for g in gaps if abs(g - usual) <= tolerance * usual or (_is_month(usual) and _is_month(g))]


def _regular_gaps(gaps: Sequence[float]) -> list[float]:
    """The gaps that a schedule explains, if there are enough of them."""
    # Most gaps are alike, whatever the nights and weekends between them take.
    alike = _like(median(gaps), gaps)
    if len(alike) >= max(4, 0.6 * len(gaps)):
        return alike
    # Or most of the time lies in gaps that are, whatever reruns add. Just two must be very much alike.
    ordered = sorted(gaps)
    usual = ordered[bisect_left(list(accumulate(ordered)), sum(gaps) / 2)]
    alike = _like(usual, gaps)
    is_enough = len(alike) >= 3 or len(_like(usual, gaps, 0.02)) == 2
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
    if len(durations) < _MIN_DURATIONS:
        return max(10 * longest, 12 * HOUR)
    return max(2 * longest, longest + 30 * MINUTE)


def may_hang(elapsed: float, durations: Sequence[float]) -> bool:
    """Whether the history is too short to clear a run, or only one run clears it, which may itself have hung."""
    return len(durations) < _MIN_DURATIONS or elapsed > (hangs_after(sorted(durations)[:-1]) or 0)


@dataclass(frozen=True, slots=True)
class Slowdown:
    usual: float
    runs: int
    """How many of the newest runs were slow."""


def slowdown(durations: Sequence[float]) -> Slowdown | None:
    """Whether the newest of `durations`, oldest first, take over twice what they did.

    A load may always be slow on Sundays. So slow runs count only if they are slower, or more in a row, than before.
    """
    if len(durations) <= _MIN_DURATIONS:
        return None
    usual = median(durations[: max(len(durations) // 2, _MIN_DURATIONS)])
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
