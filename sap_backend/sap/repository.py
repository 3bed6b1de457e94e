"""Reads of the modelling repository, each as a command of SAP's CLI."""

import math
from collections.abc import Sequence

import msgspec
from cachetools import TTLCache

from datasphere_api.plain import spell
from datasphere_api.v1 import common_pb2 as pb
from sap_backend.domain.errors import (
    BackendError,
    Malformed,
    NotFound,
    PermissionDenied,
    Rejected,
    Unsupported,
    UpstreamError,
)
from sap_backend.domain.object_types import ALL_TYPES, USUAL_TYPES, ObjectKind
from sap_backend.plumbing.concurrency import all_of
from sap_backend.plumbing.json_answers import EXACT_JSON, decode
from sap_backend.plumbing.masking import may_hold_secret_fields, with_fields_masked
from sap_backend.plumbing.offloading import in_process_if_huge, in_thread_if_large
from sap_backend.sap.cli.gate import DISCOVERY_PATH
from sap_backend.sap.cli.pool import WorkerPool
from sap_backend.sap.cli.worker import CommandFailed, Options
from sap_backend.sap.client import TenantClient
from sap_backend.sap.listing import PAGE_SIZE, Lister
from sap_backend.sap.listing import ListedObject as ListedObject

_MEDIA_TYPES = {
    pb.VERSION_SAVED: "application/vnd.sap.datasphere.object.content.design-time+json",
    pb.VERSION_DEPLOYED: "application/vnd.sap.datasphere.object.content.run-time+json",
}
_ERROR_KEYS = {"error", "error_description", "code", "message", "details"}
_MAX_ERROR_LENGTH = 2000
_PAGING_SECONDS = 120


_SELECT = ",".join(field.encode_name for field in msgspec.structs.fields(ListedObject))
_LISTING = msgspec.json.Decoder(list[ListedObject])
_SPACE_IDS = msgspec.json.Decoder(list[str])
_SPACE_EXPORT = msgspec.json.Decoder(dict[str, msgspec.Raw])


