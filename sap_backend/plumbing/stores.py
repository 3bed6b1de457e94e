"""SQLite files that hold the users' data, and so must open in every later release."""

import contextlib
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path

Migrations = Sequence[Sequence[str]]
"""The statements that lead to version 1, 2, and so on."""

DAY = 86400
SIGHTINGS_TO_BELIEVE = 3
"""The clock may be wrong for a while. So data is erased only when seen expired this often, a day apart."""


class NewerFormat(Exception):
    """A later release wrote the file."""


@contextlib.contextmanager
def transaction(path: Path, migrations: Migrations) -> Iterator[sqlite3.Connection]:
    """On a file of the current version. Raises: NewerFormat, sqlite3.Error"""
    with contextlib.closing(sqlite3.connect(path, timeout=10, isolation_level=None)) as db, db:
        db.execute("PRAGMA secure_delete = ON")
        db.execute("BEGIN IMMEDIATE")
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if version > len(migrations):
            raise NewerFormat
        for reached, statements in enumerate(migrations[version:], version + 1):
            for statement in (*statements, f"PRAGMA user_version = {reached}"):
                db.execute(statement)
        yield db
