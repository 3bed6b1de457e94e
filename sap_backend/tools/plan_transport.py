"""What must travel to another environment, in which order, and what it would break there."""

import asyncio
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from datasphere_api.v1 import review_pb2 as pb
from datasphere_api.v1.common_pb2 import Coverage, Page
from sap_backend.domain.coverage import in_environment, merged
from sap_backend.domain.errors import InvalidArgument
from sap_backend.domain.ids import split_id
from sap_backend.environments.access import EnvironmentAccess
from sap_backend.graph import comparison, transport
from sap_backend.graph.brevity import Room
from sap_backend.graph.comparison import ChangeOutline, ComparisonSide
from sap_backend.graph.paging import brief_page_of
from sap_backend.index.view import IndexView
from sap_backend.tools.call import Call

# So many come before the objects, and the rest after them.
_FIRST_BREAKS, _FIRST_PREREQUISITES = 4, 5
_NAMES_BYTES = 200


class _Import(NamedTuple):
    step: int
    space: str
    name: str
    overwrites: bool


_Entry = pb.Breakage | pb.Prerequisite | _Import


class _Plan(NamedTuple):
    found: ChangeOutline
    prerequisites: list[pb.Prerequisite]
    differences: list[pb.Difference]
    coverage: list[Coverage]
    warnings: list[str]


async def plan_transport(request: pb.PlanTransportRequest, call: Call) -> pb.PlanTransportResponse:
    space = request.space
    origin = call.environment(request.environment, space)
    if request.target_environment == request.environment:
        raise InvalidArgument(
            "target_environment is the same as environment. Leave it out to plan for an empty tenant."
        )
    target = call.environment(request.target_environment, space) if request.target_environment else None
    cargo, cargo_seen = await origin.ask_with_coverage(
        lambda view: transport.read_cargo(view, space, request.technical_name, not request.offset),
        request.refresh,
    )
    if target:
        plan = await _plan_for(target, origin, cargo, request)
    else:
        plan = await asyncio.to_thread(_plan_for_an_empty_tenant, cargo)
    found, differences = plan.found, plan.differences
    nodes = [*found.added, *found.changed]
    prerequisites = [part for whole in plan.prerequisites for part in _in_parts(whole)]
    breaks = [_caused_by(item, breakage) for item in differences for breakage in item.breaks]
    groups = await asyncio.to_thread(transport.import_order, nodes, cargo.needs)
    imports = list(_imports(groups, found))
    entries: list[_Entry] = [*breaks[:_FIRST_BREAKS], *prerequisites[:_FIRST_PREREQUISITES], *imports]
    entries += [*prerequisites[_FIRST_PREREQUISITES:], *breaks[_FIRST_BREAKS:]]
    coverage = merged(in_environment(origin.name, cargo_seen), *plan.coverage)
    warnings = _warnings(cargo, groups) + plan.warnings
    if (further := len(cargo.spaces) - transport.MAX_SPACES_CHECKED) > 0 and not request.refresh:
        warnings.append(
            f"Spaces further upstream ({further}) are as of `as_of`. refresh=true checks them too."
        )

    def build(shown: Sequence[_Entry], page: Page) -> pb.PlanTransportResponse:
        return pb.PlanTransportResponse(
            added=len(found.added),
            changed=len(found.changed),
            unchanged=len(found.unchanged),
            total_steps=imports[-1].step if imports else 0,
            total_prerequisites=len(prerequisites),
            total_breaks=len(breaks) + sum(item.more_breaks for item in differences),
            prerequisites=[entry for entry in shown if isinstance(entry, pb.Prerequisite)],
            steps=_steps([entry for entry in shown if isinstance(entry, _Import)]),
            breaks=[entry for entry in shown if isinstance(entry, pb.Breakage)],
            page=page,
            coverage=coverage,
            warnings=warnings,
        )

    return brief_page_of(entries, request, build)


def _plan_for_an_empty_tenant(cargo: transport.Cargo) -> _Plan:
    found = transport.travelling(cargo, transport.empty_destination(cargo))
    return _Plan(found, transport.prerequisites(None, cargo, found.added), [], [], [])


