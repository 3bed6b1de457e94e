"""Cuts a definition to size, so that everything left out can be fetched by a further call.

Branches stay raw bytes, and only those that must be cut are opened. That keeps every number and key as
the tenant wrote it, and spares building the objects of a 20 MB definition.
"""

import re
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import msgspec
from msgspec import Raw

from sap_backend.domain.errors import InvalidArgument, NotFound
from sap_backend.lineage.json_cursor import pointer_to
from sap_backend.plumbing.json_answers import decode

# MCP libraries refuse JSON that is nested about 200 levels deep.
_MAX_DEPTH = 120
_MAX_OMITTED = 40

_OBJECT = msgspec.json.Decoder(dict[str, Raw])
_ONE_LEVEL = msgspec.json.Decoder(dict[str, Raw] | list[Raw])
_TEXT = msgspec.json.Decoder(str)
_ANYTHING = msgspec.json.Decoder(float_hook=str)
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))
_encode = msgspec.json.encode

_Entries = dict[Any, Raw]
"""By key, or by position in a list."""


@dataclass
class TrimmedDefinition:
    json: bytes = b""
    omitted: list[str] = field(default_factory=list)
    next_offset: int | None = None
    warnings: list[str] = field(default_factory=list)


def cut_definition(body: bytes, path: str, offset: int, max_bytes: int) -> TrimmedDefinition:
    """The branch at `path`, from its entry `offset` on, in about `max_bytes` with the omitted pointers.

    Raises:
        Malformed, NotFound, InvalidArgument
    """
    decode(body, "this object", _OBJECT)
    branch = _resolve(Raw(msgspec.json.format(body, indent=-1)), path)
    cut = TrimmedDefinition()
    kept: Any = branch
    if _opening(branch) == b'"':
        kept = _cut_text(decode(bytes(branch), "this object", _TEXT), offset, max_bytes, cut)
    elif _is_nested(branch) and (offset or len(branch) > max_bytes or _too_deep(branch, _MAX_DEPTH)):
        everything = _entries(branch)
        entries = dict(list(everything.items())[offset:]) if offset else everything
        kept = _trim(branch, entries, path, max_bytes, _MAX_DEPTH, cut.omitted)
        if kept is None:
            cut.omitted.clear()
            entries = _leading(entries, max_bytes)
            cut.next_offset = offset + len(entries) if offset + len(entries) < len(everything) else None
            kept = _trim(branch, entries, path, max_bytes, _MAX_DEPTH, cut.omitted, must_fit=False)
    cut.json = _encode(kept)
    # Raw bytes are checked for syntax, but not for their encoding.
    decode(cut.json, "this object", _ANYTHING)
    if cut.omitted:
        cut.warnings.append("Some branches are left out. Pass an entry of `omitted` as `path` to read one.")
    if cut.next_offset is not None:
        cut.warnings.append("This branch goes on. Pass `next_offset` as `offset` to read more.")
    return cut


def _opening(node: Raw) -> bytes:
    return bytes(memoryview(node)[:1])


def _is_nested(node: Raw) -> bool:
    return _opening(node) in (b"{", b"[")


def _entries(node: Raw) -> _Entries:
    opened = decode(bytes(node), "this object", _ONE_LEVEL)
    return opened if isinstance(opened, dict) else dict(enumerate(opened))


def _resolve(node: Raw, path: str) -> Raw:
    if path and not path.startswith("/"):
        raise InvalidArgument("path must be a JSON pointer, which starts with /.")
    for step in path.split("/")[1:]:
        key = (
            int(step)
            if _opening(node) == b"[" and step.isdecimal()
            else step.replace("~1", "/").replace("~0", "~")
        )
        if not _is_nested(node) or key not in (entries := _entries(node)):
            raise NotFound("The definition has nothing at that path. Read it without a path first.")
        node = entries[key]
    return node


def _too_deep(node: Raw, levels: int) -> bool:
    if len(node) < 2 * levels:
        return False
    steps = _STRING.sub(b"", node).translate(_STEPS, _NOT_BRACKETS)
    return max(accumulate(memoryview(steps).cast("b")), default=0) > levels


def _cut_text(text: str, offset: int, max_bytes: int, cut: TrimmedDefinition) -> str:
    piece = text[offset : offset + max_bytes]
    while (size := len(_encode(piece))) > max_bytes:
        piece = piece[: len(piece) * max_bytes // size]
    if offset + len(piece) < len(text):
        cut.next_offset = offset + len(piece)
    return piece


def _size(key: Any, value: Raw) -> int:
    return len(value) + len(_encode(key)) + 2


def _leading(entries: _Entries, room: int) -> _Entries:
    """As many whole entries as fit, and at least one."""
    leading: _Entries = {}
    for key, value in entries.items():
        room -= _size(key, value)
        if room < 0 and leading:
            break
        leading[key] = value
    return leading


def _trim(
    node: Raw,
    entries: _Entries,
    pointer: str,
    room: int,
    levels: int,
    omitted: list[str],
    must_fit: bool = True,
) -> Any:
    """`entries` of `node` without their bulkiest branches, or None if too many would have to go."""
    if must_fit and len(entries) > room // 2 + _MAX_OMITTED:
        return None
    sizes = {key: _size(key, value) for key, value in entries.items()}
    values: dict[Any, Any] = dict(entries)
    excess = sum(sizes.values()) + 2 - room
    dropped: dict[Any, None] = {}
    for key in sorted(sizes, key=sizes.__getitem__, reverse=True):
        value, at = entries[key], pointer_to(pointer, key)
        if excess <= 0 and not (_is_nested(value) and _too_deep(value, levels - 1)):
            continue
        if len(omitted) + len(dropped) >= _MAX_OMITTED and must_fit:
            return None
        # Leaving out part of a branch is enough when that branch alone holds the excess.
        if _is_nested(value) and levels > 1 and sizes[key] - excess > len(at) + 100:
            within = [*omitted]
            part = _trim(value, _entries(value), at, sizes[key] - excess - len(at), levels - 1, within)
            if part is not None:
                values[key], excess, omitted[:] = part, 0, within
                continue
        dropped[key] = None
        excess -= sizes[key] - len(at) - len('"",null')
    if excess > 0 and must_fit:
        return None
    omitted += [pointer_to(pointer, key) for key in dropped]
    if _opening(node) == b"[":
        return [None if key in dropped else value for key, value in values.items()]
    return {key: value for key, value in values.items() if key not in dropped}
