"""Rows of exposed views and analytic models, over SAP's consumption API (OData v4)."""

import asyncio
import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any
from urllib.parse import quote, urlencode

import msgspec
from cachetools import TTLCache

from sap_backend.domain.errors import InvalidArgument, NotFound, Rejected, Unsupported
from sap_backend.plumbing.concurrency import BackgroundTasks
from sap_backend.sap.catalog import ROOT
from sap_backend.sap.client import TenantClient, decode
from sap_backend.sap.edm import Asset, parse_metadata

_METADATA_SECONDS = 600
_MISSING_SECONDS = 60
# SAP cuts pages at 20 MB, and lists at 500 entries. A page below both of these was not cut.
_MAY_BE_CUT_BYTES, _MAY_BE_CUT_ROWS = 1 << 20, 500
_MAX_ADDRESS_LENGTH = 7500  # Gateways commonly refuse 8 KB.
_MAX_REQUESTS = 20
# Analytical reads fail without a language.
_HEADERS = {"accept": "application/json", "accept-language": "en"}
_XML_HEADERS = _HEADERS | {"accept": "application/xml"}


class _Page(msgspec.Struct):
    value: list[dict[str, Any]]
    count: int | None = msgspec.field(name="@odata.count", default=None)
    next_link: str | None = msgspec.field(name="@odata.nextLink", default=None)


_PAGE = msgspec.json.Decoder(_Page, float_hook=Decimal, strict=False)


@dataclass(frozen=True, slots=True)
class RowQuery:
    """Made of wire names and checked literals."""

    arguments: Sequence[tuple[str, str]]
    select: Sequence[str]
    condition: str
    order: Sequence[str]
    skip: int
    top: int


@dataclass(frozen=True, slots=True)
class RowPage:
    rows: list[dict[str, Any]]
    total: int | None
    more: bool
    partial: bool = False
    """The page could not be read to its end."""


