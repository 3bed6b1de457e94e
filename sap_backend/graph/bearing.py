"""The conditions and variables that bear on a column, from the links of a walk upstream of it."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from datasphere_api.plain import spell
from datasphere_api.v1.answers_pb2 import BearingCondition, BearingVariable
from datasphere_api.v1.common_pb2 import OBJECT_TYPE_DATA_ACCESS_CONTROLS
from datasphere_api.v1.graph_pb2 import COLUMN_USE_GROUP, COLUMN_USE_VALUE, JOIN_TYPE_UNSPECIFIED, JoinType
from sap_backend.domain.ids import split_id
from sap_backend.graph.brevity import Room
from sap_backend.graph.column_walks import ColumnId, bears_on
from sap_backend.graph.value_flow import columns_by_object, source_of
from sap_backend.index.records import StoredColumnLink
from sap_backend.index.view import IndexView

_PASSED_ON = re.compile(r"passed to (.+) as (.+)")


def bearing_conditions(
    view: IndexView,
    way: Sequence[ColumnId],
    links: Collection[StoredColumnLink],
    variables: Sequence[BearingVariable],
    room: Room,
) -> list[BearingCondition]:
    """Each once, those on the `way` of the value first. A filter that one of `variables` tells is left out."""
    on_the_way = columns_by_object(way)

    def is_indirect(link: StoredColumnLink) -> bool:
        return not any(bears_on(link, name) for name in on_the_way.get(link.dependent, ()))

    told = {
        (variable.id, f"{effect.removeprefix('filters ')} = :{variable.name}")
        for variable in variables
        for effect in variable.effects
    }
    uses = [
        link for link in links if link.use != COLUMN_USE_VALUE and (link.owner, link.expression) not in told
    ]
    owners = view.stored_entries([link.owner for link in uses])
    # One condition is stored as a link for each column that it names, and a grouping as one for each key.
    stated: dict[tuple[object, ...], list[StoredColumnLink]] = defaultdict(list)
    for link in sorted(uses, key=is_indirect):
        # Where a control is applied says all. Its own links only name the columns of its permissions.
        if owners[link.owner].type != OBJECT_TYPE_DATA_ACCESS_CONTROLS:
            text = "" if link.use == COLUMN_USE_GROUP else link.expression
            stated[link.owner, link.use, text, link.join_type, link.side, link.version].append(link)
    return [_condition(group, room) for group in stated.values()]


def _condition(links: Sequence[StoredColumnLink], room: Room) -> BearingCondition:
    link = without_idle_join(links[0])
    return BearingCondition(
        id=link.owner,
        kind=link.use,
        expression=room.text(", ".join(dict.fromkeys(each.expression for each in links)), 300),
        join_type=link.join_type,
        side=link.side,
        version=link.version,
    )


def without_idle_join(link: StoredColumnLink) -> StoredColumnLink:
    """On the side whose rows a join keeps, a condition acts as it would without the join."""
    if link.join_type and link.side == spell(JoinType, link.join_type):
        return link._replace(join_type=JOIN_TYPE_UNSPECIFIED, side="")
    return link


def bearing_variables(
    view: IndexView, root: ColumnId, links: Collection[StoredColumnLink], room: Room
) -> list[BearingVariable]:
    """Nearest first. One that is only passed on counts if the parameter that takes it does."""
    used = columns_by_object([root, *map(source_of, links)])
    nodes = list(dict.fromkeys([root[0], *(link.owner for link in links), *used]))
    details = view.details(nodes)
    declared = [(node, use) for node in nodes if node in details for use in details[node].variables]
    bearing = [
        (node, use)
        for node, use in declared
        if use.effects and (use.bears_on is None or not set(use.bears_on).isdisjoint(used[node]))
    ]
    while True:
        idle = {(split_id(node)[1], use.name) for node, use in declared if (node, use) not in bearing}
        kept = [(node, use) for node, use in bearing if not all(_taker(e) in idle for e in use.effects)]
        if len(kept) == len(bearing):
            break
        bearing = kept
    shapes = view.shapes([node for node, _ in bearing])
    defaults = {(node, p.name): p.default for node, shape in shapes.items() for p in shape.parameters}
    return [
        BearingVariable(
            id=node,
            name=use.name,
            default=room.text(defaults.get((node, use.name)) or "", 60),
            effects=room.names(use.effects, 120),
        )
        for node, use in bearing
    ]


def _taker(effect: str) -> tuple[str, ...]:
    """The object and its parameter, if the effect is to pass a value on."""
    found = _PASSED_ON.fullmatch(effect)
    return found.groups() if found else ()
