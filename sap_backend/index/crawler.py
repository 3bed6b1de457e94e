"""Fetches what the index lacks, with as few tenant requests as it can."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import msgspec
from filelock import AsyncFileLock

from datasphere_api.plain import spell
from datasphere_api.v1 import common_pb2 as pb
from sap_backend import errors
from sap_backend.index import writer
from sap_backend.index.database import Database
from sap_backend.index.records import (
    DEPLOYED,
    SECTION_OF,
    TYPES_IN,
    Fetched,
    OneObject,
    Section,
    SpacePart,
    State,
    Type,
)
from sap_backend.lineage import split_export, type_of
from sap_backend.lineage.model import BlindSpot
from sap_backend.sap.connection import Connection
from sap_backend.sap.repository import Listed
from sap_backend.state import fingerprint
from sap_backend.tasks import all_of

_PARALLEL_READS = 6
_SINGLES_PER_WRITE = 24
_OBJECTS_PER_WRITE = 200
_NAME_BYTES_PER_REQUEST = 4000  # Gateways commonly refuse addresses over 8 KB.
_MOST_FAILED_READS = 20
_BULK_RETRY_SECONDS = 600

# They hold no lineage, so an answer is whole without them.
_WITHOUT_LINEAGE = (pb.OBJECT_TYPE_PACKAGES, pb.OBJECT_TYPE_ER_MODELS)

Wanted = dict[str, Fetched]
"""Objects to read, by name, each still without its body."""


class Crawler:
    """Each method raises BackendError when the tenant fails, and keeps what it had stored by then."""

    def __init__(self, connection: Connection, database: Database) -> None:
        self._connection = connection
        self._repository = connection.repository
        self._database = database
        self._reading = asyncio.Semaphore(_PARALLEL_READS)
        self._bulk_refused_until: dict[str, float] = {}

    async def list_spaces(self) -> None:
        started = time.time()
        settings = self._connection.settings
        try:
            spaces = {entry.name for entry in await self._connection.list_spaces()}
            exhaustive = settings.spaces_backend == "cli"
        except (errors.PermissionDenied, errors.Unsupported):
            spaces, exhaustive = set(), False
        names = sorted(spaces if exhaustive else spaces | (settings.spaces or set()))
        await self._database.write(lambda db: writer.store_space_list(db, names, started, exhaustive))

    async def read_objects(self, space: str, needs: Sequence[OneObject]) -> None:
        """Read some objects by name, without listing their space."""
        started = time.time()
        known = await self._database.read(lambda db: writer.known(db, space, [need.name for need in needs]))
        # A listing named these, so only a listing may call them gone.
        again = {
            name: Fetched(space, name, kind, State.READ, started, status=status)
            for name, (kind, status, failed) in known.items()
            if failed
        }
        await self._store(await all_of(map(self._read_one, again.values())), unlisted=True)
        needs = [need for need in needs if need.name not in again]
        statuses = {name: status for name, (_, status, _) in known.items()}
        found: dict[str, Fetched] = {}
        # One bulk read brings a view's sources too, and needs no type.
        names = [
            need.name for need in needs if SECTION_OF.get(need.likely_type, Section.DATA) is Section.DATA
        ]
        for chunk in _chunks(names):
            for name, (kind, body) in (await self._export(space, chunk) or {}).items():
                if SECTION_OF.get(kind) is Section.DATA:
                    found[name] = Fetched(space, name, kind, State.READ, started, body)
        singles = await all_of(
            self._find(need, started, statuses.get(need.name, "")) for need in needs if need.name not in found
        )
        await self._store([*found.values(), *singles], unlisted=True)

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
            listed, problems, unlisted = await self._list(part, started)
            stored = await self._database.read(lambda db: writer.stamps(db, part))
            changed = _changed(listed, stored)
            spare = await self._read(part, changed, len(listed), report)
            if part.section is Section.DATA:
                listed |= await self._read_twins(part, listed, stored, spare)
            statuses = {name: entry.status for name, entry in listed.items()}
            await self._database.write(
                lambda db: writer.finish_part(db, part, started, statuses, problems, unlisted)
            )

    async def _list(self, part: SpacePart, now: float) -> tuple[Wanted, list[BlindSpot], list[Type]]:
        """What is listed, what is amiss, and the types of which the tenant said nothing either way."""
        problems = []
        unlisted = []

        async def list_type(kind: Type) -> list[Listed]:
            words = spell(pb.ObjectType, kind)
            try:
                return await self._repository.list_objects(part.space, kind)
            except errors.PermissionDenied:
                problem = BlindSpot(pb.GAP_REASON_DENIED, f"The tenant denies its {words}.")
            except errors.NotFound:
                problem = BlindSpot(pb.GAP_REASON_UNRESOLVED, f"The tenant does not find its {words}.")
            except (errors.Unsupported, errors.Rejected):
                problem = BlindSpot(pb.GAP_REASON_UNAVAILABLE, f"The tenant's CLI cannot list {words}.")
                unlisted.append(kind)
            if kind not in _WITHOUT_LINEAGE:
                problems.append(problem)
            return []

        kinds = TYPES_IN[part.section]
        listings = await all_of(map(list_type, kinds))
        listed = {
            entry.technical_name: Fetched(
                *(part.space, entry.technical_name, kind, State.READ, now),
                stamp=_stamp(entry, now),
                status=entry.status or "",
                label=entry.business_name or "",
            )
            for kind, listing in zip(kinds, listings, strict=True)
            for entry in listing
        }
        return listed, sorted(problems, key=lambda problem: problem.detail), unlisted

    async def _read(
        self, part: SpacePart, wanted: Wanted, listed: int, report: Callable[[float], None]
    ) -> dict[str, bytes]:
        """Read and store `wanted`. Returns unlisted tables that came along, for they may be delta twins."""
        left = dict(wanted)
        spare = {}

        async def keep(batch: list[Fetched]) -> None:
            await self._store(batch)
            for fetched in batch:
                del left[fetched.name]
            report(1 - len(left) / len(wanted))

        async def in_bulk(names: list[str] | None) -> bool:
            export = await self._export(part.space, names)
            for name, (_, body) in (export or {}).items():
                if name not in wanted and b"enclosingObject" in body:
                    spare[name] = body
            if batch := [
                replace(left[name], body=body) for name, (_, body) in (export or {}).items() if name in left
            ]:
                await keep(batch)
            return export is not None

        async def in_halves(names: list[str]) -> bool:
            """Too much, or one bad definition, spoils a bulk read. Stop halving when neither half helps."""
            if len(names) < 4 or self._bulk_is_refused(part.space):
                return False
            halves = [names[: len(names) // 2], names[len(names) // 2 :]]
            failed = [half for half in halves if not await in_bulk(half)]
            if len(failed) == 1 or len(names) > 32:
                return all([await in_halves(half) for half in failed])
            return not failed

        if part.section is Section.DATA and len(wanted) > 1:
            whole = len(wanted) > listed / 2 and await in_bulk(None)
            for chunk in () if whole else _chunks(list(wanted)):
                if (names := [name for name in chunk if name in left]) and not await in_bulk(names):
                    await in_halves(names)

        failures = 0
        while left:
            batch = await all_of(map(self._read_one, list(left.values())[:_SINGLES_PER_WRITE]))
            await keep(batch)
            failures += sum(bool(f.problem and f.problem.reason == pb.GAP_REASON_UNAVAILABLE) for f in batch)
            if failures > _MOST_FAILED_READS:
                raise errors.UpstreamError(f"The tenant keeps failing to give the objects of {part.space}.")
        return spare

    async def _read_twins(
        self, part: SpacePart, listed: Wanted, stored: dict[str, tuple[int, str]], spare: dict[str, bytes]
    ) -> Wanted:
        """A delta twin may be unlisted. It changes with its table."""
        enclosed = await self._database.read(lambda db: writer.delta_twins(db, part.space))
        twins = {
            twin: replace(listed[table], name=twin, label="")
            for twin, table in enclosed.items()
            if table in listed and twin not in listed
        }
        changed = _changed(twins, stored)
        came_along = [replace(twin, body=spare[name]) for name, twin in changed.items() if name in spare]
        singles = await all_of(self._read_one(twin) for name, twin in changed.items() if name not in spare)
        await self._store(came_along + singles)
        return twins

    async def _read_one(self, wanted: Fetched) -> Fetched:
        try:
            async with self._reading:
                body = await self._saved_version(wanted.space, wanted.type, wanted.name, wanted.status)
                body = body or await self._repository.read_object(wanted.space, wanted.type, wanted.name)
                return replace(wanted, body=body)
        except (errors.SignInFailed, errors.SetupRequired, errors.RateLimited):
            raise
        except errors.BackendError as error:
            return _unreadable(wanted, error)

    async def _saved_version(self, space: str, kind: Type, name: str, status: str) -> bytes | None:
        """A bulk read gives the saved version, but a single read may default to the deployed one."""
        if status not in ("", DEPLOYED):
            with contextlib.suppress(errors.Rejected, errors.Unsupported):
                return await self._repository.read_object(space, kind, name, saved=True)
        return None

    async def _find(self, need: OneObject, now: float, status: str) -> Fetched:
        absent = Fetched(need.space, need.name, pb.OBJECT_TYPE_UNSPECIFIED, State.MISSING, now)
        try:
            kind, body = await self._repository.find_object(need.space, need.name, need.likely_type)
            body = await self._saved_version(need.space, kind, need.name, status) or body
        except errors.NotFound:
            return absent
        except (errors.PermissionDenied, errors.TooLarge, errors.Malformed, errors.InvalidArgument) as error:
            return _unreadable(absent, error)
        return replace(absent, type=kind, state=State.READ, body=body)

    def _bulk_is_refused(self, space: str) -> bool:
        return time.monotonic() < self._bulk_refused_until.get(space, 0)

    async def _export(self, space: str, names: Sequence[str] | None) -> dict[str, tuple[Type, bytes]] | None:
        """The objects in one bulk read, each as a single read would give it, or None if the read failed."""
        if self._bulk_is_refused(space):
            return None
        try:
            return await asyncio.to_thread(_split, await self._repository.read_many(space, names))
        except (errors.PermissionDenied, errors.Unsupported):
            self._bulk_refused_until[space] = time.monotonic() + _BULK_RETRY_SECONDS
        except (
            errors.UpstreamError,
            errors.TooLarge,
            errors.TimedOut,
            errors.NotFound,
            errors.InvalidArgument,
        ):
            pass
        return None

    async def _store(self, batch: Sequence[Fetched], unlisted: bool = False) -> None:
        store = writer.store_unlisted if unlisted else writer.store
        for start in range(0, len(batch), _OBJECTS_PER_WRITE):
            await self._database.write(partial(store, batch=batch[start : start + _OBJECTS_PER_WRITE]))


def _split(export: bytes) -> dict[str, tuple[Type, bytes]] | None:
    document = writer.parse(export)
    if document is None:
        return None
    try:
        return {
            name: (type_of(single, name), msgspec.json.encode(single))
            for name, single in split_export(document).items()
        }
    except RecursionError:
        return None


def _changed(listed: Wanted, stored: dict[str, tuple[int, str]]) -> Wanted:
    return {
        name: entry
        for name, entry in listed.items()
        if not entry.stamp or stored.get(name) != (entry.type, entry.stamp)
    }


def _unreadable(wanted: Fetched, error: errors.BackendError) -> Fetched:
    if isinstance(error, errors.TooLarge | errors.Malformed):
        return replace(
            wanted, state=State.UNREADABLE, problem=BlindSpot(pb.GAP_REASON_MALFORMED, error.message)
        )
    reason = pb.GAP_REASON_DENIED if isinstance(error, errors.PermissionDenied) else pb.GAP_REASON_UNAVAILABLE
    return replace(wanted, state=State.UNREADABLE, problem=BlindSpot(reason, error.message), stamp="")


def _stamp(entry: Listed, now: float) -> str:
    """Empty while a second change could still get the same `changedOn`, whose precision SAP does not state."""
    changed = str(entry.changed_on or "")
    precision = (
        2 * 86400 if ":" not in changed else 60 if changed.count(":") == 1 else 0 if "." in changed else 1
    )
    try:
        moment = datetime.fromisoformat(changed)
        settled = now - moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() >= precision or not precision
    except ValueError:
        settled = bool(changed)
    return f"{changed}|{entry.deployed_on}" if settled else ""


def _chunks(names: Sequence[str]) -> Iterator[list[str]]:
    chunk: list[str] = []
    size = 0
    for name in names:
        if "," in name:  # It would be read as two names, so it is left to a single read.
            continue
        if size + len(name.encode()) > _NAME_BYTES_PER_REQUEST:
            yield chunk
            chunk, size = [], 0
        chunk.append(name)
        size += len(name.encode()) + len("%2C")
    if chunk:
        yield chunk
