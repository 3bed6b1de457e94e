"""Rechecks a large tenant in the background while the index is in use: evenly, and no faster than it must."""

import asyncio
import contextlib
import contextvars
import sqlite3
import time
from typing import NamedTuple

from datasphere_api.v1.common_pb2 import GAP_REASON_UNAVAILABLE, OBJECT_TYPE_PACKAGES
from sap_backend.domain.errors import BackendError
from sap_backend.index.coverage_tracker import RECENT_SECONDS
from sap_backend.index.database import Database
from sap_backend.index.jobs import Jobs
from sap_backend.index.pace import Pace
from sap_backend.index.records import (
    PROBLEMS,
    SECTION_OF,
    Listing,
    Need,
    Patience,
    SpaceList,
    SpacePart,
    Wish,
    credible,
)
from sap_backend.plumbing.concurrency import BackgroundTasks

# Each leaves room under what the manual promises: 30 minutes, four hours, and 30 idle minutes.
_BUSY_PERIOD = 27 * 60
_QUIET_PERIOD = 230 * 60
_IDLE_SECONDS = 25 * 60

_BUSY_FOR_SECONDS = 4 * 86400
"""How long a change makes its space a busy one. It spans a weekend."""
_TICK_SECONDS = 20


class _Check(NamedTuple):
    checked_at: float
    need: SpaceList | Listing
    is_busy: bool
    is_read_whole: bool = False


class Sweep:
    """Each listing is due again after its period. The sweep goes at the lowest steady rate that meets every date.

    With 100 listings due in an hour and 100 more in four, that is 100 an hour for now, oldest first.
    """

    def __init__(
        self, database: Database, jobs: Jobs, pace: Pace, allow_list: frozenset[str] | None, max_age: float
    ) -> None:
        self._database = database
        self._jobs = jobs
        self._pace = pace
        self._allow_list = allow_list
        self._max_age = max_age
        self._tasks = BackgroundTasks()
        self._running: asyncio.Task[None] | None = None
        self._used_at = self._in_use_since = 0.0
        self._credit = {True: 0.0, False: 0.0}
        """Checks that may be made now, of busy listings and of quiet ones."""
        self._tried_at: dict[Need, float] = {}

    def note_use(self) -> None:
        if self._is_idle():
            self._in_use_since = time.time()
        self._used_at = time.time()
        if not self._running or self._running.done():
            self._running = contextvars.Context().run(self._tasks.start, self._run())

    async def close(self) -> None:
        await self._tasks.cancel()

    def _is_idle(self) -> bool:
        return abs(time.time() - self._used_at) > _IDLE_SECONDS

    async def _run(self) -> None:
        started: set[asyncio.Future[BackendError | None]] = set()
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            if self._is_idle():
                self._jobs.drop_patient()
                return
            # While a fill has the budget, the sweep waits behind it and plans nothing more.
            if len(started := {outcome for outcome in started if not outcome.done()}) <= _TICK_SECONDS:
                with contextlib.suppress(BackendError):  # The next question reports an unusable index.
                    wishes = await self._database.read(self._plan)
                    started |= {job.outcome for job in self._jobs.start(wishes, for_a_person=False).values()}

    def _plan(self, db: sqlite3.Connection) -> dict[Need, Wish]:
        checks = self._checks(db)
        if len(checks) <= self._pace.quick_requests:
            return {}  # Questions keep so small a tenant fresh.
        now, wishes = time.time(), dict[Need, Wish]()
        # Whatever is under way, or has just failed, must not take the turns of the others.
        self._tried_at = {n: at for n, at in self._tried_at.items() if abs(now - at) < RECENT_SECONDS}
        rested = now - min(RECENT_SECONDS, self._max_age / 2)
        due = sorted(
            (check for check in checks if check.checked_at < rested and check.need not in self._tried_at),
            key=lambda check: check.checked_at,
        )
        groups = {is_busy: [check for check in due if check.is_busy == is_busy] for is_busy in self._credit}
        rates = {is_busy: self._rate(group, now) for is_busy, group in groups.items()}
        share = min(1, self._pace.sweep_per_second / (sum(rates.values()) or 1))
        for is_busy, group in groups.items():
            turns, self._credit[is_busy] = divmod(
                self._credit[is_busy] + rates[is_busy] * share * _TICK_SECONDS, 1
            )
            for _, need, _, is_read_whole in group[: int(turns)]:
                self._tried_at[need] = now
                wishes[need] = wish = Wish(rested, 1, False, Patience.BRIEF)
                if isinstance(need, Listing) and is_read_whole:
                    wishes[SpacePart(need.space, SECTION_OF[need.type])] = wish
        return wishes

    def _rate(self, checks: list[_Check], now: float) -> float:
        """Checks a second. `checks` are of one period, oldest first."""
        rate = 0.0
        for count, check in enumerate(checks, 1):
            period = _BUSY_PERIOD if check.is_busy else _QUIET_PERIOD
            # After a rest all is overdue. Catching up is spread over a period, as long as nothing goes stale.
            due_at = min(
                max(check.checked_at, self._in_use_since) + period, check.checked_at + 0.9 * self._max_age
            )
            rate = max(rate, count / max(due_at - now, _TICK_SECONDS))
        return rate

    def _checks(self, db: sqlite3.Connection) -> list[_Check]:
        spaces = db.execute("SELECT checked_at FROM space_list").fetchall()
        now = time.time()
        query = "SELECT DISTINCT space FROM listings WHERE changed_at > ?"
        busy = {space for (space,) in db.execute(query, (now - _BUSY_FOR_SECONDS,))}
        checks = [_Check(credible(at, now), SpaceList(), True) for (at,) in spaces]
        for space, kind, at, has_had_objects, problems, whole_at in db.execute(
            "SELECT space, type, listed_at, has_had_objects, problems, whole_at FROM listings"
        ):
            if self._allow_list is None or space in self._allow_list:
                is_busy = (has_had_objects and space in busy) or _may_pass(kind, problems)
                checks.append(_Check(credible(at, now), Listing(space, kind), bool(is_busy), bool(whole_at)))
        return checks


def _may_pass(kind: int, problems: str) -> bool:
    """Whether a listing failed in a way that is worth another try soon."""
    if problems == "[]" or kind == OBJECT_TYPE_PACKAGES:
        return False
    return any(problem.reason == GAP_REASON_UNAVAILABLE for problem in PROBLEMS.decode(problems))
