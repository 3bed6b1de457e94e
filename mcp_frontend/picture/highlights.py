"""What a click lights, worked out by the rules of the backend's own walks, so that the page needs none."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from datasphere_api.plain import spellings
from datasphere_api.v1.graph_pb2 import ColumnUse, EdgeKind
from datasphere_api.walking import ALL_COLUMNS, ALL_PAIRS, may_leave, pair_entered, shaped_by
from mcp_frontend.picture.answer import Json

_KINDS = {name: number for number, name in spellings(EdgeKind.DESCRIPTOR).items()}
_USES = {name: number for number, name in spellings(ColumnUse.DESCRIPTOR).items()}

_Place = tuple[str, str, bool]
"""A node, the column or the flow's pair at which a walk stands there, and whether it goes upstream."""


class Highlights:
    """For T.A -> V.X, the edge 0: `starts("V", "X")` is [0, 1], and `places` is [[(0, [2])], [], []].

    That reads: upstream from V.X, place 0, light edge 0 and go on from place 2, T.A. Nothing is downstream.
    """

    def __init__(self, edges: Sequence[Json]) -> None:
        self.places: list[list[tuple[int, list[int]]]] = []
        """For each place, the edges that a walk takes from it, each with the places that it leads to."""
        self._edges = edges
        self._numbers: dict[_Place, int] = {}
        self._at: dict[tuple[str, bool], list[int]] = defaultdict(list)
        for number, edge in enumerate(edges):
            self._at[edge["dependent"], True].append(number)
            self._at[edge["referenced"], False].append(number)

    def starts(self, node: str, column: str = ALL_COLUMNS) -> list[int]:
        pending: list[_Place] = []

        def number_of(place: _Place) -> int:
            if place not in self._numbers:
                self._numbers[place] = len(self.places)
                self.places.append([])
                pending.append(place)
            return self._numbers[place]

        starts = [number_of((node, column, upstream)) for upstream in (True, False)]
        while pending:
            place = pending.pop()
            here, _, upstream = place
            for number in self._at[here, upstream]:
                edge = self._edges[number]
                follow = _along_columns if "referenced_column" in edge else _along_objects
                for onward in follow(edge, place):
                    self.places[self._numbers[place]].append((number, list(map(number_of, onward))))
        return starts


def _along_objects(edge: Json, place: _Place) -> Iterator[list[_Place]]:
    _, entered, upstream = place
    kind, far_end = _KINDS.get(edge["kind"], 0), edge["referenced" if upstream else "dependent"]
    for feeds in edge.get("feeds") or [ALL_PAIRS]:
        if may_leave(pair_entered(kind, edge["dependent"], feeds, not upstream), [entered]):
            yield [(far_end, pair_entered(kind, edge["dependent"], feeds, upstream), upstream)]


def _along_columns(edge: Json, place: _Place) -> Iterator[list[_Place]]:
    _, column, upstream = place
    shaped = shaped_by(_USES[edge["kind"]], edge["dependent_column"] or ALL_COLUMNS, edge.get("bears_on", ()))
    if upstream and (column == ALL_COLUMNS or column in shaped or ALL_COLUMNS in shaped):
        yield [(edge["referenced"], edge["referenced_column"], True)] if shaped else []
    elif not upstream and column in (ALL_COLUMNS, edge["referenced_column"]):
        yield [(edge["dependent"], name, False) for name in shaped]
