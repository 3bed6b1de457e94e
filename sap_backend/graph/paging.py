"""Pages that fit a model's context."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

import msgspec
from google.protobuf.message import Message

from datasphere_api.plain import to_plain
from datasphere_api.v1.common_pb2 import Coverage, Page
from sap_backend.domain.coverage import merged

_Item = TypeVar("_Item")
_Response = TypeVar("_Response", bound=Message)

# Gemini CLI and Codex cut the middle out of a result of over 40,000 characters, and leave its `complete` and
# `next_offset` standing. This leaves room for the envelope, and for a client that prints a space after each comma.
REPLY_BYTES = 36_000

# Leaves room under 4 KB for the envelope and the backend's standing warnings.
BRIEF_BYTES = 3_700
_BRIEF_GAP_BYTES = 800
_MAX_BRIEF_ITEMS = 127

# Field names make JSON larger than protobuf, but never this many times.
_MAX_JSON_GROWTH = 8


class Paged(Protocol):
    @property
    def limit(self) -> int: ...

    @property
    def offset(self) -> int: ...


def page_of(
    items: Sequence[_Item], request: Paged, build: Callable[[Sequence[_Item], Page], _Response]
) -> _Response:
    """The response for the page of `items` that was asked for, shortened if its JSON would be too long."""
    return fit(items[request.offset : request.offset + request.limit], request.offset, len(items), build)


def fit(
    shown: Sequence[_Item], offset: int, total: int, build: Callable[[Sequence[_Item], Page], _Response]
) -> _Response:
    """Like `page_of`, for a page that has been cut from its list already."""
    while True:
        response = build(shown, _page(offset, len(shown), total))
        if len(shown) <= 1 or response.ByteSize() * _MAX_JSON_GROWTH <= REPLY_BYTES:
            return response
        size = json_size(response)
        if size <= REPLY_BYTES:
            return response
        shown = shown[: max(1, int(len(shown) * 0.95 * REPLY_BYTES / size))]


def brief_page_of(
    items: Sequence[_Item], request: Paged, build: Callable[[Sequence[_Item], Page], _Response]
) -> _Response:
    """As many items as fit into a reply of 4 KB. A request with a `limit` gets a page of `page_of` instead.

    `build` runs several times. It must keep each item, and whatever else it adds, well below that size.
    Gaps that take too much of the room are counted instead of listed.
    """
    if request.limit:
        return page_of(items, request, build)
    candidates = items[request.offset : request.offset + _MAX_BRIEF_ITEMS]

    def with_first(count: int, gap_bytes: int = _BRIEF_GAP_BYTES) -> _Response:
        response = build(candidates[:count], _page(request.offset, count, len(items)))
        if coverage := getattr(response, "coverage", None):
            coverage.CopyFrom(_brief_coverage(coverage, gap_bytes))
        return response

    # It grows from below, because an item may take a walk to make.
    count = min(1, len(candidates))
    response = with_first(count)
    size, too_many = json_size(response), len(candidates) + 1
    if size > BRIEF_BYTES:
        return with_first(count, gap_bytes=0)
    while count + 1 < too_many:
        wanted = max(count + 1, min(count * BRIEF_BYTES // size, (count + too_many) // 2))
        longer = with_first(wanted)
        if (longer_size := json_size(longer)) > BRIEF_BYTES:
            too_many = wanted
        else:
            count, response, size = wanted, longer, longer_size
    return response


def _page(offset: int, count: int, total: int) -> Page:
    end = offset + count
    return Page(total=total, next_offset=end if count and end < total else None)


def _brief_coverage(coverage: Coverage, max_bytes: int) -> Coverage:
    size = 0
    for count, gap in enumerate(coverage.gaps):
        size += json_size(gap)
        if count and size > max_bytes:
            cut = merged(coverage, max_gaps=count)
            cut.gaps[-1].detail = "Pass a limit to see more."
            return cut
    return coverage


def fits(message: Message, max_bytes: int) -> bool:
    return message.ByteSize() * _MAX_JSON_GROWTH <= max_bytes or json_size(message) <= max_bytes


def json_size(message: Message) -> int:
    """The bytes that a message takes in a tool's reply."""
    return len(msgspec.json.encode(to_plain(message)))
