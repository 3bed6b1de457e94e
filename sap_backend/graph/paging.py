"""Pages that fit a model's context."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

import msgspec
from google.protobuf.message import Message

from datasphere_api.plain import to_plain
from datasphere_api.v1.common_pb2 import Page

_Item = TypeVar("_Item")
_Response = TypeVar("_Response", bound=Message)

# Leaves room under 60 KB for the envelope, and for a client that prints a space after each comma.
REPLY_BYTES = 54_000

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
        end = offset + len(shown)
        response = build(shown, Page(total=total, next_offset=end if shown and end < total else None))
        if len(shown) <= 1 or response.ByteSize() * _MAX_JSON_GROWTH <= REPLY_BYTES:
            return response
        size = len(msgspec.json.encode(to_plain(response)))
        if size <= REPLY_BYTES:
            return response
        shown = shown[: max(1, int(len(shown) * 0.95 * REPLY_BYTES / size))]
