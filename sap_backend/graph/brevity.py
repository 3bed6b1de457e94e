"""Ways to keep the entries of a brief page small, and true about what they leave out."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, zip_longest
from typing import TypeVar

from datasphere_api.plain import spell
from datasphere_api.v1.common_pb2 import ObjectType
from sap_backend.domain.ids import is_external, split_id
from sap_backend.domain.object_types import ObjectKind

_Item = TypeVar("_Item")

_UNCUT_BYTES = 8_000
_OTHERS = "(others)"


@dataclass(frozen=True, slots=True)
class Room:
    """How much one entry may say. With 8 bytes, `names(["A", "B", "C"], 8)` is `["A", "B", "+1 more"]`."""

    is_brief: bool
    """False for a request with a limit, where only the size of a whole reply bounds an entry."""

    def fitting(self, names: Iterable[str], brief_bytes: int) -> int:
        """How many of these fit. The first always does."""
        room = brief_bytes if self.is_brief else _UNCUT_BYTES
        count = 0
        for size in accumulate(len(name.encode()) + len('"",') for name in names):
            if count and size > room:
                break
            count += 1
        return count

    def names(self, names: Iterable[str], brief_bytes: int) -> list[str]:
        names = list(names)
        count = self.fitting(names, brief_bytes)
        return names if count == len(names) else [*names[:count], f"+{len(names) - count} more"]

    def counts(self, counts: Counter[str], brief_bytes: int) -> dict[str, int]:
        ranked = sorted(counts.items(), key=lambda entry: (-entry[1], entry[0]))
        count = self.fitting((f"{name}:{number}" for name, number in ranked), brief_bytes)
        rest = sum(number for _, number in ranked[count:])
        return dict(ranked[:count]) | ({_OTHERS: rest} if rest else {})

    def text(self, text: str, brief_bytes: int) -> str:
        room = brief_bytes if self.is_brief else _UNCUT_BYTES
        encoded = text.encode()
        return text if len(encoded) <= room else encoded[:room].decode(errors="ignore") + "…"


def interleaved(*lists: Sequence[_Item]) -> list[_Item]:
    """The first of each list, then the second of each, so that a page shows the top of them all."""
    return [item for row in zip_longest(*lists) for item in row if item is not None]


def type_name(node: str, kind: ObjectKind) -> str:
    """What an object is counted as."""
    if is_external(node):
        return "external"
    return spell(ObjectType, kind) if kind else "unknown"


def space_name(node: str) -> str:
    return "(outside)" if is_external(node) else split_id(node)[0]
