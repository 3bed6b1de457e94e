"""Conversations with agents, kept across restarts. Unlike the index this is the users' data, and is never rebuilt."""

import contextlib
import sqlite3
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from sap_backend.domain.errors import SetupRequired
from sap_backend.plumbing.state_folder import private_folder
from sap_backend.plumbing.stores import DAY, SIGHTINGS_TO_BELIEVE, NewerFormat, transaction

# The statements that lead to version 1, 2, and so on.
_MIGRATIONS = (
    (
        "CREATE TABLE turns (number INTEGER PRIMARY KEY, chat TEXT, subject TEXT, project TEXT, agent TEXT, "
        "stored_at REAL, turn TEXT)",
        "CREATE INDEX turns_by_chat ON turns (chat, stored_at)",
    ),
    (
        "ALTER TABLE turns ADD COLUMN subject_source TEXT",  # NULL until `assign_owners`.
        "UPDATE turns SET subject_source = '' WHERE subject = 'local'",
        "CREATE TABLE out_of_date (chat TEXT PRIMARY KEY, sightings INTEGER, seen_at REAL)",
    ),
)
FORMAT_VERSION = len(_MIGRATIONS)


class Turn(msgspec.Struct):
    """A question and its answer. The rows and passages behind the answer are not kept."""

    message: str
    answer: str
    access_tags: list[str]
    """Those that the caller held."""
    sources: dict[str, str]
    """What was read, each with a fingerprint of who could read it then."""
    read_as: str = ""
    """The caller's own SAP user, in a project that reads as the caller."""


class Owner(msgspec.Struct, frozen=True):
    subject: str
    subject_source: str
    project: str
    agent: str


class Chats:
    """Its methods block, and raise SetupRequired.

    The clock may be wrong for a while. So an expired chat closes at once, but is erased only when it has been
    seen expired three times in a row, each a day after the last.
    """

    def __init__(self, state_dir: Path, keep_days: float, clock: Callable[[], float] = time.time) -> None:
        self._state_dir = state_dir
        self._keep_seconds = keep_days * DAY
        self._clock = clock

    def turns(self, chat: str, owner: Owner) -> list[Turn]:
        """Empty for a chat that is unknown, has expired or is someone else's."""
        with self._open() as db:
            self._erase_expired(db)
            rows = db.execute(
                "SELECT turn, stored_at FROM turns WHERE chat = ? "
                "AND subject = ? AND subject_source = ? AND project = ? AND agent = ? ORDER BY number",
                (chat, *msgspec.structs.astuple(owner)),
            ).fetchall()
            if all(stored_at < self._clock() - self._keep_seconds for _, stored_at in rows):
                return []
            return [msgspec.json.decode(turn, type=Turn) for turn, _ in rows]

    def append(self, chat: str, owner: Owner, turn: Turn) -> None:
        with self._open() as db:
            # Never before the newest turn: dated by a slow clock, it would seem to expire early.
            (newest,) = db.execute("SELECT max(stored_at) FROM turns").fetchone()
            stored_at, text = max(self._clock(), newest or 0), msgspec.json.encode(turn).decode()
            db.execute(
                "INSERT INTO turns (chat, subject, subject_source, project, agent, stored_at, turn) "
                "VALUES (?, ?, ?, ?, ?, ?, ?)",
                (chat, *msgspec.structs.astuple(owner), stored_at, text),
            )
            self._erase_expired(db)

    def assign_owners(self, source_of: Callable[[str], str | None]) -> None:
        """Version 1 knew only subjects. Each such chat goes to whoever has its subject now, or to nobody."""
        if (self._state_dir / "chats").exists():
            with self._open() as db:
                unassigned = db.execute("SELECT DISTINCT subject FROM turns WHERE subject_source IS NULL")
                db.executemany(
                    "UPDATE turns SET subject_source = ? WHERE subject = ? AND subject_source IS NULL",
                    [(source_of(subject) or "revoked", subject) for (subject,) in unassigned],
                )

    def _erase_expired(self, db: sqlite3.Connection) -> None:
        """A date in the future is out of date too. Once one is believed, they all become the present.

        Any that stayed would be handed on to each new turn, for ever.
        """
        now = self._clock()
        values = {"now": now, "expiry": now - self._keep_seconds, "pause": min(self._keep_seconds, DAY)}
        out_of_date = (
            "SELECT chat FROM turns GROUP BY chat HAVING max(stored_at) NOT BETWEEN :expiry AND :now"
        )
        believed = f"SELECT chat FROM out_of_date WHERE sightings >= {SIGHTINGS_TO_BELIEVE}"
        believed_future = f"SELECT 1 FROM turns WHERE stored_at > :now AND chat IN ({believed})"
        for statement in (
            f"DELETE FROM out_of_date WHERE chat NOT IN ({out_of_date}) OR seen_at > :now",
            "UPDATE out_of_date SET sightings = sightings + 1, seen_at = :now WHERE seen_at + :pause <= :now",
            f"INSERT OR IGNORE INTO out_of_date SELECT chat, 1, :now FROM ({out_of_date})",
            f"UPDATE turns SET stored_at = :now WHERE stored_at > :now AND EXISTS ({believed_future})",
            f"DELETE FROM out_of_date WHERE chat NOT IN ({out_of_date})",
            f"DELETE FROM turns WHERE chat IN ({believed})",
        ):
            db.execute(statement, values)

    @contextlib.contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        """One transaction, on a file of the current version."""
        path = private_folder(self._state_dir, "chats") / "chats.sqlite"
        try:
            with transaction(path, _MIGRATIONS) as db:
                yield db
        except NewerFormat:
            raise SetupRequired(
                "The stored chats were written by a newer release. Upgrade datasphere-mcp."
            ) from None
        except (sqlite3.Error, msgspec.DecodeError) as error:
            cause = getattr(error, "sqlite_errorname", "damaged")
            raise SetupRequired(
                f"The chats cannot be read or stored ({cause}). The operator should check "
                "the free space and the chats folder under DSP_STATE_DIR."
            ) from None
