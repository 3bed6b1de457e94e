"""Definitions from a live tenant, with as few requests as possible."""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from dataclasses import replace
from datetime import datetime

import msgspec
from cachetools import TTLCache

from datasphere_api.plain import spell
from datasphere_api.v1 import common_pb2 as pb
from sap_backend.domain import errors
from sap_backend.domain.deployment import DeploymentStatus
from sap_backend.domain.object_types import DATA_TYPES, TYPES_WITHOUT_LINEAGE, ObjectKind
from sap_backend.domain.times import in_utc
from sap_backend.lineage.documents import parse_definition, split_export, type_of
from sap_backend.lineage.model import BlindSpot
from sap_backend.plumbing.concurrency import all_of
from sap_backend.sap.repository import ListedObject
from sap_backend.sap.tenant import Tenant
from sap_backend.sources.source import (
    Fetched,
    ListingProblem,
    ObjectHeader,
    ObjectListing,
    ReadState,
    SpaceListing,
)

_PARALLEL_READS = 6
_SINGLES_PER_BATCH = 24
_NAME_BYTES_PER_REQUEST = 4000  # Gateways commonly refuse addresses over 8 KB.
_MAX_FAILED_READS = 20
_BULK_RETRY_SECONDS = 600

_Export = dict[str, tuple[ObjectKind, bytes]]
"""The objects in one bulk read by name, each as a single read would give it."""


