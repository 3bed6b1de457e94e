"""One call's reading of task logs: many requests, within its time, with a gap for each that fails."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

import msgspec

from datasphere_api.v1 import common_pb2 as pb
from sap_backend.domain.coverage import coverage_of
from sap_backend.domain.errors import BackendError, PermissionDenied, SignInFailed, TimedOut
from sap_backend.domain.ids import HIDDEN, split_id
from sap_backend.environments.access import EnvironmentAccess
from sap_backend.plumbing.concurrency import all_of
from sap_backend.runs.loads import RunTree
from sap_backend.sap.task_logs import FAILED, Run, RunHistory, TaskLogs

_T = TypeVar("_T")

FEW_LOGS = 50
"""This many requests fit into the default budget's burst."""

_PARALLEL_READS = 12
_MAX_NESTING = 10
# With more than a few objects, a second call must go on where the first ran out of time.
_REUSE_SECONDS = 300


class LogReader:
    def __init__(self, environment: EnvironmentAccess, refresh: bool = False) -> None:
        self.histories: dict[str, list[Run]] = {}
        self.first_failure: BackendError | None = None
        self._environment = environment
        self._refresh = refresh
        self._max_age = 0
        self._oldest = time.time()
        self._gaps: list[pb.Gap] = []
        self._unasked = 0
        self._denied: set[str] = set()
        self._details: dict[int, asyncio.Future[Run | None]] = {}
        self._reading = asyncio.Semaphore(_PARALLEL_READS)

    def gap(self, reason: pb.GapReason.ValueType, subject: str, detail: str) -> None:
        self._gaps.append(pb.Gap(reason=reason, subject=subject, detail=detail))

    def coverage(self) -> pb.Coverage:
        late = pb.Gap(
            reason=pb.GAP_REASON_LOGS_NOT_READ,
            subject=f"{self._unasked} logs",
            detail="There was no time for them. Ask again without refresh, and it goes on from here.",
        )
        return coverage_of(([late] if self._unasked else []) + self._gaps, self._oldest)

    async def read_histories(self, nodes: Iterable[str]) -> None:
        wanted = [node for node in dict.fromkeys(nodes) if node not in self.histories]
        if len(wanted) > FEW_LOGS and not self._refresh:
            self._max_age = _REUSE_SECONDS  # For the rest of the call, whose answer is that old anyway.

        async def read(node: str) -> RunHistory | None:
            space, name = split_id(node)
            return await self._try(space, node, lambda: self._logs(space).history(space, name, self._max_age))

        answers = {
            node: history
            for node, history in zip(wanted, await all_of(map(read, wanted)), strict=True)
            if history
        }
        if answers and not self.histories and not any(history.found for history in answers.values()):
            detail = (
                "The tenant found no log for any object. Either nothing ever ran, or it has no Tasks API."
            )
            self.gap(pb.GAP_REASON_UNAVAILABLE, "task logs", detail)
            return
        self.histories |= {node: history.runs for node, history in answers.items()}
        self._oldest = min([self._oldest, *(history.read_at for history in answers.values())])

    async def read_tree(self, space: str, run: Run, above: tuple[int, ...] = ()) -> RunTree:
        """A run with its message if it failed, and with its steps if it may be a chain."""
        space = run.space_id or space
        if not self._environment.may_read(space):
            self.gap(
                pb.GAP_REASON_DENIED,
                HIDDEN,
                "A step ran in a space that you may not read, so its chain's messages are left out.",
            )
            return RunTree(Run(status=run.status), visible=False)
        run = msgspec.structs.replace(run, space_id=space)
        may_hold_more = (
            run.status == FAILED or run.application_id in (None, "TASK_CHAINS") or not run.object_id
        )
        if not run.log_id or run.log_id in above:
            return RunTree(run)
        if len(above) >= _MAX_NESTING:
            self.gap(pb.GAP_REASON_DEPTH_LIMIT, RunTree(run).id, "Chains are nested too deeply to follow.")
            return RunTree(run)
        if may_hold_more and run.messages is None:
            run = await self._read_details(space, run) or run
        inside = (*above, run.log_id or 0)
        step = RunTree(
            run, steps=await all_of(self.read_tree(space, child, inside) for child in run.children or ())
        )
        if any(not inner.visible for inner, _ in step.descendants()):
            step.run = msgspec.structs.replace(run, messages=())  # They may name the hidden step.
        return step

    def _logs(self, space: str) -> TaskLogs:
        return self._environment.live(space).task_logs

    def _read_details(self, space: str, run: Run) -> Awaitable[Run | None]:
        """A failed step is met in its chain and again in its own history, and is read once."""
        log_id = run.log_id or 0
        if log_id not in self._details:
            reading = self._try(space, RunTree(run).id, lambda: self._logs(space).details_of(space, run))
            self._details[log_id] = asyncio.ensure_future(reading)
        return self._details[log_id]

    async def _try(self, space: str, subject: str, read: Callable[[], Awaitable[_T]]) -> _T | None:
        try:
            async with asyncio.timeout(self._environment.deadline - time.monotonic()), self._reading:
                return None if space in self._denied else await read()
        except TimeoutError:
            self._unasked += 1
            self.first_failure = self.first_failure or TimedOut("The tenant gave no log in time. Try again.")
        except SignInFailed:
            raise
        except PermissionDenied as denial:
            self._denied.add(space)
            self.first_failure = self.first_failure or denial
            self.gap(pb.GAP_REASON_DENIED, space, "Reading task logs needs the Data Integration privilege.")
        except BackendError as error:
            self.first_failure = self.first_failure or error
            self.gap(pb.GAP_REASON_UNAVAILABLE, subject, error.message)
        return None
