"""A question for rows, its OData address, and how one that is too long for an address is asked in parts."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any
from urllib.parse import quote, urlencode

import msgspec

from sap_backend.domain.errors import InvalidArgument
from sap_backend.sap.catalog import ROOT
from sap_backend.sap.edm import Asset, Field

Row = dict[str, Any]

_MAX_ADDRESS_LENGTH = 7500  # Gateways commonly refuse 8 KB.
_MAX_PARTS = 16
_MAX_MERGED_ROWS = 10_000


class QueryTooLong(InvalidArgument):
    def __init__(self) -> None:
        super().__init__("The query is too long for the tenant. Use fewer columns or values, or no search.")


@dataclass(frozen=True, slots=True)
class RowQuery:
    """Made of wire names and checked literals."""

    arguments: Sequence[tuple[str, str]]
    select: Sequence[str]
    condition: str
    order: Sequence[str]
    skip: int
    top: int
    any_of: Sequence[Sequence[str]] = ()
    """Besides `condition`, a row must meet one comparison of each of these groups."""


@dataclass(frozen=True, slots=True)
class RowPage:
    rows: list[Row]
    total: int | None
    more: bool
    partial: bool = False
    """The page could not be read to its end."""


def joined(word: str, conditions: Iterable[str]) -> str:
    parts = [part for part in dict.fromkeys(conditions) if part]
    # Each part is one comparison or is in brackets, so `or` never reaches past its own group.
    return f"({f' {word} '.join(parts)})" if len(parts) > 1 else "".join(parts)


def service_root(space: str, name: str, analytical: bool) -> str:
    return f"{ROOT}/{'analytical' if analytical else 'relational'}/{quote(space, '')}/{quote(name, '')}"


def target_of(asset: Asset, query: RowQuery, window: tuple[int, int] | None) -> str:
    """`window` is $skip and $top. The rows may have more columns than were selected."""
    path = f"{service_root(asset.space, asset.name, asset.analytical)}/{quote(asset.entity_set)}"
    if query.arguments:
        arguments = ",".join(f"{quote(name)}={quote(value, chr(39))}" for name, value in query.arguments)
        path += f"({arguments})/Set"
    options = {
        "$select": ",".join(query.select),
        "$filter": joined("and", [query.condition, *(joined("or", group) for group in query.any_of)]),
        "$orderby": ",".join(query.order),
        "$skip": window and window[0],
        "$top": window and window[1],
        "$count": "true" if window and not asset.analytical else "",
    }

    def address() -> str:
        given = {name: value for name, value in options.items() if value}
        return f"{path}?{urlencode(given, safe='$,()' + chr(39), quote_via=quote)}".removesuffix("?")

    # Of a view, $select only spares bytes. Of a model, it says what to add up by.
    if not asset.analytical and (
        len(query.select) == len(asset.columns) or len(address()) > _MAX_ADDRESS_LENGTH
    ):
        del options["$select"]
    return address()


def in_parts(asset: Asset, query: RowQuery) -> list[RowQuery]:
    """The query itself if its address fits. Otherwise queries whose rows together are its rows.

    A search in 55 columns is `c1 or ... or c55`. It becomes `c1 or ... or c27` and `c28 or ... or c55`,
    each from the first row to the end of the wanted page.

    Raises:
        QueryTooLong
    """
    if _fits(asset, query):
        return [query]
    end = query.skip + query.top
    # A model's measures may depend on the whole filter, so its parts cannot be put together.
    if asset.analytical or end > _MAX_MERGED_ROWS:
        raise QueryTooLong
    needed = [*query.select, *(term.partition(" ")[0] for term in query.order), *_identity(asset)]
    parts, pending = [], [replace(query, select=list(dict.fromkeys(needed)), skip=0, top=end)]
    while pending:
        part = pending.pop()
        if _fits(asset, part):
            parts.append(part)
            continue
        groups = sorted(part.any_of, key=lambda group: (len(group) > 1, sum(map(len, group))))
        if not groups or len(groups[-1]) < 2 or len(parts) + len(pending) + 2 > _MAX_PARTS:
            raise QueryTooLong
        longest = groups.pop()
        middle = len(longest) // 2
        pending += [replace(part, any_of=[*groups, half]) for half in (longest[:middle], longest[middle:])]
    return parts


def merged_page(asset: Asset, query: RowQuery, pages: Sequence[RowPage]) -> RowPage:
    """The page of `query`, from the pages of its parts."""
    identity = _identity(asset)
    rows: dict[bytes, Row] = {}
    copies: Counter[bytes] = Counter()
    for page in pages:
        keys = [msgspec.json.encode([row.get(name) for name in identity]) for row in page.rows]
        rows.update(zip(keys, page.rows, strict=True))
        # A row that meets two parts is in both. Equal rows of a table without a key are equally often in both.
        copies |= Counter(keys)
    found = _sorted(asset, query.order, [rows[key] for key in copies.elements()])
    unfinished = [page for page in pages if page.more]
    # The rows that a part left out come after ours only if the tenant sorts as we do.
    doubtful = any(page.partial or page.rows != _sorted(asset, query.order, page.rows) for page in unfinished)
    end = query.skip + query.top
    return RowPage(
        found[query.skip : end],
        total=None if unfinished else len(found),
        more=bool(unfinished) or len(found) > end,
        partial=doubtful,
    )


def _fits(asset: Asset, query: RowQuery) -> bool:
    return len(target_of(asset, query, (query.skip, query.top + 1))) <= _MAX_ADDRESS_LENGTH


def _identity(asset: Asset) -> list[str]:
    keys = [field for field in asset.columns if field.key]
    return [field.wire_name for field in keys or asset.columns]


def _sorted(asset: Asset, order: Sequence[str], rows: list[Row]) -> list[Row]:
    fields = {field.wire_name: field for field in asset.columns}
    for term in reversed(order):
        name, _, direction = term.partition(" ")
        rows = sorted(rows, key=_sort_key(fields[name]), reverse=direction == "desc")
    return rows


def _sort_key(field: Field) -> Callable[[Row], tuple[bool, Any]]:
    """As OData sorts: nulls first, and numbers as numbers although they may come as text."""

    def key(row: Row) -> tuple[bool, Any]:
        value = row.get(field.wire_name)
        if value is None:
            return False, 0
        if field.is_number:
            return True, Decimal(value)
        # Otherwise 08:00:00Z would come after 08:00:00.5Z.
        return True, str(value).removesuffix("Z" if field.type == "DateTimeOffset" else "")

    return key
