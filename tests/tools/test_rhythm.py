"""Overdue and slow, at any moment of the year."""

import random
from datetime import UTC, datetime, timedelta
from itertools import accumulate

import pytest

from sap_backend.runs.rhythm import DAY, HOUR, next_run, slowdown
from tests.support.schedules import MONTHLY, RHYTHMS, start_times


def histories(rhythm, days=None):
    """Seeded ones that end anywhere in a year, changes of the clock included."""
    rng = random.Random(rhythm)
    for _ in range(120):
        now = datetime(2027, 1, 1, tzinfo=UTC) + timedelta(days=rng.uniform(0, 365))
        yield [start.timestamp() for start in start_times(rhythm, rng, now, days)], now.timestamp()


@pytest.mark.parametrize("rhythm", RHYTHMS)
def test_a_load_that_keeps_its_rhythm_is_never_late_and_one_that_stops_is(rhythm):
    for starts, now in histories(rhythm):
        assert now <= next_run(starts).late < starts[-1] + RHYTHMS[rhythm][1] * DAY


@pytest.mark.parametrize("rhythm", [rhythm for rhythm in RHYTHMS if rhythm not in MONTHLY])
@pytest.mark.parametrize("days", [2, 4, 6, 9, 13, 17])
def test_a_short_history_raises_no_false_alarm(rhythm, days):
    for starts, now in histories(rhythm, days):
        assert not (expected := next_run(starts)) or now <= expected.late


@pytest.mark.parametrize("rhythm", ["daily", "weekdays", "office hours"])
@pytest.mark.parametrize("days", [9, 13, 17])
def test_a_short_history_is_enough_for_a_load_that_has_stopped_for_days(rhythm, days):
    for starts, _ in histories(rhythm, days):
        assert next_run(starts).late < starts[-1] + 4.2 * DAY


def daily_runs(keeps, days=150):
    """At 02:00 on the days of 2027 that `keeps` picks."""
    first = datetime(2027, 1, 1, 2, tzinfo=UTC)
    return [day.timestamp() for n in range(days) if keeps(day := first + timedelta(days=n))]


@pytest.mark.parametrize(
    "days_of_month", [range(1, 26), range(1, 32, 2), range(1, 6), range(28, 32), (1, 15), (1, 8, 15, 22)]
)
def test_a_load_on_certain_days_of_the_month_is_never_late(days_of_month):
    starts = daily_runs(lambda day: day.day in days_of_month, days=450)
    for known, coming in enumerate(starts):
        if coming > starts[0] + 95 * DAY:
            assert coming <= next_run(starts[:known]).late < coming + 35 * DAY


@pytest.mark.parametrize("days_out", [1, 9, 20])
@pytest.mark.parametrize("every", [1, 3])
def test_an_earlier_holiday_or_outage_gives_no_all_clear_for_a_load_that_stops(every, days_out):
    starts = daily_runs(lambda day: day.toordinal() % every == 0)
    back_at = starts[0] + 70 * DAY
    starts = [start for start in starts if not back_at - days_out * DAY <= start < back_at]
    for known, missed in enumerate(starts):
        if missed > back_at + every * DAY:
            expected = next_run(starts[:known])
            assert missed < expected.doubtful <= missed + every * 3 * HOUR
            assert expected.late == expected.doubtful or missed < back_at + 75 * DAY
    assert expected.late == expected.doubtful


def test_a_rerun_before_the_clock_changed_is_no_slot_of_its_own():
    days = daily_runs(lambda _: True, days=30)
    starts = [day + (hour - (day > days[-3])) * HOUR for day in days for hour in (0, 8)]
    starts = sorted([*starts, days[-8] + 8.5 * HOUR])
    assert next_run(starts).doubtful > starts[-1] + 16 * HOUR


def test_runs_by_hand_do_not_put_off_a_weekly_load():
    starts = daily_runs(lambda day: day.weekday() == 6)
    assert next_run([*starts, starts[-1] + 2.3 * DAY, starts[-1] + 5.4 * DAY]).due == starts[-1] + 7 * DAY


def test_a_weekday_load_in_its_third_week_is_in_doubt_on_the_morning_that_it_is_missed():
    starts = daily_runs(lambda day: day.weekday() < 5, days=19)  # Until a Tuesday.
    assert next_run(starts).doubtful == starts[-1] + DAY + 3 * HOUR


def test_a_weekday_load_is_missed_on_the_same_morning():
    first = datetime(2027, 2, 1, 2, tzinfo=UTC).timestamp()  # A Monday.
    starts = [first + day * DAY for day in range(23) if day % 7 < 5]
    assert next_run(starts).late == starts[-1] + DAY + 3 * HOUR


def test_runs_by_hand_seldom_pass_for_a_rhythm():
    rng = random.Random(1)
    random_starts = (list(accumulate(rng.expovariate(1 / (2 * DAY)) for _ in range(20))) for _ in range(200))
    assert sum(next_run(starts) is not None for starts in random_starts) <= 4


@pytest.mark.parametrize(
    ("minutes", "slow_runs"),
    [
        ([10] * 20 + [35], 1),
        ([10 + 1.5 * day for day in range(30)], 9),
        ([10] * 20 + [25] * 4, 4),
        ([10] * 20 + [18], None),
        ([0.1] * 20 + [2], None),
        (([10] * 6 + [60]) * 4, None),
        (([10] * 5 + [60, 60]) * 4, None),
        ([10] * 20 + [35, 10], None),
    ],
)
def test_slow_is_twice_the_usual_and_worse_than_what_recurs(minutes, slow_runs):
    slow = slowdown([60 * taken for taken in minutes])
    assert (slow and slow.runs) == slow_runs
