"""Answers questions from the index, filling or rechecking it first as far as time allows."""

import asyncio
import sqlite3
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from datasphere_api.v1.common_pb2 import OBJECT_TYPE_UNSPECIFIED
from sap_backend.domain.errors import BackendError, TimedOut, UpstreamError
from sap_backend.domain.ids import object_id
from sap_backend.domain.object_types import ObjectKind
from sap_backend.index.coverage_tracker import ViewOptions
from sap_backend.index.crawler import Crawler
from sap_backend.index.database import Database
from sap_backend.index.jobs import Jobs
from sap_backend.index.observer import Observer
from sap_backend.index.records import Need, Section
from sap_backend.index.view import IndexView, NotYetIndexed
from sap_backend.sources.source import Source

_T = TypeVar("_T")

_RECHECK_PATIENCE_SECONDS = 3.0
_MAX_FETCHES = 3


class Index:
    """The index of one source, as one SAP user sees it."""

    def __init__(
        self,
        source: Source,
        folder: Path,
        identity: str,
        allow_list: frozenset[str] | None,
        max_age: float,
        observer: Observer | None = None,
    ) -> None:
        self._allow_list = allow_list
        self._max_age = max_age
        self._database = Database(folder, identity)
        self.jobs = Jobs(Crawler(source, self._database, observer))

    async def answer(
        self,
        question: Callable[[IndexView], _T],
        readable_spaces: frozenset[str] | None,
        deadline: float,
        refresh: bool = False,
        asked_at: float | None = None,
        max_age: float | None = None,
    ) -> _T:
        """Ask `question`, in a thread, until it lacks nothing or `deadline` (monotonic) has come.

        The questions of one call share its `asked_at`, so that they refresh nothing twice.
        With `max_age`, whatever is older than that is rechecked, and waited for until the deadline.

        Raises:
            BackendError: From the question, or if its root could not be read.
        """
        asked_at = asked_at or time.time()
        failures: dict[Need, BackendError] = {}
        fetches: Counter[Need] = Counter()
        since = asked_at if refresh else asked_at - min(self._max_age, max_age or self._max_age)
        waits_for_rechecks = refresh or max_age is not None
        options = ViewOptions(readable_spaces, self._allow_list, asked_at, since, failures)
        patience = time.monotonic() + _RECHECK_PATIENCE_SECONDS

        def ask(db: sqlite3.Connection) -> tuple[list[_T], dict[Need, bool]]:
            nonlocal options
            view = IndexView(db, options)
            try:
                return [question(view)], view.needs
            except NotYetIndexed:
                return [], view.needs
            finally:
                options = view._options

        while True:
            answers, needs = await self._database.read(ask)
            if not needs:
                return answers[0]
            jobs = self.jobs.start(needs, options.since)
            if waits_for_rechecks or any(needs.values()):
                until = deadline
                awaited = {job for need, job in jobs.items() if waits_for_rechecks or needs[need]}
            else:
                # A long recheck holds up only the call that starts it.
                newest = max(job.created for job in jobs.values())
                until = min(deadline, patience, newest + _RECHECK_PATIENCE_SECONDS)
                awaited = set(jobs.values())
            if until <= time.monotonic():
                if answers:
                    return answers[0]
                raise TimedOut("The tenant has not given this object yet. The work goes on; ask again.")
            await asyncio.wait([job.outcome for job in awaited], timeout=until - time.monotonic())
            for need, job in jobs.items():
                if job.outcome.done():
                    fetches[need] += 1
                    if failure := job.outcome.result():
                        failures[need] = failure
                    elif fetches[need] > _MAX_FETCHES:
                        failures[need] = UpstreamError("It kept changing while it was read. Ask again.")

    async def known_type(self, space: str, name: str) -> ObjectKind:
        """A hint, however old."""
        query = "SELECT type FROM objects WHERE id = ?"
        try:
            row = await self._database.read(
                lambda db: db.execute(query, (object_id(space, name),)).fetchone()
            )
        except BackendError:
            row = None  # Live reads work without an index.
        return ObjectKind(row[0]) if row else OBJECT_TYPE_UNSPECIFIED

    async def whole_spaces(self) -> dict[str, float]:
        """When each space that has been read whole was last checked."""
        query = "SELECT space, min(checked_at) FROM parts GROUP BY space HAVING count(*) = ?"
        try:
            return await self._database.read(lambda db: dict(db.execute(query, (len(Section),))))
        except BackendError:
            return {}

    async def close(self) -> None:
        await self.jobs.close()
        await asyncio.to_thread(self._database.close)
