"""Lets time pass for an index, without waiting."""

import contextlib
import sqlite3
from pathlib import Path

_TIMES = {
    "space_list": ["checked_at"],
    "listings": ["listed_at", "whole_at"],
    "whole_spaces": ["whole_at", "last_at"],
    "objects": ["checked_at", "stated_at", "read_at"],
}


def age_index(state_dir, seconds):
    """Move every check of every index under `state_dir` into the past."""
    files = list(Path(state_dir).rglob("index-*.sqlite"))
    assert files
    for path in files:
        with contextlib.closing(sqlite3.connect(path)) as db, db:
            for table, columns in _TIMES.items():
                earlier = ", ".join(f"{column} = {column} - ?1" for column in columns)
                db.execute(f"UPDATE {table} SET {earlier}", (seconds,))
