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
