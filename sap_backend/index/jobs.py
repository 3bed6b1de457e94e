"""The index's work in the background: each need is fetched once, whoever waits for it."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterable
from dataclasses import dataclass, field
from typing import Any

import structlog

from sap_backend.domain.errors import BackendError
from sap_backend.index.crawler import Crawler
from sap_backend.index.records import Need, OneObject, Section, SpaceList, SpacePart
from sap_backend.plumbing.concurrency import BackgroundTasks
from sap_backend.plumbing.logs import where_raised
from sap_backend.plumbing.rate_limits import in_background
from sap_backend.plumbing.state_folder import named_if_disk_full

log = structlog.get_logger()


@dataclass(eq=False)
class Job:
    created: float = field(default_factory=time.monotonic)
    fraction: float = 0.0
    turn: asyncio.Event = field(default_factory=asyncio.Event)
    outcome: asyncio.Future[BackendError | None] = field(default_factory=asyncio.Future)


class Jobs:
    """Spaces are read one after another, except that a question's own space starts at once."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._tasks = BackgroundTasks()
        self._open: dict[Need, Job] = {}
        self._round: dict[SpacePart, Job] = {}
        """The parts since the index was last at rest, for progress."""
        self._last_finished = 0.0

    def start(self, needs: Iterable[Need], since: float) -> dict[Need, Job]:
        """The job for each need. The first part's space is the urgent one."""
        # A question asks for its own space and then for the others, which is one round.
        if not self._open and time.monotonic() - self._last_finished > 1:
            self._round.clear()
        jobs: dict[Need, Job] = {}
        objects: dict[str, list[OneObject]] = defaultdict(list)
        for need in needs:
            if job := self._open.get(need):
                jobs[need] = job
            elif isinstance(need, OneObject):
                objects[need.space].append(need)
            elif isinstance(need, SpaceList):
                jobs |= self._begin([need], Job(), self._crawler.list_spaces())
            else:
                job = self._round[need] = Job()
                jobs |= self._begin([need], job, self._read_part(need, job, since))
        for space, wanted in objects.items():
            jobs |= self._begin(wanted, Job(), self._crawler.read_objects(space, wanted))
        parts = [need for need in jobs if isinstance(need, SpacePart)]
        for part in parts:
            if part.space == parts[0].space:
                jobs[part].turn.set()
        return jobs

    def progress(self, may_read: Callable[[str], bool]) -> tuple[float, float, str]:
        """Spaces done, spaces in all, and the one being read."""
        jobs = {part: job for part, job in self._round.items() if may_read(part.space)}
        if all(job.outcome.done() for job in jobs.values()):
            return 0, 0, ""
        running = [part.space for part, job in jobs.items() if job.turn.is_set() and not job.outcome.done()]
        done = sum(job.fraction for job in jobs.values())
        return done / len(Section), len(jobs) / len(Section), running[0] if running else ""

    async def close(self) -> None:
        await self._tasks.cancel()

    def _begin(self, needs: Iterable[Need], job: Job, work: Coroutine[Any, Any, None]) -> dict[Need, Job]:
        jobs = dict.fromkeys(needs, job)
        self._open |= jobs
        self._tasks.start(work).add_done_callback(lambda task: self._finish(jobs, job, task))
        return jobs

    async def _read_part(self, part: SpacePart, job: Job, since: float) -> None:
        in_background.set(True)
        await job.turn.wait()
        await self._crawler.read_part(part, since, lambda fraction: setattr(job, "fraction", fraction))

    def _finish(self, needs: Iterable[Need], job: Job, task: asyncio.Task[None]) -> None:
        for need in needs:
            del self._open[need]
        job.fraction = 1
        self._last_finished = time.monotonic()
        job.outcome.set_result(_failure(task))

        waiting = {part: job for part, job in self._open.items() if isinstance(part, SpacePart)}
        if waiting and not any(job.turn.is_set() for job in waiting.values()):
            following = next(iter(waiting)).space
            for part, job in waiting.items():
                if part.space == following:
                    job.turn.set()


def _failure(task: asyncio.Task[None]) -> BackendError | None:
    error = BackendError("The backend is stopping. Try again.") if task.cancelled() else task.exception()
    error = error and named_if_disk_full(error)
    if error is None or isinstance(error, BackendError):
        return error
    log.error("indexing failed", **where_raised(error))
    return BackendError("Indexing failed inside the backend. Its log says where; please report it.")
