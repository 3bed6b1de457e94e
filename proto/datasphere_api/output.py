"""What both commands do before they print."""

import io
import sys


def print_in_utf8() -> None:
    """Windows gives a redirected stream the local code page, which lacks most labels and our arrows."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
