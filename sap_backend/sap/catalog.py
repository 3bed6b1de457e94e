"""The catalog of SAP's consumption API (OData v4)."""

from typing import Any
from urllib.parse import quote

import msgspec

from sap_backend.domain.errors import Malformed, UpstreamError
from sap_backend.plumbing.json_answers import decode
from sap_backend.sap.client import TenantClient

ROOT = "/api/v1/datasphere/consumption"

_MAX_PAGES = 200


class _Collection(msgspec.Struct):
    value: list[dict[str, Any]]
    next_link: str | None = msgspec.field(name="@odata.nextLink", default=None)


# Reports differ on whether the catalog wraps its lists.
_COLLECTION = msgspec.json.Decoder(_Collection | list[dict[str, Any]])


class CatalogEntry(msgspec.Struct, frozen=True):
    name: str
    label: str | None = None
    space: str | None = msgspec.field(name="spaceName", default=None)
    """Of an asset."""


async def catalog_spaces(client: TenantClient) -> list[CatalogEntry]:
    """The spaces open to consumption, by name."""
    return await _catalog(client, f"{ROOT}/catalog/spaces", "the catalog of spaces")


async def catalog_assets(client: TenantClient, space: str) -> list[CatalogEntry]:
    """What a space has deployed and exposed."""
    target = f"{ROOT}/catalog/spaces('{quote(space, '')}')/assets"
    return await _catalog(client, target, f"the catalog of {space}")


async def all_catalog_assets(client: TenantClient) -> list[CatalogEntry]:
    """What all spaces have deployed and exposed, whatever the caller may read."""
    return await _catalog(client, f"{ROOT}/catalog/assets", "the catalog")


async def _catalog(client: TenantClient, target: str, what: str) -> list[CatalogEntry]:
    rows: list[dict[str, Any]] = []
    seen: set[str] = set()
    while target not in seen and len(seen) < _MAX_PAGES:
        seen.add(target)
        page = decode(await client.get(target, what), what, _COLLECTION)
        rows += page if isinstance(page, list) else page.value
        if isinstance(page, list) or not page.next_link:
            try:
                return sorted(set(msgspec.convert(rows, list[CatalogEntry])), key=lambda entry: entry.name)
            except msgspec.ValidationError:
                raise Malformed(f"The tenant's answer for {what} has entries without a name.") from None
        target = client.next_page(target, page.next_link)
    raise UpstreamError(f"The pages of {what} never end. Report this to SAP.")