class Repository:
    """Every method raises BackendError."""

    def __init__(self, pool: WorkerPool, client: TenantClient) -> None:
        self._pool = pool
        self._client = client
        self._lister = Lister()
        self._being_paged: TTLCache[tuple[str, ObjectKind], list[ListedObject]] = TTLCache(
            math.inf, _PAGING_SECONDS
        )

    async def list_spaces(self) -> list[str]:
        what = "the list of spaces"
        try:
            return sorted(decode(await self._run("spaces list", {}, what), what, _SPACE_IDS))
        except PermissionDenied as denial:
            raise PermissionDenied(
                f"{denial.message} A technical user may not list spaces: "
                f"set DSP_{self._client.name}_SPACES_BACKEND=catalog."
            ) from None

    async def list_objects(self, space: str, object_type: ObjectKind) -> list[ListedObject]:
        """All objects of a type, by name."""
        words = spell(pb.ObjectType, object_type)
        what = f"the {words} of {space}"

        async def read_page(skip: int, condition: str) -> list[ListedObject]:
            options = {"--space": space, "--select": _SELECT, "--top": str(PAGE_SIZE), "--skip": str(skip)}
            options |= {"--filter": condition} if condition else {}
            page: list[ListedObject] = decode(
                await self._run(f"objects {words} list", options, what), what, _LISTING
            )
            return page

        return await self._lister.whole((space, object_type), read_page, what)

    async def check_reachable(self) -> None:
        """Ask for what every user may read. If that is refused too, a refusal says nothing of any object."""
        try:
            await self._client.get(DISCOVERY_PATH, "the CLI's list of commands")
        except (PermissionDenied, NotFound):
            raise UpstreamError(
                f"The {self._client.name} tenant, or a router before it, refuses every request. Try again later. "
                "If that persists, run `datasphere-backend doctor`."
            ) from None

    async def list_for_paging(
        self, space: str, object_type: ObjectKind, first_page: bool
    ) -> list[ListedObject]:
        """Like `list_objects`, but later pages of a long list come from the listing that gave the first.

        That keeps the pages consistent, and spares reading the whole list again for each.
        """
        if not first_page and (kept := self._being_paged.get((space, object_type))):
            return kept
        self._being_paged.pop((space, object_type), None)
        listed = await self.list_objects(space, object_type)
        if len(listed) > PAGE_SIZE:
            self._being_paged[space, object_type] = listed
        return listed

    async def read_object(
        self,
        space: str,
        object_type: ObjectKind,
        name: str,
        version: pb.Version.ValueType = pb.VERSION_UNSPECIFIED,
    ) -> bytes:
        """The definition as JSON, masked. Which version the tenant gives by default is not known."""
        words = spell(pb.ObjectType, object_type)
        what = f"{name} among the {words} of {space}"
        command, options = f"objects {words} read", {"--space": space, "--technical-name": name}
        try:
            body = await self._run(
                command, options | ({"--accept": _MEDIA_TYPES[version]} if version else {}), what
            )
        except Rejected:
            if object_type != pb.OBJECT_TYPE_LOCAL_TABLES or version:
                raise
            # Users report that a delta-capture table can be read only in its saved version.
            body = await self._run(command, options | {"--accept": _MEDIA_TYPES[pb.VERSION_SAVED]}, what)
        if version == pb.VERSION_DEPLOYED and _is_hollow(body, name, what):
            raise NotFound(f"{name} in {space} has no deployed version.")
        if len(body) < _MAX_ERROR_LENGTH and decode(body, what, EXACT_JSON).keys() <= _ERROR_KEYS:
            raise UpstreamError(f"The tenant sent an error or nothing in place of {what}. Try again.")
        return await _masked(body, what)

    async def find_object(self, space: str, name: str, likely: ObjectKind) -> tuple[ObjectKind, bytes]:
        """Read an object of unknown type. The tenant has no way to ask, so each type is tried."""
        first = list(dict.fromkeys(filter(None, (likely, *USUAL_TYPES))))
        rest = [kind for kind in ALL_TYPES if kind not in first]
        misses: dict[ObjectKind, BackendError] = {}
        for wave in (*([kind] for kind in first), rest):
            outcomes = await all_of(self._try_type(space, kind, name) for kind in wave)
            for kind, outcome in zip(wave, outcomes, strict=True):
                if isinstance(outcome, bytes):
                    return kind, outcome
                misses[kind] = outcome
            # One denial may be a role that lacks one type. Two are the space.
            if len(misses) > 1 and all(isinstance(miss, PermissionDenied) for miss in misses.values()):
                raise misses[first[0]]
        raise _why_not_found(space, name, misses)

    async def read_many(self, space: str, names: Sequence[str] | None) -> bytes:
        """One export of tables, views and access controls with their sources: `names`, or all."""
        what = f"the definitions of {space}"
        options = {
            "--space": space,
            "--no-space-definition": None,  # It would hold members and database users.
            "--definitions": ",".join(names) if names else "true",
        }
        export = decode(await self._run("spaces read", options, what), what, _SPACE_EXPORT)
        if space not in export:
            raise Malformed(f"The tenant's export of {space} does not hold that space.")
        return await _masked(bytes(export[space]), what)

    async def replication_status(self, space: str, name: str) -> bytes:
        """The state of a replication flow's objects, as JSON."""
        options = {"--space": space, "--technical-name": name}
        return await self._run("tasks replication-flows status", options, f"the status of {name} in {space}")

    async def _try_type(self, space: str, kind: ObjectKind, name: str) -> bytes | BackendError:
        try:
            return await self.read_object(space, kind, name)
        except (NotFound, Rejected, Unsupported, PermissionDenied, CommandFailed) as miss:
            if isinstance(miss, CommandFailed) and kind in USUAL_TYPES:
                raise  # The other types would fail too.
            return miss

    async def _run(self, command: str, options: Options, what: str) -> bytes:
        request = await self._pool.plan(command, options)
        return await self._client.get(request.target, what, request.headers)


def _why_not_found(space: str, name: str, misses: dict[ObjectKind, BackendError]) -> BackendError:
    """An object is missing only if every type that the tenant has could be tried."""
    # Some tenants are reported to say 400 for a missing object, but then they never say 404.
    says_404 = any(isinstance(miss, NotFound) for miss in misses.values())
    untried = {
        spell(pb.ObjectType, kind): miss
        for kind, miss in misses.items()
        if isinstance(miss, PermissionDenied | CommandFailed) or (says_404 and isinstance(miss, Rejected))
    }
    if not untried:
        return NotFound(f"{space} has no object named {name}. Names are case-sensitive.")
    cause = next(iter(untried.values()))
    return type(cause)(
        f"{name} was not found in {space}, but it could be among the {', '.join(untried)}. {cause.message}"
    )


def _is_hollow(body: bytes, name: str, what: str) -> bool:
    """One tool reports a near-empty answer for the deployed version of what was never deployed."""
    if len(body) >= _MAX_ERROR_LENGTH:
        return False
    document = decode(body, what, EXACT_JSON)
    is_error = bool(document) and document.keys() <= _ERROR_KEYS
    return not is_error and not any(isinstance(part, dict) and part.get(name) for part in document.values())


async def _masked(body: bytes, what: str) -> bytes:
    if not await in_thread_if_large(may_hold_secret_fields, body):
        return body
    return await in_process_if_huge(with_fields_masked, body, what)
