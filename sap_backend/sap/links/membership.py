"""The spaces that one SAP user is a member of."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable

from cachetools import TTLCache

from datasphere_api.v1.common_pb2 import OBJECT_TYPE_TASK_CHAINS
from sap_backend.domain.errors import NotFound, PermissionDenied
from sap_backend.plumbing.concurrency import all_of
from sap_backend.sap.catalog import catalog_spaces
from sap_backend.sap.user import SapUser

_LIST_SECONDS = 60
_TRIED_SECONDS = 600
_RETRIED_WITH_EACH_LIST = 10  # Each takes a request or two, and one caller's burst is 30 by default.


class Membership:
    """Neither of the tenant's lists is enough.

    The catalog holds only spaces that the user may read, but perhaps only those with something exposed. `spaces
    list` is closed to people who only consume, and may name spaces that an administrator is no member of. So a
    space that only the second names counts once the tenant has let the user list something in it.
    """

    def __init__(self, user: SapUser) -> None:
        self._user = user
        self._lock = asyncio.Lock()
        self._in_catalog: set[str] = set()
        self._listed: set[str] = set()
        self._listed_at = -math.inf
        self._tried: TTLCache[str, bool] = TTLCache(math.inf, _TRIED_SECONDS)

    async def spaces(self, wanted: Callable[[str], bool]) -> frozenset[str]:
        """Those among the `wanted`. Raises: BackendError"""
        await self._user.sign_in.access_token()  # What is remembered ends with the sign-in.
        async with self._lock:
            if time.monotonic() - self._listed_at > _LIST_SECONDS:
                asked_at = time.monotonic()
                self._in_catalog, self._listed = await all_of([self._catalog(), self._spaces_list()])
                self._listed_at = asked_at
                self._forget_oldest_admissions()
            doubtful = [space for space in self._listed - self._in_catalog if wanted(space)]
            is_open = await all_of(map(self._is_open, doubtful))
            opened = [space for space, verdict in zip(doubtful, is_open, strict=True) if verdict]
            return frozenset([*filter(wanted, self._in_catalog), *opened])

    def _forget_oldest_admissions(self) -> None:
        """Refusals stay: an old one opens nothing, and an administrator may have hundreds."""
        admitted = [space for space in list(self._tried) if self._tried.get(space)]  # The oldest come first.
        for space in admitted[:_RETRIED_WITH_EACH_LIST]:
            self._tried.pop(space, None)

    async def _catalog(self) -> set[str]:
        with contextlib.suppress(PermissionDenied):
            return {entry.name for entry in await catalog_spaces(self._user.client)}
        return set()

    async def _spaces_list(self) -> set[str]:
        with contextlib.suppress(PermissionDenied):
            return set(await self._user.repository.list_spaces())
        return set()

    async def _is_open(self, space: str) -> bool:
        verdict = self._tried.get(space)
        if verdict is None:
            try:
                # Any type would do. A space has few of these.
                await self._user.repository.list_objects(space, OBJECT_TYPE_TASK_CHAINS)
                verdict = True
            except (PermissionDenied, NotFound):
                verdict = False
            self._tried[space] = verdict
        return verdict
