"""A backend of our own, for desktop use. It alone opens the settings file, and it ends when we do."""

import json
import os
import subprocess
import sys
import threading
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Greeting:
    """The backend's second and last line on stdout."""

    address: str = ""
    token: str = field(default="", repr=False)
    warnings: list[str] = field(default_factory=list)
    sandbox: bool = False
    has_policy: bool = False
    error: str = ""


class PrivateBackend:
    def __init__(self, show_log: bool = True, files: Path | None = None) -> None:
        self._settings = {"DSP_FILES_DIR": str(files.absolute())} if files else {}
        self._stderr = None if show_log else subprocess.DEVNULL
        self._lock = threading.Lock()
        self._greeting: Greeting | None = None
        self._offered: list[str] | None = None
        self._process = self._spawn()

    def offered_tools(self) -> list[str]:
        """Blocks until the backend's first line, which it writes long before it can serve."""
        if self._offered is not None:
            return self._offered
        with self._lock:
            return self._read_offered()

    def ready(self) -> Greeting | None:
        """The greeting of a backend that is serving now."""
        greeting = self._greeting
        return greeting if greeting and greeting.address and self._process.poll() is None else None

    def wait_until_ready(self) -> Greeting:
        """Blocks. A backend that has ended is started again, so mended settings need no restart of ours."""
        with self._lock:
            if greeting := self.ready():
                return greeting
            if self._greeting:
                self.close()
                self._process, self._offered = self._spawn(), None
            self._read_offered()
            assert self._process.stdout
            self._greeting = Greeting(**json.loads(self._process.stdout.readline() or "{}"))
            return self._greeting

    def _read_offered(self) -> list[str]:
        if self._offered is None:
            assert self._process.stdout
            self._offered = list(json.loads(self._process.stdout.readline() or "[]"))
        return self._offered

    def _spawn(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            # -P keeps the working directory, which may be a stranger's repository, off the import path.
            [sys.executable, "-P", "-m", "sap_backend", "serve", "--private"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._stderr,
            env={name: value for name, value in os.environ.items() if name != "DSP_API_KEY"} | self._settings,
        )

    def close(self) -> None:
        try:
            self._process.communicate(timeout=12)  # Closing its stdin asks it to end.
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.communicate()
        except ValueError:
            pass  # It has been stopped before.
