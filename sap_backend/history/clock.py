"""Notices when the clock has been set back, and corrects the dates that the history took from it."""

import sqlite3

from sap_backend.plumbing.stores import DAY

TABLES = (
    "CREATE TABLE last_reading AS SELECT max(seen_at) AS at FROM latest",
    # With the last rows of `earlier` and `listings` that were written before the clock fell.
    "CREATE TABLE setbacks (fell_from REAL, fell_to REAL, last_change INTEGER, last_listing INTEGER)",
)

_STEP_SECONDS = 60
"""Smaller steps are neither stored nor noticed, so that most calls write nothing."""
_BELIEVED_SECONDS = 30 * DAY
"""A clock that stays behind this long is right, and the earlier one was fast."""


def correct_dates(db: sqlite3.Connection, now: float) -> None:
    """What was noticed by a clock that was set back counts from when the clock has caught up.

    That is too late rather than too early, so no `since` misses it.
    """
    for setback in db.execute("SELECT * FROM setbacks WHERE fell_from <= ?", (now,)).fetchall():
        _date_anew(db, now, *setback)
    db.execute("DELETE FROM setbacks WHERE fell_from <= ? OR fell_to < ?", (now, now - _BELIEVED_SECONDS))


def note_reading(db: sqlite3.Connection, now: float) -> None:
    (last,) = db.execute("SELECT at FROM last_reading").fetchone()
    if last is None or abs(now - last) > _STEP_SECONDS:
        db.execute("UPDATE last_reading SET at = ?", (now,))
        if last is not None and now < last:
            db.execute(
                "INSERT INTO setbacks VALUES (?, ?, (SELECT ifnull(max(number), 0) FROM earlier), "
                "(SELECT ifnull(max(rowid), 0) FROM listings))",
                (last, now),
            )


def is_set_back(db: sqlite3.Connection) -> bool:
    """Whether dates are waiting to be corrected."""
    return bool(db.execute("SELECT 1 FROM setbacks").fetchone())


def _date_anew(
    db: sqlite3.Connection, now: float, fell_from: float, _: float, last_change: int, last_listing: int
) -> None:
    values = {"now": now, "fell_from": fell_from, "change": last_change, "listing": last_listing}
    for statement in (
        # A version was noticed when the one before it became a row of `earlier`.
        "UPDATE latest SET seen_at = :now, dated_at = iif(dated_at = changed_on, dated_at, :now) "
        "WHERE seen_at < :fell_from AND key IN (SELECT key FROM earlier WHERE number > :change)",
        "UPDATE earlier SET dated_at = :now WHERE dated_at < :fell_from AND number > "
        "(SELECT min(number) FROM earlier AS first WHERE first.key = earlier.key AND first.number > :change)",
        "UPDATE earlier SET replaced_at = max(replaced_at, CAST(:now AS INTEGER)) WHERE number > :change",
        "UPDATE listings SET known_since = :now WHERE rowid > :listing AND known_since < :fell_from",
    ):
        db.execute(statement, values)
