"""What must travel with an object, and in which order. Only saved versions count, as in a comparison."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from datasphere_api.v1 import common_pb2, graph_pb2
from datasphere_api.v1 import review_pb2 as pb
from sap_backend.domain.errors import NotFound, PermissionDenied
from sap_backend.domain.ids import is_external, split_id, system_of
from sap_backend.graph import comparison
from sap_backend.graph.comparison import ChangeOutline, ComparisonSide
from sap_backend.graph.ordering import in_dependency_order, nearest_among, reachable
from sap_backend.graph.walks import require_upstream_of
from sap_backend.index.records import IndexEntry, Section, StoredLink
from sap_backend.index.stored_links import is_in_saved_version
from sap_backend.index.view import IndexView

MAX_SPACES_CHECKED = 4
"""Each takes 15 listings. At the default budget, no call would see the check of 20 spaces end."""


@dataclass
class Cargo:
    """All that a transport may have to carry, as the source has it.

    The flow F fills the tables A and B, and the view V reads A. Then `upstream` of V is V, A and F.
    B is in `side` too, because F `needs` it: it travels only if F does.
    """

    side: ComparisonSide = field(default_factory=ComparisonSide)
    upstream: set[str] = field(default_factory=set)
    needs: dict[str, list[str]] = field(default_factory=dict)
    """For each object, the others that its definition names."""
    outside: dict[str, list[StoredLink]] = field(default_factory=dict)
    """For each object, its links to things outside the tenant."""
    spaces: list[str] = field(default_factory=list)
    """Nearest first. The first few are checked in both tenants, and the others are as the index has them."""


def read_cargo(view: IndexView, space: str, name: str, check_now: bool) -> Cargo:
    """Raises: BackendError, if the space or object cannot be read."""
    if check_now:
        view.check_now(space)
    if name:
        roots = [view.root(space, name).id]
    else:
        view.require_own_space(space)
        roots = [n for n, e in view.entries_in(space).items() if e.type != common_pb2.OBJECT_TYPE_PACKAGES]
    cargo = Cargo(spaces=[space])
    entries: dict[str, IndexEntry] = {}
    depends_on: dict[str, list[str]] = defaultdict(list)
    frontier, seen = roots, set(roots)
    while frontier:
        cargo.spaces += sorted({split_id(node)[0] for node in frontier}.difference(cargo.spaces))
        for other in cargo.spaces[:MAX_SPACES_CHECKED] if check_now else ():
            view.check_now(other)
        found = {node: entry for node, entry in require_upstream_of(view, frontier).items() if entry.type}
        view.report_blind_spots(found.values())
        entries |= found
        cargo.needs |= {node: [] for node in found}
        # Without the flows that write them, tables would arrive empty.
        writes = view.links(
            "dependent",
            list(found),
            lambda link: link.kind == graph_pb2.EDGE_KIND_WRITTEN_BY and is_in_saved_version(link),
        )
        named = [link.referenced for link in writes]
        for link in writes:
            depends_on[link.dependent].append(link.referenced)
        for link in view.links("id", list(found), is_in_saved_version):
            depends_on[link.dependent].append(link.referenced)
            for end in {link.dependent, link.referenced} - {link.owner}:
                if is_external(end):
                    cargo.outside.setdefault(link.owner, []).append(link)
                else:
                    cargo.needs[link.owner].append(end)
                    named.append(end)
        frontier = sorted(set(named) - seen)
        seen.update(frontier)
    cargo.side = ComparisonSide(entries, view.stored_definitions(list(entries)))
    cargo.upstream = reachable(roots, depends_on) & entries.keys()
    return cargo


@dataclass(frozen=True, slots=True)
class Destination:
    sides: dict[str, ComparisonSide]
    """By space, those objects of the cargo that the target has."""
    unseen_spaces: list[str]
    """The tenant answers alike for a space that it lacks and for one that is denied."""


def empty_destination(cargo: Cargo) -> Destination:
    return Destination({space: ComparisonSide(whole=frozenset(Section)) for space in cargo.spaces}, [])


def read_destination(
    view: IndexView, cargo: Cargo, readable: Collection[str], check_now: bool
) -> Destination:
    """`readable` are the cargo's spaces that the policy lets the caller read in the target."""
    sides, unseen = {}, []
    for space, nodes in _by_space(cargo.side.entries).items():
        is_near = space in cargo.spaces[:MAX_SPACES_CHECKED]
        if check_now and is_near and space in readable:
            view.check_now(space)
        try:
            if is_near or space not in readable or not view.require_space(space):
                view.require_own_space(space)
        except (NotFound, PermissionDenied) as refusal:
            view.gap(common_pb2.GAP_REASON_DENIED, space, refusal.message)
            if space in readable:
                unseen.append(space)
                sides[space] = ComparisonSide(whole=frozenset(Section))
            continue
        entries = {node: entry for node, entry in view.stored_entries(nodes).items() if entry.type}
        bodies = view.stored_definitions(list(entries))
        view.report_blind_spots(entry for node, entry in entries.items() if node not in bodies)
        whole = frozenset(section for section in Section if view.require_part(space, section))
        sides[space] = ComparisonSide(entries, bodies, whole)
    return Destination(sides, unseen)


