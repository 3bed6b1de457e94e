"""Runs work on a large definition where it holds up no other call."""

import asyncio
import contextlib
import os
import pickle
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from sap_backend.domain.errors import BackendError

_T = TypeVar("_T")

_THREAD_FROM_BYTES = 100_000
# A parser keeps the interpreter until it is done, about 3 ms for each MB, and a thread cannot change that.
_PROCESS_FROM_BYTES = 4_000_000
_PIECE_BYTES = 250_000


async def in_thread_if_large(work: Callable[..., _T], data: bytes, *arguments: object) -> _T:
    """`work(data, *arguments)`, for work that goes in short steps. For little data a thread costs more."""
    if len(data) < _THREAD_FROM_BYTES:
        return work(data, *arguments)
    return await asyncio.to_thread(work, data, *arguments)


async def in_process_if_huge(work: Callable[..., _T], data: bytes, *arguments: object) -> _T:
    """The same for work that parses all of `data`. The module of `work` should be quick to import."""
    if len(data) < _PROCESS_FROM_BYTES:
        return await in_thread_if_large(work, data, *arguments)
    # The libraries' process pools would put the working directory on the import path, and keep their memory.
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", __name__),
        env={name: value for name, value in os.environ.items() if not name.startswith("DSP_")},
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
    )
    try:
        assert process.stdin
        with contextlib.suppress(ConnectionError):  # Its exit code tells.
            process.stdin.write(pickle.dumps((work, *arguments)))
            for start in range(0, len(data), _PIECE_BYTES):  # Copying all at once would hold up the loop.
                process.stdin.write(data[start : start + _PIECE_BYTES])
                await process.stdin.drain()
        process.stdin.close()
        answer, _ = await process.communicate()
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
    if process.returncode:
        raise BackendError(
            "The process that works on a large definition ended early. Memory may be short. Try again."
        )
    result: _T | BackendError = pickle.loads(answer)
    if isinstance(result, BackendError):
        raise result
    return result


def _do_one_job() -> Any:
    work, *arguments = pickle.load(sys.stdin.buffer)
    try:
        return work(sys.stdin.buffer.read(), *arguments)
    except BackendError as error:
        return error


if __name__ == "__main__":
    pickle.dump(_do_one_job(), sys.stdout.buffer)
