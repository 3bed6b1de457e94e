"""A column's value: the source columns it reads, and the formula that it applies to them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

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

    @property
    def operand(self) -> str:
        return f"({self.text})" if self.compound else self.text

    def at(self, cursor: JsonCursor) -> "Value":
        return Value(self.text, self.origins, self.copy, self.compound, self.doubts, cursor, self.branches)


def clip(text: str) -> str:
    return text if len(text) <= MAX_FORMULA_LENGTH else text[: MAX_FORMULA_LENGTH - 1] + "…"


def source_column(node: str, column: str) -> Value:
    return Value(clip(column), ((node, column),), copy=True)


def unresolved(name: str, doubt: str) -> Value:
    return Value(clip(name), doubts=(clip(doubt),))


def formula(text: str, operands: Sequence[Value], *, compound: bool = False) -> Value:
    return Value(
        clip(text),
        tuple(dict.fromkeys(origin for operand in operands for origin in operand.origins)),
        compound=compound,
        doubts=tuple(dict.fromkeys(doubt for operand in operands for doubt in operand.doubts)),
    )


def either(alternatives: Sequence[Value]) -> Value:
    """The value of a column that takes rows from each of these."""
    if len(alternatives) == 1:
        return alternatives[0]
    branches = tuple(branch for value in alternatives for branch in value.branches or (value,))
    texts = dict.fromkeys(branch.text for branch in branches)
    merged = formula(" UNION ".join(texts), alternatives, compound=len(texts) > 1 or branches[0].compound)
    return merged._replace(copy=all(branch.copy for branch in branches), branches=branches)


def spaced(words: Iterable[str]) -> str:
    """Words joined as a person would write them."""
    pieces: list[str] = []
    for word in filter(None, words):
        if pieces and not pieces[-1].endswith("(") and not word.startswith((")", ",")):
            pieces.append(" ")
        pieces.append(word)
    return "".join(pieces)