def travelling(cargo: Cargo, destination: Destination) -> ChangeOutline:
    """What is missing or differs upstream, and whatever that needs in turn."""
    found = ChangeOutline([], [], {}, [])
    for space, nodes in _by_space(cargo.side.entries).items():
        bodies = {node: cargo.side.bodies[node] for node in nodes if node in cargo.side.bodies}
        source = ComparisonSide({node: cargo.side.entries[node] for node in nodes}, bodies)
        part = comparison.outline(source, destination.sides.get(space, ComparisonSide()))
        found.added.extend(part.added)
        found.changed.update(part.changed)
        found.unchanged.extend(part.unchanged)
    wanted = cargo.upstream | reachable(cargo.upstream & {*found.added, *found.changed}, cargo.needs)
    return ChangeOutline(
        added=[node for node in found.added if node in wanted],
        removed=[],
        changed={node: places for node, places in found.changed.items() if node in wanted},
        unchanged=[node for node in found.unchanged if node in wanted],
    )


def import_order(nodes: Collection[str], needs: Mapping[str, list[str]]) -> list[list[str]]:
    """Groups of `nodes`, each after what it needs, changing the space as seldom as it finds a way to.

    A group of several holds objects that need each other, as views with associations can.
    """
    direct = nearest_among(sorted(nodes), needs)
    waiting: dict[str, list[list[str]]] = defaultdict(list)
    for group in in_dependency_order({node: sorted(others) for node, others in direct.items()}):
        waiting[split_id(group[0])[0]].append(group)
    ordered: list[list[str]] = []
    done: set[str] = set()

    def ready_in(space: str) -> list[list[str]]:
        ready, there = [], set()
        for group in waiting[space]:
            if all(other in done or other in there or other in group for n in group for other in direct[n]):
                ready.append(group)
                there.update(group)
        return ready

    while waiting:
        # A space that can go whole comes first, and otherwise the one that gets furthest.
        ready = {space: ready_in(space) for space in sorted(waiting)}
        space = max(ready, key=lambda space: (len(ready[space]) == len(waiting[space]), len(ready[space])))
        ordered += ready[space]
        done.update(node for group in ready[space] for node in group)
        waiting[space] = [group for group in waiting[space] if group[0] not in done]
        if not waiting[space]:
            del waiting[space]
    return ordered


def prerequisites(target: IndexView | None, cargo: Cargo, nodes: Sequence[str]) -> list[pb.Prerequisite]:
    """What no import brings along. What the target already uses is known to be in place."""
    used_outside = set(target.external_nodes() if target else ())
    used_systems = {(split_id(node)[0], system_of(node)) for node in used_outside}
    found: dict[tuple[pb.PrerequisiteKind.ValueType, str, str], bool] = {}
    for link in (link for node in nodes for link in cargo.outside.get(node, ())):
        end = link.referenced if is_external(link.referenced) else link.dependent
        (space, entity), system = split_id(end), system_of(end)
        if link.kind == graph_pb2.EDGE_KIND_RUNS:
            found[pb.PREREQUISITE_KIND_TASK, space, entity] = end in used_outside
        elif "#" in system:  # An Open SQL schema is called SPACE#USER.
            found[pb.PREREQUISITE_KIND_DATABASE_OBJECT, space, f"{system}.{entity}"] = end in used_outside
        elif system != "SYS":
            found[pb.PREREQUISITE_KIND_CONNECTION, space, system] = (space, system) in used_systems

    shares = {(split_id(node)[0], other) for node in nodes for other in cargo.needs[node]}
    shares = {(space, other) for space, other in shares if split_id(other)[0] != space}
    users = target.links("referenced", sorted({other for _, other in shares})) if target else []
    in_use = {(split_id(link.owner)[0], link.referenced) for link in users}
    found |= {(pb.PREREQUISITE_KIND_SHARE, *share): share in in_use for share in shares}

    grouped = defaultdict(list)
    for (kind, space, name), in_place in sorted(found.items()):
        grouped[in_place, kind, space].append(name)
    return [
        pb.Prerequisite(kind=kind, space=space, names=names, in_place=in_place)
        for (in_place, kind, space), names in sorted(grouped.items())
    ]


def _by_space(nodes: Iterable[str]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for node in nodes:
        found[split_id(node)[0]].append(node)
    return found
