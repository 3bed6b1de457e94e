"""Fetches from the source what the index lacks, and has the writer store it."""

import sqlite3
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from filelock import AsyncFileLock

from sap_backend.domain.deployment import UNKNOWN_STATUS
from sap_backend.index import writer
from sap_backend.index.database import Database
from sap_backend.index.observer import Observer
from sap_backend.index.records import TYPES_IN, OneObject, Section, SpacePart
from sap_backend.plumbing.concurrency import all_of
from sap_backend.plumbing.state_folder import fingerprint
from sap_backend.sources.source import Fetched, ObjectHeader, ReadState, Source

_OBJECTS_PER_WRITE = 200

_Headers = dict[str, ObjectHeader]
_Stamps = dict[str, tuple[int, str]]
"""The type and stamp of stored objects. Both are by name."""


class Crawler:
    """Each method raises BackendError when the source fails, and keeps what it had stored by then."""

    def __init__(self, source: Source, database: Database, observer: Observer | None) -> None:
        self._observer = observer
        self._source = source
        self._database = database

    async def list_spaces(self) -> None:
        started = time.time()
        listing = await self._source.list_spaces()
        await self._database.write(
            lambda db: writer.store_space_list(db, listing.names, started, listing.exhaustive)
        )

    async def read_objects(self, space: str, needs: Sequence[OneObject]) -> None:
        """Read some objects by name, without listing their space."""
        started = time.time()
        known = await self._database.read(lambda db: writer.known(db, space, [need.name for need in needs]))
        retried, sought = [], []
        for need in needs:
            kind, status, has_failed = known.get(need.name, (need.likely_type, UNKNOWN_STATUS, False))
            if has_failed:  # A listing named it, so only a listing may call it gone.
                retried.append(ObjectHeader(space, need.name, kind, started, status=status))
            else:
                sought.append(ObjectHeader(space, need.name, need.likely_type, started, status=status))
        await self._store(await all_of(map(self._source.read_object, retried)), unlisted=True)
        await self._store(await self._source.find_objects(sought), unlisted=True)

    async def read_part(self, part: SpacePart, since: float, report: Callable[[float], None]) -> None:
        """List a part of a space and read what changed, unless someone has done so `since` then."""
        lock = self._database.folder / f"crawl-{fingerprint(part.space)}-{part.section}.lock"
        async with AsyncFileLock(lock, poll_interval=0.1):
            query = "SELECT 1 FROM parts WHERE space = ? AND section = ? AND checked_at >= ?"
            if await self._database.read(
                lambda db: db.execute(query, (part.space, part.section, since)).fetchone()
            ):
                return
            started = time.time()
            listing = await self._source.list_objects(part.space, TYPES_IN[part.section], started)
            listed = listing.objects
            stored = await self._database.read(lambda db: writer.stamps(db, part))
            came_along = await self._read_changed(listed, stored, report)
            if part.section is Section.DATA:
                listed |= await self._read_twins(part.space, listed, stored, came_along)
            statuses = {name: header.status for name, header in listed.items()}

            def finish(db: sqlite3.Connection) -> None:
                if self._observer and not listing.problems:
                    types = [kind for kind in TYPES_IN[part.section] if kind not in listing.unlisted_types]
                    self._observer.listed(part.space, types, listed.keys(), started)
                    self._observer.vanished(part.space, sorted(stored.keys() - listed.keys()), started)
                writer.finish_part(db, part, started, statuses, listing.problems, listing.unlisted_types)

            await self._database.write(finish)

    async def _read_changed(
        self, listed: _Headers, stored: _Stamps, report: Callable[[float], None]
    ) -> dict[str, bytes]:
        """Returns the definitions that came along unasked."""
        changed, done = _changed(listed, stored), 0
        came_along: dict[str, bytes] = {}
        async for batch in self._source.read_objects(list(changed.values()), len(listed)):
            asked = [fetched for fetched in batch if fetched.header.name in changed]
            came_along |= {f.header.name: f.body for f in batch if f.header.name not in changed}
            await self._store(asked)
            done += len(asked)
            report(done / len(changed))
        return came_along

    async def _read_twins(
        self, space: str, listed: _Headers, stored: _Stamps, came_along: dict[str, bytes]
    ) -> _Headers:
        """A delta twin may be unlisted. It changes with its table."""
        enclosed = await self._database.read(lambda db: writer.delta_twins(db, space))
        twins = {
            twin: replace(listed[table], name=twin, label="")
            for twin, table in enclosed.items()
            if table in listed and twin not in listed
        }

        async def read(twin: ObjectHeader) -> Fetched:
            if twin.name in came_along:
                return Fetched(twin, ReadState.READ, came_along[twin.name])
            return await self._source.read_object(twin)

        await self._store(await all_of(map(read, _changed(twins, stored).values())))
        return twins

    async def _store(self, batch: Sequence[Fetched], unlisted: bool = False) -> None:
        def store(db: sqlite3.Connection, batch: Sequence[Fetched]) -> None:
            if self._observer:
                self._observer.read([fetched for fetched in batch if fetched.state is ReadState.READ])
            (writer.store_unlisted if unlisted else writer.store)(db, batch)

        for start in range(0, len(batch), _OBJECTS_PER_WRITE):
            await self._database.write(partial(store, batch=batch[start : start + _OBJECTS_PER_WRITE]))


def _changed(listed: _Headers, stored: _Stamps) -> _Headers:
    return {
        name: header
        for name, header in listed.items()
        if not header.stamp or stored.get(name) != (header.type, header.stamp)
    }
