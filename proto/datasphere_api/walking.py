"""Where a walk goes on from an edge. The backend's walks and the picture's highlights both follow these rules."""

from collections.abc import Collection, Sequence

from datasphere_api.v1.graph_pb2 import COLUMN_USE_REFERENCE, EDGE_KIND_WRITTEN_BY

ALL_COLUMNS = ""
ALL_PAIRS = ""


def shaped_by(use: int, dependent_column: str, bears_on: Sequence[str]) -> tuple[str, ...]:
    """The dependent's columns that change with the referenced one. ALL_COLUMNS stands for every one."""
    if use == COLUMN_USE_REFERENCE:
        return ()
    return tuple(bears_on) or (dependent_column,)


def pair_entered(kind: int, dependent: str, feeds: str, upstream: bool) -> str:
    """A flow that copies A to X and B to Y is left from X only towards A. The pair is named by its target, X."""
    if upstream:
        return dependent if kind == EDGE_KIND_WRITTEN_BY else ALL_PAIRS
    return feeds


def may_leave(pair: str, entered: Collection[str]) -> bool:
    """Whether a walk that entered a flow by these pairs goes on along an edge of `pair`."""
    return pair == ALL_PAIRS or ALL_PAIRS in entered or pair in entered
