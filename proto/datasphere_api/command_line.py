"""How both commands take their arguments and print."""

import io
import os
import sys
from collections.abc import Sequence
from typing import Any

import click


class Commands(click.Group):
    def main(self, args: Sequence[str] | None = None, *rest: Any, **options: Any) -> Any:
        # Windows gives a redirected stream the local code page, which lacks most labels and our arrows.
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")
        # Left to read them itself on Windows, click would expand *, $ and % in names and filters, quoted or not.
        return super().main([*map(_with_home, sys.argv[1:] if args is None else args)], *rest, **options)


def _with_home(argument: str) -> str:
    """Neither Windows' shells nor MCP clients expand a path that starts with ~."""
    return os.path.expanduser(argument) if argument.startswith(("~/", "~\\")) else argument  # noqa: PTH111
