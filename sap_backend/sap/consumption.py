"""Rows of exposed views and analytic models, over SAP's consumption API (OData v4)."""

import asyncio
import math
from decimal import Decimal
from typing import Any

import msgspec
from cachetools import TTLCache

from sap_backend.domain.errors import (
    BackendError,
    InvalidArgument,
    NotFound,
    Rejected,
    Unsupported,
    UpstreamError,
)
from sap_backend.plumbing.concurrency import BackgroundTasks, all_of
from sap_backend.plumbing.json_answers import decode
from sap_backend.sap.client import TenantClient
from sap_backend.sap.edm import Asset, parse_metadata
from sap_backend.sap.row_queries import RowPage, RowQuery, in_parts, merged_page, service_root, target_of

_METADATA_SECONDS = 600
_MISSING_SECONDS = 60
# SAP cuts pages at 20 MB, and lists at 500 entries. A page below both of these was not cut.
_MAY_BE_CUT_BYTES, _MAY_BE_CUT_ROWS = 1 << 20, 500
_MAX_REQUESTS = 20
# Analytical reads fail without a language.
_HEADERS = {"accept": "application/json", "accept-language": "en"}
_XML_HEADERS = _HEADERS | {"accept": "application/xml"}


class TooManyRows(Unsupported):
    """The tenant will not add a model up by so many dimensions."""


class _Page(msgspec.Struct):
    value: list[dict[str, Any]]
    count: int | None = msgspec.field(name="@odata.count", default=None)
    next_link: str | None = msgspec.field(name="@odata.nextLink", default=None)


_PAGE = msgspec.json.Decoder(_Page, float_hook=Decimal, strict=False)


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
            raise _missing(space, name)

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
                    f"{service_root(space, name, face)}/$metadata", f"the table {name}", _XML_HEADERS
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
        raise _missing(space, name)

    async def read(self, asset: Asset, query: RowQuery) -> RowPage:
        """The rows may have more columns than were selected."""
        parts = in_parts(asset, query)
        if parts == [query]:
            return await self._read_part(asset, query)
        return merged_page(asset, query, await all_of(self._read_part(asset, part) for part in parts))

    async def _read_part(self, asset: Asset, query: RowQuery) -> RowPage:
        # An asset with federated sources has no $top and $skip, and nothing says so beforehand.
        key = (asset.space, asset.name)
        try:
            if key not in self._unpaged:
                try:
                    return await self._read(asset, query, paged=True)
                except Rejected as refusal:
                    # Without a limit, a model could be made to add up everything.
                    if asset.analytical or _known_cause(asset, refusal):
                        raise
            rows = await self._read(asset, query, paged=False)
        except (Rejected, NotFound) as refusal:
            self._unpaged.discard(key)
            self._only_analytical.discard(key)
            for face in (False, True):
                self._assets.pop((*key, face), None)  # It may have changed.
            raise _known_cause(asset, refusal) or _refused(asset, refusal) from None
        except UpstreamError as failure:
            if cause := _known_cause(asset, failure):
                raise cause from None
            if asset.parameters and failure.tenant_text:
                raise UpstreamError(
                    f"{failure.message} If it lasts, have the parameters of {asset.name} checked: "
                    "one that is badly modelled has this effect."
                ) from None
            raise
        self._unpaged.add(key)
        return rows

    async def _read(self, asset: Asset, query: RowQuery, paged: bool) -> RowPage:
        what, wanted = f"the rows of {asset.name}", query.top + 1  # One more tells whether there are more.
        target = target_of(asset, query, (query.skip, wanted) if paged else None)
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
                target = target_of(asset, query, (query.skip + len(rows), wanted - len(rows)))
            else:
                break
        else:
            return RowPage(rows, total, more=True, partial=len(rows) < query.top)
        if total is None and len(rows) < wanted and (rows or not query.skip):
            total = query.skip + len(rows)
        return RowPage(rows[: query.top], total, more=len(rows) > query.top)


def _missing(space: str, name: str) -> NotFound:
    return NotFound(
        f"{space} has no view or model {name} that is deployed and exposed for consumption. "
        "Those of other spaces do not count, even if they are shared with it."
    )


def _known_cause(asset: Asset, error: BackendError) -> BackendError | None:
    """By the words that users report from real tenants."""
    if not isinstance(error, UpstreamError):
        return None
    said = error.tenant_text.lower()
    if "maxresultrecords" in said:
        return TooManyRows(
            f"The result of {asset.name} has more rows than the tenant allows (MaxResultRecords), whatever the "
            f"limit. In columns, name only the measures and the few dimensions that you need, or add filters."
            f"{error.support_note}"
        )
    if "unable to process parameter" in said:
        # Its name is left out, because a project may have fixed and hidden it.
        return InvalidArgument(
            f"The tenant cannot process the value of a parameter of {asset.name}. Check each value's type "
            f"and format, and that the model allows it.{error.support_note}"
        )
    return None


def _refused(asset: Asset, error: BackendError) -> Unsupported:
    advice = "A table with federated sources takes only the operators eq and in, and no search."
    if asset.analytical:
        advice += " A model may need fewer columns or more filters."
    note = error.support_note if isinstance(error, UpstreamError) else ""
    return Unsupported(f"The tenant refused this query on {asset.name}. {advice}{note}")
