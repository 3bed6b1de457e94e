"""Long, blocking work that must not delay the program's exit, as a ThreadPoolExecutor's would."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def map_in_background(work: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[Future[_Result]]:
    """One item after the other, in a thread of their own. An item whose future is cancelled is skipped."""
    futures: list[Future[_Result]] = [Future() for _ in items]

    def run() -> None:
        for item, future in zip(items, futures, strict=True):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work(item))
                except Exception as error:  # Whoever asks for the result gets it.
                    future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return futures
