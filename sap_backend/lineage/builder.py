"""Collects what one definition says, once each and in the order found."""

from collections.abc import Iterable, Sequence

from datasphere_api.v1.common_pb2 import GAP_REASON_MALFORMED, GAP_REASON_UNRESOLVED_COLUMN, GapReason
from datasphere_api.v1.graph_pb2 import (
    COLUMN_USE_REFERENCE,
    COLUMN_USE_VALUE,
    EDGE_KIND_ASSOCIATION,
    EDGE_KIND_DIMENSION,
    ColumnUse,
    EdgeKind,
)
from sap_backend.domain.ids import external_id
from sap_backend.lineage.documents import node_id
from sap_backend.lineage.json_cursor import JsonCursor
from sap_backend.lineage.model import (
    BlindSpot,
    ColumnLink,
    Lineage,
    Link,
    ObjectDefinition,
    OtherObjects,
    Shape,
)
from sap_backend.lineage.values import Value, clip

MAX_WORK = 2_000_000
"""Steps allowed for one object. Small definitions can state a huge lineage, so size alone bounds nothing."""

_MAX_DAMAGE_REPORTS = 3
_STEPS_PER_LINK = 10
_CHARACTERS_PER_STEP = 20


class TooMuchWorkError(Exception):
    """The definition has used up `MAX_WORK`."""


class LineageBuilder:
    """The reader of `SELECT A FROM T WHERE B > 0` calls `link` for T, `use` for the filter, and `write` for A."""

    def __init__(self, subject: ObjectDefinition, others: OtherObjects) -> None:
        self.subject = subject
        self.root = JsonCursor(subject.document)
        self._others = others
        self._work = 0
        self._shapes: dict[str, Shape | None] = {}
        self._links: dict[tuple[str, str, int, str], Link] = {}
        self._column_links: dict[tuple[str, str, str, str, int], ColumnLink] = {}
        self._formulas: dict[str, str] = {}
        self._blind_spots: dict[BlindSpot, None] = {}
        self._row_uses: list[tuple[ColumnUse.ValueType, Value]] = []
        self._mentions: list[Value] = []
        self._used: set[tuple[str, str, str]] = set()
        self._doubted: set[str] = set()

    def spend(self, steps: int) -> None:
        """Raises TooMuchWorkError."""
        self._work += steps
        if self._work > MAX_WORK:
            raise TooMuchWorkError

    def shape(self, node: str) -> Shape | None:
        if node not in self._shapes:
            self._shapes[node] = self._others.shape(node)
        return self._shapes[node]

    def node(self, name: str, space: str = "") -> str:
        """The id of the object that a definition in `space`, by default the subject's, calls `name`."""
        return node_id(self.root, space or self.subject.space, name, self._others.is_space)

    def external(self, system: str, *path: str) -> str:
        entity = ".".join(filter(None, path))
        return external_id(self.subject.space, system.replace("/", "_"), entity)

    def link(
        self,
        referenced: str,
        kind: EdgeKind.ValueType,
        cursor: JsonCursor,
        dependent: str = "",
        feeds: str = "",
    ) -> None:
        dependent = dependent or self.subject.id
        key = (dependent, referenced, kind, feeds)
        # A model reaches each dimension by an association, which is not a second dependency.
        if kind == EDGE_KIND_ASSOCIATION and (dependent, referenced, EDGE_KIND_DIMENSION, "") in self._links:
            return
        if key not in self._links:
            self._links[key] = Link(dependent, referenced, kind, self._pointer(cursor), feeds)

    def link_named(self, cursor: JsonCursor, kind: EdgeKind.ValueType) -> str:
        """Link the subject to the object named at `cursor`. Gives its id, or "" if no name is there."""
        name = cursor.required_name()
        if not name:
            return ""
        node = self.node(name)
        self.link(node, kind, cursor)
        return node

    def blind(
        self, reason: GapReason.ValueType, detail: str, *, columns_only: bool = False, column: str = ""
    ) -> None:
        self._blind_spots[BlindSpot(reason, clip(detail), columns_only, column)] = None

    def use(self, use: ColumnUse.ValueType, value: Value, cursor: JsonCursor) -> None:
        """Note a use that shapes every row of whatever `write` is called for next."""
        self._row_uses.append((use, value.at(cursor)))

    def mention(self, value: Value, cursor: JsonCursor) -> None:
        """Note columns that must exist. The next `write` records those that turn out to have no other use."""
        self.spend(1 + len(value.origins) + len(value.doubts))
        self._mentions.append(value if value.cursor is cursor else value.at(cursor))

    def write(
        self, dependents: Sequence[str], columns: Iterable[tuple[str, Value]], cursor: JsonCursor
    ) -> None:
        """Record what fills the dependents' columns, and the uses noted on the way there."""
        for column, value in columns:
            if not value.copy and value.text and self.subject.id in dependents:
                self._formulas[column] = value.text
            for branch in value.branches or (value,):
                self._link_columns(dependents, column, COLUMN_USE_VALUE, branch, value.cursor or cursor)
        row_uses, self._row_uses = self._row_uses, []
        for use, value in row_uses:
            self._link_columns(dependents, "", use, value, cursor)
        mentions, self._mentions = self._mentions, []
        for value in mentions:
            for dependent in dependents:
                self.spend(len(value.origins) + len(value.doubts))
                origins = tuple(origin for origin in value.origins if (dependent, *origin) not in self._used)
                doubts = tuple(doubt for doubt in value.doubts if doubt not in self._doubted)
                if origins or doubts:
                    unused = value._replace(origins=origins, doubts=doubts)
                    self._link_columns([dependent], "", COLUMN_USE_REFERENCE, unused, cursor)

    def lineage(self) -> Lineage:
        for cursor in self.root.damage[:_MAX_DAMAGE_REPORTS]:
            detail = f"The definition is damaged or nested too deeply at {cursor.pointer or 'its root'}"
            self.blind(GAP_REASON_MALFORMED, detail)
        return Lineage(
            tuple(self._links.values()),
            tuple(self._column_links.values()),
            tuple(self._formulas.items()),
            tuple(self._blind_spots),
        )

    def _link_columns(
        self,
        dependents: Sequence[str],
        column: str,
        use: ColumnUse.ValueType,
        value: Value,
        cursor: JsonCursor,
    ) -> None:
        self.spend(_STEPS_PER_LINK * (len(value.origins) * len(dependents) + len(value.doubts)))
        self._doubted.update(value.doubts)
        for doubt in value.doubts:
            self.blind(GAP_REASON_UNRESOLVED_COLUMN, doubt, columns_only=True, column=column)
        pointer = self._pointer(value.cursor or cursor) if value.origins else ""
        for dependent in dependents:
            for node, source in value.origins:
                self._used.add((dependent, node, source))
                key = (dependent, column, node, source, use)
                if key not in self._column_links:
                    self._column_links[key] = ColumnLink(*key, value.text, pointer)

    def _pointer(self, cursor: JsonCursor) -> str:
        pointer = cursor.pointer
        self.spend(len(pointer) // _CHARACTERS_PER_STEP)
        return pointer
