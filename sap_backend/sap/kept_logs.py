"""Task logs that outlive the process, so that a check of a large tenant goes on where the last one ended."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Generic, TypeVar

import msgspec
from filelock import FileLock

from sap_backend.plumbing.files import replace_file

_T = TypeVar("_T")

_VERSION = 1
_LOCK_SECONDS = 2


class _Header(msgspec.Struct, array_like=True):
    version: int
    identity: str
    histories: msgspec.Raw


class KeptLogsFile(Generic[_T]):
    """A cache. A file that is damaged, of another version or another SAP user's counts as empty."""

    def __init__(self, path: Path, history: type[_T]) -> None:
        self._path = path
        self._decoder = msgspec.msgpack.Decoder(dict[tuple[str, str], history])  # type: ignore[valid-type]

    def read(self, identity: str) -> dict[tuple[str, str], _T]:
        with contextlib.suppress(OSError, ValueError, msgspec.DecodeError):
            header = msgspec.msgpack.decode(self._path.read_bytes(), type=_Header)
            if (header.version, header.identity) == (_VERSION, identity):
                return self._decoder.decode(header.histories)
        return {}

    def write(self, identity: str, histories: Mapping[tuple[str, str], _T]) -> None:
        content = msgspec.msgpack.encode((_VERSION, identity, histories))
        # A full disk or a busy lock costs only requests later.
        with contextlib.suppress(OSError), FileLock(f"{self._path}.lock", timeout=_LOCK_SECONDS):
            replace_file(self._path, content)