async def _plan_for(
    target: EnvironmentAccess,
    origin: EnvironmentAccess,
    cargo: transport.Cargo,
    request: pb.PlanTransportRequest,
) -> _Plan:
    readable = set(filter(target.may_read, cargo.spaces))
    destination, destination_seen = await target.ask_with_coverage(
        lambda view: transport.read_destination(view, cargo, readable, not request.offset), request.refresh
    )
    found = await asyncio.to_thread(transport.travelling, cargo, destination)
    nodes = [*found.added, *found.changed]
    incoming, incoming_seen = await origin.ask_with_coverage(
        lambda view: comparison.read_versions(view, nodes, cargo.side)
    )

    def in_target(view: IndexView) -> tuple[list[pb.Difference], list[pb.Prerequisite]]:
        # What is the same on both sides counts as carried: it was built on what travels.
        carried = ComparisonSide({node: cargo.side.entries[node] for node in (*nodes, *found.unchanged)})
        present = {node: body for side in destination.sides.values() for node, body in side.bodies.items()}
        differences = comparison.differences(
            view, request.space, found, incoming, carried, ComparisonSide(bodies=present)
        )
        return differences, transport.prerequisites(view, cargo, nodes)

    (differences, needed), target_seen = await target.ask_with_coverage(in_target, request.refresh)
    spaces = [pb.Prerequisite(kind=pb.PREREQUISITE_KIND_SPACE, space=s) for s in destination.unseen_spaces]
    coverage = [
        in_environment(target.name, destination_seen),
        in_environment(origin.name, incoming_seen),
        in_environment(target.name, target_seen),
    ]
    return _Plan(found, spaces + needed, differences, coverage, _undeployed_in_target(destination, found))


def _caused_by(item: pb.Difference, breakage: pb.Breakage) -> pb.Breakage:
    return pb.Breakage(id=breakage.id, cause=breakage.cause, column=breakage.column, caused_by=item.id)


def _in_parts(whole: pb.Prerequisite) -> Iterator[pb.Prerequisite]:
    """Each small enough for a page. They are the same with any limit, so that offsets hold."""
    if not (names := list(whole.names)):
        yield whole
    while names:
        count = Room(is_brief=True).fitting(names, _NAMES_BYTES)
        yield pb.Prerequisite(
            kind=whole.kind, space=whole.space, names=names[:count], in_place=whole.in_place
        )
        del names[:count]


def _imports(groups: Sequence[Sequence[str]], found: ChangeOutline) -> Iterator[_Import]:
    by_space = groupby((node for group in groups for node in group), lambda node: split_id(node)[0])
    for step, (space, nodes) in enumerate(by_space, 1):
        for node in nodes:
            yield _Import(step, space, split_id(node)[1], node in found.changed)


def _steps(imports: Sequence[_Import]) -> list[pb.TransportStep]:
    steps: list[pb.TransportStep] = []
    for entry in imports:
        if not steps or steps[-1].step != entry.step:
            steps.append(pb.TransportStep(step=entry.step, space=entry.space))
        steps[-1].objects.append(entry.name)
        if entry.overwrites:
            steps[-1].overwrites.append(entry.name)
    return steps


def _warnings(cargo: transport.Cargo, groups: Sequence[Sequence[str]]) -> list[str]:
    room, warnings = Room(is_brief=True), []
    drafts = [node for group in groups for node in group if cargo.side.entries[node].awaits_deployment]
    if drafts:
        warnings.append(
            f"Planned as saved, but not deployed so in the source: {', '.join(room.names(drafts, 120))}."
        )
    tangled = [node for group in groups if len({split_id(n)[0] for n in group}) > 1 for node in group]
    if tangled:
        named = ", ".join(room.names(tangled, 120))
        warnings.append(
            f"These need each other across spaces, so deploy them after the last is imported: {named}."
        )
    return warnings


def _undeployed_in_target(destination: transport.Destination, found: ChangeOutline) -> list[str]:
    entries = (destination.sides[split_id(node)[0]].entries[node] for node in sorted(found.unchanged))
    if not (drafts := [entry.id for entry in entries if entry.awaits_deployment]):
        return []
    named = ", ".join(Room(is_brief=True).names(drafts, 120))
    return [f"The target has these saved the same, but not deployed so. Deploy them there: {named}."]
