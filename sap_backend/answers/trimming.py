"""Cuts a definition to size, so that everything left out can be fetched by a further call."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from sap_backend.errors import InvalidArgument, NotFound
from sap_backend.sap.client import decode
from sap_backend.sap.repository import EXACT_JSON

# MCP libraries refuse JSON that is nested about 200 levels deep.
_DEEPEST = 120
_MOST_OMITTED = 40

_encode = msgspec.json.encode


@dataclass
class Cut:
    json: bytes = b""
    omitted: list[str] = field(default_factory=list)
    next_offset: int | None = None
    warnings: list[str] = field(default_factory=list)


def cut_definition(body: bytes, path: str, offset: int, max_bytes: int) -> Cut:
    """The branch at `path`, from its entry `offset` on, in about `max_bytes` with the omitted pointers.

    Raises:
        Malformed, NotFound, InvalidArgument
    """
    branch = _resolve(decode(body, "this object", EXACT_JSON), path)
    cut = Cut()
    if isinstance(branch, str):
        branch = _cut_text(branch, offset, max_bytes, cut)
    elif isinstance(branch, dict | list):
        entries = _entries(branch)[offset:]
        if offset or len(_encode(branch)) > max_bytes or _too_deep(branch, _DEEPEST):
            trimmed = _trim(branch, entries, path, max_bytes, _DEEPEST, cut.omitted)
            if trimmed is None:
                cut.omitted.clear()
                entries = _leading(entries, max_bytes)
                cut.next_offset = offset + len(entries) if offset + len(entries) < len(branch) else None
                trimmed = _trim(branch, entries, path, max_bytes, _DEEPEST, cut.omitted, must_fit=False)
            branch = trimmed
    cut.json = _encode(branch)
    if cut.omitted:
        cut.warnings.append("Some branches are left out. Pass an entry of `omitted` as `path` to read one.")
    if cut.next_offset is not None:
        cut.warnings.append("This branch goes on. Pass `next_offset` as `offset` to read more.")
    return cut


def _resolve(node: Any, path: str) -> Any:
    if path and not path.startswith("/"):
        raise InvalidArgument("path must be a JSON pointer, which starts with /.")
    for step in path.split("/")[1:]:
        key = step.replace("~1", "/").replace("~0", "~")
        if isinstance(node, dict) and key in node:
            node = node[key]
        elif isinstance(node, list) and key.isdecimal() and int(key) < len(node):
            node = node[int(key)]
        else:
            raise NotFound("The definition has nothing at that path. Read it without a path first.")
    return node


def _entries(node: Any) -> list[tuple[Any, Any]]:
    return list(node.items() if isinstance(node, dict) else enumerate(node))


def _pointer(parent: str, key: str | int) -> str:
    return f"{parent}/{str(key).replace('~', '~0').replace('/', '~1')}"


def _too_deep(node: Any, levels: int) -> bool:
    layer = [node]
    for _ in range(levels):
        children = (child for n in layer for child in (n.values() if isinstance(n, dict) else n))
        if not (layer := [child for child in children if isinstance(child, dict | list)]):
            return False
    return True


def _cut_text(text: str, offset: int, max_bytes: int, cut: Cut) -> str:
    piece = text[offset : offset + max_bytes]
    while (size := len(_encode(piece))) > max_bytes:
        piece = piece[: len(piece) * max_bytes // size]
    if offset + len(piece) < len(text):
        cut.next_offset = offset + len(piece)
    return piece


def _leading(entries: list[tuple[Any, Any]], room: int) -> list[tuple[Any, Any]]:
    """As many whole entries as fit, and at least one."""
    for count, entry in enumerate(entries):
        room -= len(_encode(entry))
        if room < 0:
            return entries[: max(count, 1)]
    return entries


def _trim(
    node: Any,
    entries: list[tuple[Any, Any]],
    pointer: str,
    room: int,
    levels: int,
    omitted: list[str],
    must_fit: bool = True,
) -> Any:
    """A copy of `node` without its bulkiest branches, or None if too many would have to go."""
    sizes = {key: len(_encode(value)) + len(_encode(key)) + 2 for key, value in entries}
    values = dict(entries)
    excess = sum(sizes.values()) + 2 - room
    dropped: list[Any] = []
    for key in sorted(sizes, key=sizes.__getitem__, reverse=True):
        value, at = values[key], _pointer(pointer, key)
        nested = isinstance(value, dict | list)
        if excess <= 0 and not (nested and _too_deep(value, levels - 1)):
            continue
        if len(omitted) + len(dropped) >= _MOST_OMITTED and must_fit:
            return None
        # Leaving out part of a branch is enough when that branch alone holds the excess.
        if nested and levels > 1 and sizes[key] - excess > len(at) + 100:
            within: list[str] = [*omitted]
            part = _trim(value, _entries(value), at, sizes[key] - excess - len(at), levels - 1, within)
            if part is not None:
                values[key], excess, omitted[:] = part, 0, within
                continue
        dropped.append(key)
        excess -= sizes[key] - len(at) - len('"",null')
    if excess > 0 and must_fit:
        return None
    omitted += [_pointer(pointer, key) for key in dropped]
    if isinstance(node, list):
        return [None if key in dropped else value for key, value in values.items()]
    return {key: value for key, value in values.items() if key not in dropped}
