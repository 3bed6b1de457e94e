"""One request budget for each SAP identity, shared through a file by all backends on a state folder."""

import asyncio
import contextlib
import os
import struct
import time
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

from filelock import lock_descriptor, unlock_descriptor

from sap_backend.domain.errors import RateLimited
from sap_backend.plumbing.rate_limits import Bucket, Buckets, Rate, in_background

budget_caller: ContextVar[str | None] = ContextVar("spender", default=None)
"""The caller of a shared backend for whom a task works. Each may use half of the budget."""

_RECORD = struct.Struct("<ddd")
_MAX_WAIT_SECONDS = 20.0
_LOCK_TRIES = 500
_RESERVE_FOR_PEOPLE = 0.25


def background_burst(per_minute: int) -> float:
    """How many requests background work may send at once after a rest."""
    return _burst(per_minute) * (1 - _RESERVE_FOR_PEOPLE)


def _burst(per_minute: int) -> float:
    return max(per_minute / 4, 2)


class RequestBudget:
    """A token bucket. Its burst is a quarter of the rate, so the default 240 never passes 300 in a minute."""

    def __init__(self, path: Path, per_minute: int, keep_open: bool = True) -> None:
        """Without `keep_open`, the file is opened for each request, and there is nothing to close."""
        self._path = path
        self._descriptor = self._open() if keep_open else None
        self._rate = Rate(per_minute, _burst(per_minute))
        self._share_rate = Rate(per_minute / 2, max(per_minute / 8, 2))
        self._shares = Buckets()
        self._unwritten = b""
        self._was_locked_out = False

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)

    async def spend(self) -> None:
        """Wait for one request's turn.

        Raises:
            RateLimited: A person would have to wait too long.
        """
        reserve = _RESERVE_FOR_PEOPLE if in_background.get() else 0
        subject = budget_caller.get()
        started = time.monotonic()
        while True:
            share = self._shares.of(subject) if subject else Bucket()
            with self._bucket() as bucket:
                wait = max(self._rate.wait(bucket, reserve), self._share_rate.wait(share, reserve))
                if not wait:
                    bucket.tokens -= 1
                    share.tokens -= 1
                    return
            if not in_background.get() and time.monotonic() - started + wait > _MAX_WAIT_SECONDS:
                raise RateLimited(
                    f"The tenant's request budget is spent. Try again in {max(wait, 10):.0f} seconds."
                )
            await asyncio.sleep(wait)

    def pause(self, seconds: float) -> None:
        """Hold every request, because the tenant said so."""
        with self._bucket() as bucket:
            bucket.paused_until = max(bucket.paused_until, time.time() + seconds)

    def _open(self) -> int:
        return os.open(self._path, os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0), 0o600)

    def _lock(self, descriptor: int) -> bool:
        """The lock is held for microseconds, so taking it on the event loop beats a thread.

        A process that was suspended just then must not stop the others. They count on without it.
        """
        for _ in range(1 if self._was_locked_out else _LOCK_TRIES):
            if lock_descriptor(descriptor, blocking=False):
                self._was_locked_out = False
                return True
            time.sleep(0.001)
        self._was_locked_out = True
        return False

    @contextlib.contextmanager
    def _bucket(self) -> Iterator[Bucket]:
        descriptor = self._open() if self._descriptor is None else self._descriptor
        is_locked = self._lock(descriptor)
        try:
            os.lseek(descriptor, 0, os.SEEK_SET)
            record = self._unwritten
            with contextlib.suppress(PermissionError):  # On Windows, another's lock also bars reading.
                record = record or os.read(descriptor, _RECORD.size)
            bucket = Bucket(*_RECORD.unpack(record)) if len(record) == _RECORD.size else Bucket()
            now = time.time()
            if not (0 <= bucket.updated <= now and bucket.tokens >= 0 and bucket.paused_until < now + 3600):
                bucket = Bucket()  # The clock was set back, or the file is damaged.
            yield bucket
            os.lseek(descriptor, 0, os.SEEK_SET)
            self._unwritten = _RECORD.pack(bucket.tokens, bucket.updated, bucket.paused_until)
            with contextlib.suppress(OSError):  # While the disk is full, each backend keeps its own count.
                os.write(descriptor, self._unwritten)
                self._unwritten = b""
        finally:
            if is_locked:
                unlock_descriptor(descriptor)
            if self._descriptor is None:
                os.close(descriptor)