class TenantSource:
    def __init__(self, tenant: Tenant) -> None:
        self._tenant = tenant
        self._repository = tenant.user.repository
        self._reading = asyncio.Semaphore(_PARALLEL_READS)
        self._bulk_refused: TTLCache[str, bool] = TTLCache(math.inf, _BULK_RETRY_SECONDS)

    async def revisions(self) -> None:
        """A tenant has no feed of changes."""

    async def list_spaces(self) -> SpaceListing:
        settings = self._tenant.connection.settings
        try:
            spaces = {entry.name for entry in await self._tenant.list_spaces()}
            exhaustive = settings.spaces_backend == "cli"
        except (errors.PermissionDenied, errors.Unsupported):
            spaces, exhaustive = set(), False
        return SpaceListing(sorted(spaces if exhaustive else spaces | (settings.spaces or set())), exhaustive)

    async def list_objects(self, space: str, types: Sequence[ObjectKind], now: float) -> ObjectListing:
        problems = []
        unlisted = []

        async def list_type(kind: ObjectKind) -> list[ListedObject]:
            words = spell(pb.ObjectType, kind)
            try:
                return await self._repository.list_objects(space, kind)
            except errors.PermissionDenied:
                problem = ListingProblem(pb.GAP_REASON_DENIED, f"The tenant denies its {words}.")
            except errors.NotFound:
                problem = ListingProblem(pb.GAP_REASON_UNRESOLVED, f"The tenant does not find its {words}.")
            except (errors.Unsupported, errors.Rejected):
                problem = ListingProblem(pb.GAP_REASON_UNAVAILABLE, f"The tenant's CLI cannot list {words}.")
                unlisted.append(kind)
            if kind not in TYPES_WITHOUT_LINEAGE:
                problems.append(problem)
            return []

        listings = await all_of(map(list_type, types))
        objects = {
            entry.technical_name: _header(space, kind, entry, now)
            for kind, listing in zip(types, listings, strict=True)
            for entry in listing
        }
        return ObjectListing(objects, sorted(problems, key=lambda problem: problem.detail), unlisted)

    async def read_object(self, header: ObjectHeader) -> Fetched:
        try:
            async with self._reading:
                body = await self._saved_version(header)
                body = body or await self._repository.read_object(header.space, header.type, header.name)
                return Fetched(header, ReadState.READ, body)
        except (errors.SignInFailed, errors.SetupRequired, errors.RateLimited):
            raise
        except errors.BackendError as error:
            return _unreadable(header, error)

    async def read_objects(self, wanted: Sequence[ObjectHeader], listed: int) -> AsyncIterator[list[Fetched]]:
        left = {header.name: header for header in wanted}
        if len(wanted) > 1 and all(header.type in DATA_TYPES for header in wanted):
            first, asked = wanted[0], set(left)
            async for export in self._exports(first.space, left, is_most_of_space=len(wanted) > listed / 2):
                batch = []
                for name, (kind, body) in export.items():
                    if name in left:
                        batch.append(Fetched(left.pop(name), ReadState.READ, body))
                    elif name not in asked and b"enclosingObject" in body:
                        twin = ObjectHeader(first.space, name, kind, first.checked_at)
                        batch.append(Fetched(twin, ReadState.READ, body))
                yield batch

        singles, failures = list(left.values()), 0
        for start in range(0, len(singles), _SINGLES_PER_BATCH):
            batch = await all_of(map(self.read_object, singles[start : start + _SINGLES_PER_BATCH]))
            yield batch
            failures += sum(bool(f.problem and f.problem.reason == pb.GAP_REASON_UNAVAILABLE) for f in batch)
            if failures > _MAX_FAILED_READS:
                raise errors.UpstreamError(
                    f"The tenant keeps failing to give the objects of {singles[0].space}."
                )

    async def find_objects(self, wanted: Sequence[ObjectHeader]) -> list[Fetched]:
        found: dict[str, Fetched] = {}
        # One bulk read brings a view's sources too, and needs no type.
        for chunk in _chunks(
            [header.name for header in wanted if not header.type or header.type in DATA_TYPES]
        ):
            space, now = wanted[0].space, wanted[0].checked_at
            for name, (kind, body) in (await self._export(space, chunk) or {}).items():
                if kind in DATA_TYPES:
                    found[name] = Fetched(ObjectHeader(space, name, kind, now), ReadState.READ, body)
        singles = await all_of(self._find(header) for header in wanted if header.name not in found)
        return [*found.values(), *singles]

    async def _find(self, hint: ObjectHeader) -> Fetched:
        header = ObjectHeader(hint.space, hint.name, pb.OBJECT_TYPE_UNSPECIFIED, hint.checked_at)
        try:
            kind, body = await self._repository.find_object(hint.space, hint.name, hint.type)
            body = await self._saved_version(replace(hint, type=kind)) or body
        except errors.NotFound:
            return Fetched(header, ReadState.MISSING)
        except (errors.PermissionDenied, errors.TooLarge, errors.Malformed, errors.InvalidArgument) as error:
            return _unreadable(header, error)
        return Fetched(replace(header, type=kind), ReadState.READ, body)

    async def _saved_version(self, header: ObjectHeader) -> bytes | None:
        """A bulk read gives the saved version, but a single read may default to the deployed one."""
        if header.status.awaits_deployment:
            with contextlib.suppress(errors.Rejected, errors.Unsupported):
                return await self._repository.read_object(header.space, header.type, header.name, saved=True)
        return None

    async def _exports(
        self, space: str, left: Collection[str], is_most_of_space: bool
    ) -> AsyncIterator[_Export]:
        """Bulk reads for the names in `left`, from which the caller removes what has come."""
        if is_most_of_space and (whole := await self._export(space, None)) is not None:
            yield whole
            return
        for chunk in list(_chunks(list(left))):
            if not (names := [name for name in chunk if name in left]):
                continue
            if (export := await self._export(space, names)) is not None:
                yield export
            else:
                async for export in self._exports_in_halves(space, names):
                    yield export

    async def _exports_in_halves(self, space: str, names: list[str]) -> AsyncIterator[_Export]:
        """Too much, or one bad definition, spoils a bulk read. Stop halving when neither half helps."""
        if len(names) < 4 or space in self._bulk_refused:
            return
        failed = []
        for half in (names[: len(names) // 2], names[len(names) // 2 :]):
            if (export := await self._export(space, half)) is None:
                failed.append(half)
            else:
                yield export
        if len(failed) == 1 or len(names) > 32:
            for half in failed:
                async for export in self._exports_in_halves(space, half):
                    yield export

    async def _export(self, space: str, names: Sequence[str] | None) -> _Export | None:
        """None if the read failed."""
        if space in self._bulk_refused:
            return None
        try:
            return await asyncio.to_thread(_split, await self._repository.read_many(space, names))
        except (errors.PermissionDenied, errors.Unsupported):
            self._bulk_refused[space] = True
        except (
            errors.UpstreamError,
            errors.TooLarge,
            errors.TimedOut,
            errors.NotFound,
            errors.InvalidArgument,
        ):
            pass
        return None


def _split(export: bytes) -> _Export | None:
    document = parse_definition(export)
    if document is None:
        return None
    try:
        return {
            name: (type_of(single, name), msgspec.json.encode(single))
            for name, single in split_export(document).items()
        }
    except RecursionError:
        return None


def _unreadable(header: ObjectHeader, error: errors.BackendError) -> Fetched:
    if isinstance(error, errors.TooLarge | errors.Malformed):
        return Fetched(
            header, ReadState.UNREADABLE, problem=BlindSpot(pb.GAP_REASON_MALFORMED, error.message)
        )
    reason = pb.GAP_REASON_DENIED if isinstance(error, errors.PermissionDenied) else pb.GAP_REASON_UNAVAILABLE
    return Fetched(replace(header, stamp=""), ReadState.UNREADABLE, problem=BlindSpot(reason, error.message))


def _header(space: str, kind: ObjectKind, entry: ListedObject, now: float) -> ObjectHeader:
    status, label = DeploymentStatus(entry.status or ""), entry.business_name or ""
    return ObjectHeader(space, entry.technical_name, kind, now, _stamp(entry, now), status, label)


def _stamp(entry: ListedObject, now: float) -> str:
    """Empty while a second change could still get the same `changedOn`, whose precision SAP does not state."""
    changed = str(entry.changed_on or "")
    precision = _precision_in_seconds(changed)
    try:
        is_final = not precision or now - in_utc(datetime.fromisoformat(changed)).timestamp() >= precision
    except (ValueError, OverflowError):
        is_final = bool(changed)
    return f"{changed}|{entry.deployed_on}" if is_final else ""


def _precision_in_seconds(moment: str) -> int:
    if ":" not in moment:
        return 2 * 86400  # A day, in any time zone.
    if moment.count(":") == 1:
        return 60
    return 0 if "." in moment else 1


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
