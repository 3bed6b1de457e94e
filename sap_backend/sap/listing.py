"""A whole list from a tenant that gives pages with no total, no stated order and no stated cap.

Objects may come and go between two pages, and then their neighbours slip past. So one page is believed, and
several only if they overlap as asked and hold the same names as last time. Otherwise the list is cut into ranges
of names, each of which fits one page.
"""

import re
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass

import msgspec

from sap_backend.domain.errors import Rejected, Unsupported, UpstreamError
from sap_backend.plumbing.concurrency import all_of

PAGE_SIZE = 200

_MAX_LISTED = 200_000
_MAX_PASSES = 3
_MAX_SPLITS = 12
_FITS_A_FILTER = re.compile(r"[\w.]+", re.ASCII)


class ListedObject(msgspec.Struct, frozen=True, rename="camel"):
    technical_name: str
    business_name: str | None = None
    status: str | None = None
    # SAP does not publish the format of these two.
    changed_on: str | int | None = None
    deployed_on: str | int | None = None
    changed_by: str | None = None


ReadPage = Callable[[int, str], Awaitable[list[ListedObject]]]
"""Takes the number to skip, and a filter or ""."""
_Found = dict[str, ListedObject]


@dataclass(slots=True)
class _Pass:
    found: _Found
    starts: list[int]
    is_seamless: bool = True
    is_one_page: bool = True

    def names(self) -> int:
        return hash(frozenset(self.found))


class _RangesFailed(Exception):
    """The tenant does not filter by name as is reported of it."""


class Lister:
    def __init__(self) -> None:
        self._longest_page = 0
        self._last: dict[Hashable, tuple[list[int], int]] = {}
        """For each list, where its pages started and a hash of its names."""

    async def whole(self, key: Hashable, read: ReadPage, what: str) -> list[ListedObject]:
        """By name. `key` tells this list from others. Raises: BackendError"""
        starts, names = self._last.get(key, ([0], 0))
        can_filter = True
        for _ in range(_MAX_PASSES):
            paged = await self._by_skipping(read, starts)
            is_whole = paged.is_seamless and (paged.is_one_page or paged.names() == names)
            if not is_whole and can_filter:
                try:
                    paged.found, is_whole = await self._by_ranges(read, paged.found), True
                except (Rejected, Unsupported, _RangesFailed):
                    can_filter = False
            starts, names = paged.starts, paged.names()
            if is_whole:
                if paged.found:
                    self._last[key] = (starts, names)
                return [paged.found[name] for name in sorted(paged.found)]
        raise UpstreamError(
            f"The tenant shifts or repeats pages when it lists {what}, so the list cannot be completed. "
            "Try again. If that persists, read objects by name, and report it to SAP."
        )

    def _may_be_cut(self, page: list[ListedObject]) -> bool:
        """Only a page shorter than one that we have seen is surely not cut by the tenant's cap."""
        self._longest_page = max(self._longest_page, len(page))
        return bool(page) and len(page) == self._longest_page

    async def _by_skipping(self, read: ReadPage, starts: list[int]) -> _Pass:
        # Asking for last time's pages together makes a repeated listing one round trip.
        pages = dict(zip(starts, await all_of(read(skip, "") for skip in starts), strict=True))
        paged, seam = _Pass({}, [0]), list[str]()
        while True:
            skip = paged.starts[-1]
            page = pages[skip] if skip in pages else await read(skip, "")
            names, known = [entry.technical_name for entry in page], len(paged.found)
            paged.found |= zip(names, page, strict=True)
            is_new = len(paged.found) > known
            paged.is_seamless &= names[: len(seam)] == seam and len(paged.found) == skip + len(set(names))
            paged.is_one_page &= len(page) < PAGE_SIZE and not (skip and is_new)
            if len(paged.found) > _MAX_LISTED:
                raise UpstreamError(f"The tenant lists over {_MAX_LISTED} objects of one type in one space.")
            if not self._may_be_cut(page) or not is_new:
                return paged
            seam = names[-1:] if len(names) > 1 else []
            paged.starts.append(skip + len(page) - len(seam))

    async def _by_ranges(self, read: ReadPage, seen: _Found) -> _Found:
        """`seen` is most of the list, and shows where to cut it."""

        async def between(bounds: tuple[str, ...], inside: list[str], splits: int) -> list[ListedObject]:
            if len(inside) >= self._longest_page * 0.9 and len(inside) > 1:
                pivots = [name for name in sorted(inside)[1:] if _FITS_A_FILTER.fullmatch(name)]
                if not pivots or splits > _MAX_SPLITS:
                    raise _RangesFailed
                # Whatever the tenant's collation, the two halves leave nothing out.
                pivot = pivots[len(pivots) // 2]
                low, high = await all_of(
                    between((*bounds, f"technicalName {test} '{pivot}'"), half, splits + 1)
                    for test, half in (
                        ("lt", [name for name in inside if name < pivot]),
                        ("ge", [name for name in inside if name >= pivot]),
                    )
                )
                return low + high
            page = await read(0, " and ".join(bounds))
            if not self._may_be_cut(page):
                return page
            names = [entry.technical_name for entry in page]
            # A tenant that ignores the filter gives the same page for any.
            if len(page) == 1 or full_pages[frozenset(names)] > 1:
                raise _RangesFailed
            full_pages[frozenset(names)] += 1
            return await between(bounds, names, splits)

        full_pages: Counter[frozenset[str]] = Counter()
        entries = await between((), list(seen), 0)
        found = {entry.technical_name: entry for entry in entries}
        if len(found) < len(entries) or len(seen.keys() - found.keys()) > max(len(seen) // 4, 2):
            raise _RangesFailed
        return found
