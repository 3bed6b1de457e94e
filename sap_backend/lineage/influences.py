"""Works out which output columns each filter, join and variable bears on."""

import enum
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from datasphere_api.v1.graph_pb2 import JOIN_TYPE_UNSPECIFIED, ColumnUse, JoinType

if TYPE_CHECKING:
    from sap_backend.lineage.values import Value


class Side(NamedTuple):
    """One side of a join."""

    join_type: JoinType.ValueType = JOIN_TYPE_UNSPECIFIED
    name: str = ""
    optional: bool = False
    """Rows are kept though they have no match here."""


class Dormant(enum.Enum):
    """Why an influence may come to bear on every column."""

    REPEATS_ROWS = enum.auto()
    """The optional side of a join that may match twice: it matters once rows are counted or cut off."""
    SORTS_ROWS = enum.auto()
    """It matters once rows are cut off or taken by position."""
    USED_UNSEEN = enum.auto()
    """It matters only if no column carries it: the engine may use a variable itself, as it does a key date."""


@dataclass(eq=False, slots=True)
class RowUse:
    """A use of columns that is not a value: a filter, a join, a grouping."""

    kind: ColumnUse.ValueType
    value: "Value"
    holder: "Influence"
    join_type: JoinType.ValueType = JOIN_TYPE_UNSPECIFIED
    effect: str = ""
    """What a variable in it does, where the kind does not say enough."""


@dataclass(eq=False, slots=True)
class Influence:
    """Uses that bear on the same columns. A query's own bear on all; a value carries those that bear on it.

    In `SELECT T.A, u.B FROM T LEFT JOIN (SELECT * FROM U WHERE C > 0) u ON …`, the filter on C is in the
    influence of the right side. B carries that, and A does not.
    """

    uses: list[RowUse] = field(default_factory=list)
    parts: list["Influence"] = field(default_factory=list)
    dormant: dict["Influence", Dormant] = field(default_factory=dict)
    side: Side | None = None
    variable: str = ""
    counts_rows: bool = False
    """A sum or window function has been seen, whose result changes when rows repeat."""

    @property
    def is_empty(self) -> bool:
        return not (self.uses or self.parts or self.dormant)

    def include(self, *others: "Influence") -> None:
        for other in others:
            self.parts.append(other)
            self.dormant |= other.dormant

    def wake(self, *reasons: Dormant) -> None:
        self.parts += [other for other, reason in self.dormant.items() if reason in reasons]


def reach(
    roots: Iterable[Influence], spend: Callable[[int], None], known: dict[Influence, Side] | None = None
) -> dict[Influence, Side]:
    """These and all that they rest on, short of what is `known`, each with the side on which it sits."""
    found: dict[Influence, Side] = {}
    pending = [(root, Side()) for root in roots]
    while pending:
        influence, side = pending.pop()
        if influence in found or (known and influence in known):
            continue
        if influence.side and (influence.side.optional or not side.optional):
            side = influence.side
        found[influence] = side
        following = influence.parts + [other for use in influence.uses for other in use.value.influences]
        spend(1 + len(following) + len(influence.uses))
        pending += [(other, side) for other in following]
    return found


class Bearings:
    """For each influence that reaches the output: on which side it sits, and which columns it bears on."""

    def __init__(
        self, rows: Influence, columns: Sequence[tuple[str, "Value"]], spend: Callable[[int], None]
    ) -> None:
        everywhere = reach([rows], spend)
        self.sides = dict(everywhere)
        self._columns: dict[Influence, set[str]] = defaultdict(set)
        carriers: dict[tuple[Influence, ...], list[str]] = defaultdict(list)
        for name, value in columns:
            if value.influences:
                carriers[value.influences].append(name)
        for carried, names in carriers.items():
            for influence, side in reach(carried, spend, everywhere).items():
                spend(len(names))
                self.sides.setdefault(influence, side)
                self._columns[influence].update(names)
        # If repeating rows is all that a side does, that is what it bears on.
        unseen = [other for other, why in rows.dormant.items() if why is not Dormant.SORTS_ROWS]
        self.sides |= reach(unseen, spend, self.sides)

    def columns(self, influence: Influence) -> set[str] | None:
        """None for all of them."""
        return self._columns.get(influence)