class Consumption:
    """Every method raises BackendError."""

    def __init__(self, client: TenantClient) -> None:
        self._client = client
        self._assets: TTLCache[tuple[str, str, bool], Asset] = TTLCache(math.inf, _METADATA_SECONDS)
        self._only_analytical: set[tuple[str, str]] = set()
        self._unpaged: set[tuple[str, str]] = set()
        self._missing: TTLCache[tuple[str, str], bool] = TTLCache(math.inf, _MISSING_SECONDS)
        self._describing: dict[tuple[str, str, bool], asyncio.Task[Asset]] = {}
        self._tasks = BackgroundTasks()

    async def close(self) -> None:
        await self._tasks.cancel()

    def check_not_missing(self, space: str, name: str) -> None:
        """Spares an overview the requests for an asset that was not there a moment ago."""
        if (space, name) in self._missing:
            raise _missing(name)

    async def asset(self, space: str, name: str, analytical: bool = False) -> Asset:
        """The relational face, unless `analytical` is asked for or the asset has no other."""
        key = (space, name, analytical)
        if known := self._assets.get(key):
            return known
        # Callers who arrive together share one request, and it goes on if they stop waiting.
        if key not in self._describing:
            self._describing[key] = self._tasks.start(self._describe(*key))
            self._describing[key].add_done_callback(lambda _: self._describing.pop(key))
        return await asyncio.shield(self._describing[key])

    async def _describe(self, space: str, name: str, analytical: bool) -> Asset:
        faces = [True] if analytical else [False, True]
        for face in reversed(faces) if (space, name) in self._only_analytical else faces:
            try:
                xml = await self._client.get(
                    f"{_root(space, name, face)}/$metadata", f"the table {name}", _XML_HEADERS
                )
            except (NotFound, Rejected):
                continue
            asset = parse_metadata(xml, space, name, face)
            self._assets[space, name, analytical] = asset
            if face and not analytical:
                self._only_analytical.add((space, name))
            self._missing.pop((space, name), None)
            self._unpaged.discard((space, name))  # Its sources may have been replicated since.
            return asset
        if analytical:
            raise Unsupported(f"The tenant cannot aggregate {name}. Leave aggregate out.")
        self._missing[space, name] = True
        raise _missing(name)

    async def read(self, asset: Asset, query: RowQuery) -> RowPage:
        # An asset with federated sources has no $top and $skip, and nothing says so beforehand.
        key = (asset.space, asset.name)
        try:
            if key not in self._unpaged:
                try:
                    return await self._read(asset, query, paged=True)
                except Rejected:
                    if asset.analytical:  # Without a limit it could be made to add up everything.
                        raise
            rows = await self._read(asset, query, paged=False)
        except (Rejected, NotFound):
            self._unpaged.discard(key)
            self._only_analytical.discard(key)
            for face in (False, True):
                self._assets.pop((*key, face), None)  # It may have changed.
            raise Unsupported(
                f"The tenant refused this query on {asset.name}. A table with federated sources takes only the "
                "operators eq and in, and no search. A model may need fewer columns or more filters."
            ) from None
        self._unpaged.add(key)
        return rows

    async def _read(self, asset: Asset, query: RowQuery, paged: bool) -> RowPage:
        what, wanted = f"the rows of {asset.name}", query.top + 1  # One more tells whether there are more.
        target = _target(asset, query, (query.skip, wanted) if paged else None)
        to_skip = 0 if paged else query.skip
        rows: list[dict[str, Any]] = []
        total = None
        for number in range(_MAX_REQUESTS):
            body = await self._client.get(target, what, _HEADERS)
            page: _Page = decode(body, what, _PAGE)
            if number == 0:
                total = page.count
                # More rows than could be left: the tenant has ignored $top and $skip.
                if len(page.value) > min(wanted, wanted if total is None else max(total - query.skip, 0)):
                    to_skip, paged = query.skip, False
            rows += page.value[to_skip:]
            to_skip = max(to_skip - len(page.value), 0)
            if len(rows) >= wanted:
                break
            if total is None:
                may_go_on = len(body) >= _MAY_BE_CUT_BYTES or len(page.value) >= _MAY_BE_CUT_ROWS
            else:
                may_go_on = query.skip + len(rows) < total
            if page.next_link:
                target = self._client.next_page(target, page.next_link)
            # With $top, the tenant cuts a large page without a link.
            elif paged and page.value and may_go_on:
                target = _target(asset, query, (query.skip + len(rows), wanted - len(rows)))
            else:
                break
        else:
            return RowPage(rows, total, more=True, partial=len(rows) < query.top)
        if total is None and len(rows) < wanted and (rows or not query.skip):
            total = query.skip + len(rows)
        return RowPage(rows[: query.top], total, more=len(rows) > query.top)


def _missing(name: str) -> NotFound:
    return NotFound(f"{name} is not deployed and exposed for consumption. Tell the project's owner.")


def _root(space: str, name: str, analytical: bool) -> str:
    return f"{ROOT}/{'analytical' if analytical else 'relational'}/{quote(space, '')}/{quote(name, '')}"


def _target(asset: Asset, query: RowQuery, window: tuple[int, int] | None) -> str:
    path = f"{_root(asset.space, asset.name, asset.analytical)}/{quote(asset.entity_set)}"
    if query.arguments:
        path += (
            f"({','.join(f'{quote(name)}={quote(value, chr(39))}' for name, value in query.arguments)})/Set"
        )
    # Naming every column of a wide view would pass the limit on an address.
    everything = not asset.analytical and len(query.select) == len(asset.columns)
    options = {
        "$select": "" if everything else ",".join(query.select),
        "$filter": query.condition,
        "$orderby": ",".join(query.order),
        "$skip": window and window[0],
        "$top": window and window[1],
        "$count": "true" if window and not asset.analytical else "",
    }
    target = (
        f"{path}?{urlencode({k: v for k, v in options.items() if v}, safe='$,()' + chr(39), quote_via=quote)}"
    )
    if len(target) > _MAX_ADDRESS_LENGTH:
        raise InvalidArgument(
            "The query is too long for the tenant. Use fewer columns or values, or no search."
        )
    return target.removesuffix("?")
