"""Conversations with agents, kept across restarts. Unlike the index this is the users' data, and is never rebuilt."""

import contextlib
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from sap_backend.errors import SetupRequired
from sap_backend.state import private_folder

FORMAT_VERSION = 1

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS turns (
    number INTEGER PRIMARY KEY, chat TEXT, subject TEXT, project TEXT, agent TEXT, stored_at REAL, turn TEXT
);
CREATE INDEX IF NOT EXISTS turns_by_chat ON turns (chat, stored_at);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class Turn(msgspec.Struct):
    """A question and its answer. The rows and passages behind the answer are not kept."""

    message: str
    answer: str
    access_tags: list[str]
    """Those that the caller held."""
    sources: dict[str, str]
    """What was read, each with a fingerprint of who could read it then."""


class Owner(msgspec.Struct, frozen=True):
    subject: str
    project: str
    agent: str


class Chats:
    """Its methods block, and raise SetupRequired."""

    def __init__(self, state_dir: Path, keep_days: float) -> None:
        self._state_dir = state_dir
        self._keep_seconds = keep_days * 86400

    def turns(self, chat: str, owner: Owner) -> list[Turn]:
        """Empty for a chat that is unknown, has expired or is someone else's."""
        with self._open() as db:
            rows = db.execute(
                "SELECT turn FROM turns WHERE chat = ? AND subject = ? AND project = ? AND agent = ? ORDER BY number",
                (chat, *msgspec.structs.astuple(owner)),
            )
            return [msgspec.json.decode(turn, type=Turn) for (turn,) in rows]

    def append(self, chat: str, owner: Owner, turn: Turn) -> None:
        with self._open() as db:
            row = (chat, *msgspec.structs.astuple(owner), time.time(), msgspec.json.encode(turn).decode())
            db.execute("INSERT INTO turns VALUES (NULL, ?, ?, ?, ?, ?, ?)", row)

    @contextlib.contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        path = private_folder(self._state_dir, "chats") / "chats.sqlite"
        try:
            with contextlib.closing(sqlite3.connect(path, timeout=10, isolation_level=None)) as db:
                (version,) = db.execute("PRAGMA user_version").fetchone()
                if version > FORMAT_VERSION:
                    raise SetupRequired(
                        "The stored chats were written by a newer release. Upgrade datasphere-mcp."
                    )
                if not version:
                    db.executescript(_SCHEMA)
                db.execute("PRAGMA secure_delete = ON")
                expired = "SELECT chat FROM turns GROUP BY chat HAVING max(stored_at) < ?"
                db.execute(
                    f"DELETE FROM turns WHERE chat IN ({expired})", (time.time() - self._keep_seconds,)
                )
                yield db
        except (sqlite3.Error, msgspec.DecodeError) as error:
            cause = getattr(error, "sqlite_errorname", "damaged")
            raise SetupRequired(
                f"The chats cannot be read or stored ({cause}). The operator should check "
                "the free space and the chats folder under DSP_STATE_DIR."
            ) from None
