"""Lets time pass for an index, without waiting."""

import contextlib
import sqlite3
from pathlib import Path


def age_index(state_dir, seconds):
    """Move every check of every index under `state_dir` into the past."""
    files = list(Path(state_dir).rglob("index-*.sqlite"))
    assert files
    for path in files:
        with contextlib.closing(sqlite3.connect(path)) as db, db:
            for table in ("space_list", "parts", "objects"):
                db.execute(f"UPDATE {table} SET checked_at = checked_at - ?", (seconds,))
