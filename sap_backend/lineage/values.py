"""A column's value: the source columns it reads, and the formula that it applies to them."""

import zlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sap_backend.lineage.influences import Influence
from sap_backend.lineage.json_cursor import JsonCursor

MAX_FORMULA_LENGTH = 500

Origin = tuple[str, str]
"""A node id and one of its columns."""


class Value(NamedTuple):
    """For `o.NET * 2` over ORDERS: the text `NET * 2`, the one origin ("SALES:ORDERS", "NET"), and `compound`."""

    text: str
    origins: tuple[Origin, ...] = ()
    copy: bool = False
    """Nothing but a source column."""
    compound: bool = False
    """Needs brackets inside another formula."""
    doubts: tuple[str, ...] = ()
    """Why there may be more origins."""
    cursor: JsonCursor | None = None
    branches: tuple["Value", ...] = ()
    """Of a union: the value in each branch, so that each origin is shown with its own formula."""
    influences: tuple[Influence, ...] = ()
    """Filters, joins and variables that bear on this value, though perhaps not on others in its row."""

    @property
    def operand(self) -> str:
        return f"({self.text})" if self.compound else self.text

    def at(self, cursor: JsonCursor) -> "Value":
        text, origins, copy, compound, doubts, _, branches, influences = self
        return Value(text, origins, copy, compound, doubts, cursor, branches, influences)

    def under(self, *influences: Influence) -> "Value":
        text, origins, copy, compound, doubts, cursor, branches, carried = self
        carried = tuple(dict.fromkeys(carried + influences))
        return Value(text, origins, copy, compound, doubts, cursor, branches, carried)


def clip(text: str) -> str:
    """A cut text ends in a checksum, so that two which differ only further on are still not equal."""
    if len(text) <= MAX_FORMULA_LENGTH:
        return text
    end = f"…#{zlib.crc32(text.encode(errors='replace')):08x}"
    return text[: MAX_FORMULA_LENGTH - len(end)] + end


def source_column(node: str, column: str) -> Value:
    return Value(clip(column), ((node, column),), copy=True)


def unresolved(name: str, doubt: str) -> Value:
    return Value(clip(name), doubts=(clip(doubt),))


def formula(text: str, operands: Sequence[Value], *, compound: bool = False) -> Value:
    origins: list[Origin] = []
    doubts: list[str] = []
    influences: list[Influence] = []
    for operand in operands:
        origins += operand.origins
        doubts += operand.doubts
        influences += operand.influences
    return Value(
        clip(text),
        tuple(dict.fromkeys(origins)),
        compound=compound,
        doubts=tuple(dict.fromkeys(doubts)) if doubts else (),
        influences=tuple(dict.fromkeys(influences)) if influences else (),
    )


def either(alternatives: Sequence[Value], between: str = " UNION ") -> Value:
    """The value of a column that takes rows from each of these."""
    if len(alternatives) == 1:
        return alternatives[0]
    branches: dict[tuple[object, ...], Value] = {}
    length = 0
    for branch in (branch for value in alternatives for branch in value.branches or (value,)):
        key = (branch.text, branch.origins, branch.doubts)
        # A constant only adds to the text, so those past its end are not kept.
        is_shown = bool(branch.text) and length <= MAX_FORMULA_LENGTH
        if key not in branches and (branch.origins or branch.doubts or is_shown):
            branches[key] = branch
            length += len(branch.text)
    kept = tuple(branches.values())
    texts = dict.fromkeys(branch.text for branch in kept)
    compound = len(texts) > 1 or any(branch.compound for branch in kept)
    merged = formula(between.join(texts), alternatives, compound=compound)
    return merged._replace(copy=all(branch.copy for branch in kept), branches=kept)


def spaced(words: Iterable[str]) -> str:
    """Words joined as a person would write them."""
    pieces: list[str] = []
    for word in filter(None, words):
        if pieces and not pieces[-1].endswith("(") and not word.startswith((")", ",")):
            pieces.append(" ")
        pieces.append(word)
    return "".join(pieces)
