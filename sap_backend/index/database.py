"""The SQLite file. It is a cache, so a damaged or outdated one is thrown away."""

import asyncio
import contextlib
import hashlib
import os
import queue
import re
import secrets
import sqlite3
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TypeVar

import msgspec
import structlog
from filelock import FileLock

from sap_backend.domain.deployment import WITHOUT_UNDEPLOYED_CHANGES
from sap_backend.domain.errors import SetupRequired
from sap_backend.index.stored_links import COLUMN_LINKS, LINKS
from sap_backend.plumbing.files import replace_file
from sap_backend.plumbing.state_folder import fingerprint

_T = TypeVar("_T")

log = structlog.get_logger()

HAS_UNDEPLOYED_CHANGES = f"status NOT IN {WITHOUT_UNDEPLOYED_CHANGES}"

_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS space_list (checked_at REAL, spaces TEXT, exhaustive INTEGER);
CREATE TABLE IF NOT EXISTS parts (
    space TEXT, section INTEGER, checked_at REAL, problems TEXT, PRIMARY KEY (space, section)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS objects (
    key INTEGER PRIMARY KEY, id TEXT UNIQUE, space TEXT, name TEXT, type INTEGER, state INTEGER,
    status TEXT, stamp TEXT, checked_at REAL,
    blind INTEGER  -- 1: some columns cannot be traced. 2: some links may be missing.
);
CREATE INDEX IF NOT EXISTS objects_by_space ON objects (space, type);
CREATE INDEX IF NOT EXISTS blind_objects ON objects (space) WHERE blind = 2;
CREATE INDEX IF NOT EXISTS undeployed_objects ON objects (space) WHERE {HAS_UNDEPLOYED_CHANGES};
CREATE TABLE IF NOT EXISTS failed_reads (id TEXT PRIMARY KEY, failed_at REAL, attempts INTEGER, detail TEXT);
CREATE TABLE IF NOT EXISTS shapes (id TEXT PRIMARY KEY, shape BLOB);
CREATE TABLE IF NOT EXISTS details (id TEXT PRIMARY KEY, details BLOB);
CREATE TABLE IF NOT EXISTS definitions (id TEXT PRIMARY KEY, body BLOB);
CREATE TABLE IF NOT EXISTS consulted (id TEXT, about TEXT, PRIMARY KEY (id, about)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS consulted_about ON consulted (about);
{LINKS.create};
CREATE INDEX IF NOT EXISTS links_up ON links (dependent);
CREATE INDEX IF NOT EXISTS links_down ON links (referenced);
{COLUMN_LINKS.create};
CREATE INDEX IF NOT EXISTS column_links_up ON column_links (dependent, dependent_column);
CREATE INDEX IF NOT EXISTS column_links_down ON column_links (referenced, referenced_column);
-- Without a prefix index, each word of a query would merge the rows of every term that it begins.
CREATE VIRTUAL TABLE IF NOT EXISTS search USING fts5 (
    terms, tokenize = 'ascii', detail = 'none', columnsize = 0, prefix = '3 4 5 6 7 8 9'
);
"""

_UNUSED_SECONDS = 7 * 24 * 3600
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_DAMAGED_LOG = (sqlite3.SQLITE_IOERR_SHORT_READ, sqlite3.SQLITE_IOERR_SHMMAP)


@dataclass(frozen=True, slots=True)
class _Opened:
    name: str
    db: sqlite3.Connection
    files: list[int]


@cache
def _code_version() -> str:
    """Any change to the code that fills the index makes it outdated, with no number to remember."""
    backend = Path(__file__).parent.parent
    patterns = (
        "index/*.py",
        "lineage/**/*.py",
        "sources/*.py",
        "domain/*.py",
        "plumbing/masking.py",
        "plumbing/words.py",
    )
    sources = sorted(path for pattern in patterns for path in backend.glob(pattern))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


def as_list(values: object) -> str:
    """A parameter for `IN (SELECT value FROM json_each(?))`."""
    return msgspec.json.encode(values).decode()


class Database:
    """Runs functions on a connection, off the event loop, each in one transaction.

    A marker file names the current database file. Replacing the marker, not the file, is safe while
    other backends have the old one open.
    """

    def __init__(self, folder: Path, identity: str) -> None:
        self.folder = folder
        self._prefix = f"index-{fingerprint(identity)[:12]}-{_code_version()}"
        self._marker = folder / f"{self._prefix}.current"
        self._idle: queue.SimpleQueue[_Opened] = queue.SimpleQueue()
        self._readers = ThreadPoolExecutor(4, "index-read")
        self._writer = ThreadPoolExecutor(1, "index-write")
        self._in_use = FileLock(folder / f"{self._prefix}-{secrets.token_hex(4)}.user", thread_local=False)
        with contextlib.suppress(OSError):  # A full disk is reported by whatever needs the index.
            self._in_use.acquire()

    async def read(self, work: Callable[[sqlite3.Connection], _T]) -> _T:
        return await asyncio.get_running_loop().run_in_executor(self._readers, self._run, work, "BEGIN")

    async def write(self, work: Callable[[sqlite3.Connection], _T]) -> _T:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._writer, self._run, work, "BEGIN IMMEDIATE")

    def close(self) -> None:
        self._readers.shutdown(cancel_futures=True)
        self._writer.shutdown(cancel_futures=True)
        while not self._idle.empty():
            self._idle.get().db.close()
        self._in_use.release()
        with contextlib.suppress(OSError):
            Path(self._in_use.lock_file).unlink()
            os.utime(self._marker)  # Reading alone changes no file.

    def _run(self, work: Callable[[sqlite3.Connection], _T], begin: str, second_try: bool = False) -> _T:
        name = ""
        try:
            name = self._current()
            with self._connection(name) as db, db:
                db.execute(begin)
                return work(db)
        except (sqlite3.Error, OSError, zlib.error, msgspec.DecodeError) as error:
            if second_try or not _is_damage(error):
                raise _unusable(error) from None
        log.warning("index is damaged and will be rebuilt")
        try:
            self._start_afresh(replacing=name)
        except (sqlite3.Error, OSError) as error:
            raise _unusable(error) from None
        if begin != "BEGIN":
            # What a crawl wrote earlier is gone, so it must not go on to call its work complete.
            raise SetupRequired("The index was damaged and is being rebuilt. Ask again.")
        return self._run(work, begin, second_try=True)

    def _current(self) -> str:
        name = self._marked()
        return name if name and (self.folder / name).exists() else self._start_afresh(replacing=name)

    def _marked(self) -> str:
        try:
            name = self._marker.read_text("ascii", "replace")
        except FileNotFoundError:
            return ""
        return name if re.fullmatch(rf"{re.escape(self._prefix)}-[0-9a-f]{{8}}\.sqlite", name) else ""

    def _start_afresh(self, replacing: str) -> str:
        with FileLock(self.folder / "index.lock"):
            if (name := self._marked()) not in ("", replacing):
                return name
            self._sweep()
            name = f"{self._prefix}-{secrets.token_hex(4)}.sqlite"
            (self.folder / name).touch(0o600)
            with contextlib.closing(sqlite3.connect(self.folder / name)) as db:
                db.executescript(f"PRAGMA journal_mode = WAL; BEGIN; {_SCHEMA} COMMIT;")
            replace_file(self._marker, name.encode())
            return name

    def _sweep(self) -> None:
        """Remove our own old files, and the indexes of other releases and SAP users that nobody uses."""
        indexes: dict[str, list[Path]] = defaultdict(list)
        for path in self.folder.glob("index-*"):
            indexes[path.name[: len(self._prefix)]].append(path)
        doomed = [path for path in indexes.pop(self._prefix, ()) if path.suffix != ".user"]
        doomed += [path for files in indexes.values() if not any(map(_is_in_use, files)) for path in files]
        for path in doomed:
            with contextlib.suppress(OSError):  # Windows keeps a file that is open elsewhere.
                path.unlink()

    @contextlib.contextmanager
    def _connection(self, name: str) -> Iterator[sqlite3.Connection]:
        try:
            opened = self._idle.get_nowait()
        except queue.Empty:
            opened = self._open(name)
        if opened.name != name:
            opened.db.close()
            opened = self._open(name)
        try:
            # SQLite would carry on with a deleted log, while other connections begin a new one.
            if opened.files != self._files_of(name):
                raise sqlite3.DatabaseError("a file of the database was replaced")
            yield opened.db
        finally:
            self._idle.put(opened)

    def _open(self, name: str) -> _Opened:
        db = sqlite3.connect(self.folder / name, timeout=60, isolation_level=None, check_same_thread=False)
        try:
            # The read opens the log.
            db.executescript(
                "PRAGMA synchronous = NORMAL; PRAGMA cache_size = -8000; SELECT 1 FROM space_list;"
            )
            return _Opened(name, db, self._files_of(name))
        except (sqlite3.Error, OSError):
            db.close()
            raise

    def _files_of(self, name: str) -> list[int]:
        return [(self.folder / f"{name}{ending}").stat().st_ino for ending in ("", "-wal", "-shm")]


def _unusable(error: Exception) -> SetupRequired:
    return SetupRequired(
        f"The index cannot be read or written ({getattr(error, 'sqlite_errorname', 'I/O error')}). "
        "Check the free space and the rights of DSP_STATE_DIR."
    )


def _is_in_use(path: Path) -> bool:
    """Whether a file was written lately, or is the lock of a running backend."""
    try:
        if time.time() - path.stat().st_mtime < _UNUSED_SECONDS:
            return True
        if path.suffix == ".user":
            with FileLock(path, timeout=0):
                pass
    except OSError:  # The lock is held, or the file went this instant.
        return True
    return False


def _is_damage(error: Exception) -> bool:
    if isinstance(error, OSError):
        return isinstance(error, FileNotFoundError)
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT)
    return code & 0xFF in _DAMAGE or code in _DAMAGED_LOG or "no such table" in str(error)
