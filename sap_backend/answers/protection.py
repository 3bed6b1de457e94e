"""Whether every path from an object to its data passes a deployed data access control.

A path follows every FROM and fact source, and ends at a table: a control above a flow does not protect
what the flow has copied. Dimensions and associations add attributes to rows, not rows, so they are no path.
But an association has an option that applies its target's controls to the rows, and no known export shows how
that is stored. So an otherwise open object with such an association is unconfirmed.
"""

import enum
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from datasphere_api.v1 import common_pb2, graph_pb2
from sap_backend.answers.walks import ANY_DEPTH
from sap_backend.index.records import Entry, Section, State
from sap_backend.index.view import IndexView, StoredLink
from sap_backend.lineage.model import is_external, split_id

DEPLOYED, NOT_DEPLOYED = "Deployed", "NotDeployed"

_TABLES = (common_pb2.OBJECT_TYPE_LOCAL_TABLES, common_pb2.OBJECT_TYPE_REMOTE_TABLES)
_PASS_ON_CONTROLS = (graph_pb2.EDGE_KIND_SOURCE, graph_pb2.EDGE_KIND_ASSOCIATION)


class Guard(enum.IntEnum):
    """From best to worst, so that an object is as badly off as its worst source."""

    NO_DATA = 0
    PROTECTED = 1
    UNCONFIRMED = 2
    OPEN = 3


@dataclass(frozen=True, slots=True)
class Verdict:
    guard: Guard
    path: tuple[StoredLink, ...] = ()
    """To the data, to the control, or to where certainty ends."""
    doubt: str = ""


class Protection:
    def __init__(self, view: IndexView, roots: Sequence[str]) -> None:
        self._view = view
        self._links: dict[str, list[StoredLink]] = defaultdict(list)
        self._entries: dict[str, Entry] = {}
        self._verdicts: dict[str, Verdict] = {}
        frontier, seen = list(roots), set(roots)
        while frontier:
            # Only a listing gives the deployment status.
            for space in {split_id(node)[0] for node in frontier}:
                view.require_part(space, Section.DATA)
            self._entries |= view.entries(frontier)
            following = []
            for link in view.links("dependent", frontier):
                if link.kind in (graph_pb2.EDGE_KIND_SOURCE, graph_pb2.EDGE_KIND_ACCESS_CONTROL):
                    self._links[link.dependent].append(link)
                    if link.referenced not in seen and not is_external(link.referenced):
                        seen.add(link.referenced)
                        following += [link.referenced] if view.visible(link.referenced) else []
            frontier = following
        self._associated_with_control = _associated_with_control(view, list(self._entries))
        details = view.details([node for node, entry in self._entries.items() if entry.has_blind_spots])
        self._blind = {
            n for n, held in details.items() if any(not spot.columns_only for spot in held.blind_spots)
        }

    def verdict(self, node: str, depth: int = 0) -> Verdict:
        if node not in self._verdicts:
            self._verdicts[node] = Verdict(
                Guard.UNCONFIRMED, doubt="its sources form a cycle, or go too deep"
            )
            if depth < ANY_DEPTH:
                self._verdicts[node] = self._judge(node, depth)
        return self._verdicts[node]

    def _judge(self, node: str, depth: int) -> Verdict:
        if is_external(node):
            return Verdict(Guard.OPEN)
        entry = self._entries.get(node)
        if not entry or entry.state != State.READ:
            return Verdict(Guard.UNCONFIRMED, doubt="a source is missing or could not be read")
        controls = [link for link in self._links[node] if link.kind == graph_pb2.EDGE_KIND_ACCESS_CONTROL]
        own = min((self._by_control(entry, link) for link in controls), key=lambda v: v.guard, default=None)
        below = []
        if entry.type not in _TABLES:
            for link in self._links[node]:
                if link.kind == graph_pb2.EDGE_KIND_SOURCE:
                    source = self.verdict(link.referenced, depth + 1)
                    below.append(Verdict(source.guard, (link, *source.path), source.doubt))
        if node in self._blind:
            below.append(Verdict(Guard.UNCONFIRMED, doubt=f"not all sources of {entry.name} are known"))
        worst = (
            Verdict(Guard.OPEN)
            if entry.type in _TABLES
            else max(below, key=lambda v: v.guard, default=Verdict(Guard.NO_DATA))
        )
        if worst.guard is Guard.OPEN and node in self._associated_with_control:
            doubt = f"{entry.name} has an association that may apply its target's access control"
            worst = Verdict(Guard.UNCONFIRMED, doubt=doubt)
        if worst.guard <= Guard.PROTECTED and entry.status != DEPLOYED:
            worst = Verdict(
                Guard.UNCONFIRMED, doubt=f"the deployed version of {entry.name} may differ from the saved one"
            )
        return (
            own
            if own and own.guard < Guard.OPEN and own.guard <= max(worst.guard, Guard.PROTECTED)
            else worst
        )

    def _by_control(self, entry: Entry, link: StoredLink) -> Verdict:
        control = self._entries.get(link.referenced)
        if control and control.status == NOT_DEPLOYED:
            return Verdict(Guard.OPEN)
        if not control or control.status not in (DEPLOYED, "ChangesToDeploy"):
            return Verdict(
                Guard.UNCONFIRMED, (link,), f"the control on {entry.name} is not known to be deployed"
            )
        if entry.status != DEPLOYED:
            return Verdict(
                Guard.UNCONFIRMED, (link,), f"{entry.name} has a control saved, but perhaps not deployed"
            )
        return Verdict(Guard.PROTECTED, (link,))


def _associated_with_control(view: IndexView, nodes: Sequence[str]) -> set[str]:
    """Those of `nodes` that have an association to something with an access control at or below it."""
    associations = [
        link
        for link in view.links("dependent", nodes)
        if link.kind == graph_pb2.EDGE_KIND_ASSOCIATION and view.visible(link.referenced)
    ]
    users: dict[str, list[str]] = defaultdict(list)
    controlled: set[str] = set()
    frontier = seen = {link.referenced for link in associations}
    while frontier:
        for space in {split_id(node)[0] for node in frontier}:
            view.require_part(space, Section.DATA)
        following = set()
        for link in view.links("dependent", sorted(frontier)):
            if link.kind == graph_pb2.EDGE_KIND_ACCESS_CONTROL:
                controlled.add(link.dependent)
            elif link.kind in _PASS_ON_CONTROLS and view.visible(link.referenced):
                users[link.referenced].append(link.dependent)
                following.add(link.referenced)
        frontier, seen = following - seen, seen | following
    pending = list(controlled)
    while pending:
        reached = set(users[pending.pop()]) - controlled
        controlled |= reached
        pending += reached
    return {link.dependent for link in associations if link.referenced in controlled}
