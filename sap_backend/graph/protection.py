"""Whether every path from an object to its data passes a deployed data access control.

A path follows every FROM and fact source, and ends at a table: a control above a flow does not protect
what the flow has copied. Dimensions and associations add attributes to rows, not rows, so they are no path.
But an association has an option that applies its target's controls to the rows, and no known export shows how
that is stored. So an otherwise open object with such an association is unconfirmed.

Where the saved and the deployed version differ, the deployed one counts.
"""

import enum
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from datasphere_api.v1 import graph_pb2
from datasphere_api.v1.common_pb2 import GAP_REASON_CONFLICTING_FILES, VERSION_SAVED
from sap_backend.domain.ids import HIDDEN, is_external, split_id
from sap_backend.domain.object_types import TABLE_TYPES
from sap_backend.graph.ordering import reachable
from sap_backend.graph.walks import ANY_DEPTH
from sap_backend.index.records import IndexEntry, Section, StoredLink
from sap_backend.index.view import IndexView
from sap_backend.sources.source import ReadState

_ON_A_PATH = (graph_pb2.EDGE_KIND_SOURCE, graph_pb2.EDGE_KIND_ACCESS_CONTROL)
_PASS_ON_CONTROLS = (graph_pb2.EDGE_KIND_SOURCE, graph_pb2.EDGE_KIND_ASSOCIATION)


class ProtectionLevel(enum.IntEnum):
    """From best to worst, so that an object is as badly off as its worst source."""

    NO_DATA = 0
    PROTECTED = 1
    UNCONFIRMED = 2
    OPEN = 3


@dataclass(frozen=True, slots=True)
class Verdict:
    level: ProtectionLevel
    path: tuple[StoredLink, ...] = ()
    """To the data, to the control, or to where certainty ends."""
    doubt: str = ""


class Protection:
    """For TOP, which reads GUARDED, a view with a control, and joins the table OPEN:

    verdict(GUARDED)  PROTECTED, with the path GUARDED -> CONTROL
    verdict(TOP)      OPEN, with the path TOP -> OPEN, since an object is as open as its most open source
    """

    def __init__(self, view: IndexView, roots: Sequence[str]) -> None:
        self._view = view
        self._links: dict[str, list[StoredLink]] = defaultdict(list)
        self._entries: dict[str, IndexEntry] = {}
        self._verdicts: dict[str, Verdict] = {}
        self._both_versions_read: set[str] = set()
        frontier, seen = list(roots), set(roots)
        while frontier:
            # Only a listing gives the deployment status.
            for space in {split_id(node)[0] for node in frontier}:
                view.require_part(space, Section.DATA)
            self._entries |= view.entries(frontier)
            following = []
            # A hidden source is a path too, and leaves the verdict unconfirmed.
            for link in view.links_including_hidden(
                "dependent", frontier, lambda link: link.kind in _ON_A_PATH
            ):
                if link.pointer_version:
                    self._both_versions_read.add(link.dependent)
                if link.version == VERSION_SAVED:
                    continue
                self._links[link.dependent].append(link)
                if (
                    link.referenced not in seen
                    and link.referenced != HIDDEN
                    and not is_external(link.referenced)
                ):
                    seen.add(link.referenced)
                    following.append(link.referenced)
            frontier = following
        self._associated_with_control = _associated_with_control(view, list(self._entries))
        details = view.details([node for node, entry in self._entries.items() if entry.has_blind_spots])
        self._blind = {n for n, held in details.items() if held.may_lack_links}
        self._in_conflict = {
            node
            for node, held in details.items()
            if any(spot.reason == GAP_REASON_CONFLICTING_FILES for spot in held.blind_spots)
        }

    def verdict(self, node: str, depth: int = 0) -> Verdict:
        if node not in self._verdicts:
            self._verdicts[node] = Verdict(
                ProtectionLevel.UNCONFIRMED, doubt="its sources form a cycle, or go too deep"
            )
            if depth < ANY_DEPTH:
                self._verdicts[node] = self._judge(node, depth)
        return self._verdicts[node]

    def _judge(self, node: str, depth: int) -> Verdict:
        if is_external(node):
            return Verdict(ProtectionLevel.OPEN)
        entry = self._entries.get(node)
        if entry and node in self._in_conflict:
            # The links of all versions are stored, so without any, each is an open table.
            if (
                entry.type in TABLE_TYPES
                and not self._links[node]
                and node not in self._associated_with_control
            ):
                return Verdict(ProtectionLevel.OPEN)
            return Verdict(ProtectionLevel.UNCONFIRMED, doubt=f"two files define {node} differently")
        if not entry or entry.state != ReadState.READ:
            named = "a source" if node == HIDDEN else node
            return Verdict(ProtectionLevel.UNCONFIRMED, doubt=f"{named} is missing or could not be read")
        controls = [link for link in self._links[node] if link.kind == graph_pb2.EDGE_KIND_ACCESS_CONTROL]
        own = min((self._by_control(entry, link) for link in controls), key=lambda v: v.level, default=None)
        below = []
        if entry.type not in TABLE_TYPES:
            for link in self._links[node]:
                if link.kind == graph_pb2.EDGE_KIND_SOURCE:
                    source = self.verdict(link.referenced, depth + 1)
                    below.append(Verdict(source.level, (link, *source.path), source.doubt))
        if node in self._blind:
            below.append(
                Verdict(ProtectionLevel.UNCONFIRMED, doubt=f"not all sources of {entry.name} are known")
            )
        worst = (
            Verdict(ProtectionLevel.OPEN)
            if entry.type in TABLE_TYPES
            else max(below, key=lambda v: v.level, default=Verdict(ProtectionLevel.NO_DATA))
        )
        if worst.level is ProtectionLevel.OPEN and node in self._associated_with_control:
            doubt = f"{entry.name} has an association that may apply its target's access control"
            worst = Verdict(ProtectionLevel.UNCONFIRMED, doubt=doubt)
        if worst.level <= ProtectionLevel.PROTECTED and not self._is_deployed_version_known(entry):
            worst = Verdict(
                ProtectionLevel.UNCONFIRMED,
                doubt=f"the deployed version of {entry.name} may differ from the saved one",
            )
        if (
            own
            and own.level < ProtectionLevel.OPEN
            and own.level <= max(worst.level, ProtectionLevel.PROTECTED)
        ):
            return own
        return worst

    def _is_deployed_version_known(self, entry: IndexEntry) -> bool:
        return entry.status.runs_as_saved or entry.id in self._both_versions_read

    def _by_control(self, entry: IndexEntry, link: StoredLink) -> Verdict:
        control = self._entries.get(link.referenced)
        if control and control.status.never_deployed:
            return Verdict(ProtectionLevel.OPEN)
        if not control or not control.status.has_deployed_version:
            return Verdict(
                ProtectionLevel.UNCONFIRMED,
                (link,),
                f"the control on {entry.name} is not known to be deployed",
            )
        if not self._is_deployed_version_known(entry):
            return Verdict(
                ProtectionLevel.UNCONFIRMED,
                (link,),
                f"{entry.name} has a control saved, but perhaps not deployed",
            )
        return Verdict(ProtectionLevel.PROTECTED, (link,))


def _associated_with_control(view: IndexView, nodes: Sequence[str]) -> set[str]:
    """Those of `nodes` that have an association to something that may have an access control at or below it."""
    associations = view.links_including_hidden(
        "dependent", nodes, lambda link: link.kind == graph_pb2.EDGE_KIND_ASSOCIATION
    )
    users: dict[str, list[str]] = defaultdict(list)
    controlled = {HIDDEN}  # Whatever is hidden may have one.
    frontier = seen = {link.referenced for link in associations} - controlled
    while frontier:
        for space in {split_id(node)[0] for node in frontier}:
            view.require_part(space, Section.DATA)
        following = set()
        for link in view.links_including_hidden(
            "dependent", sorted(frontier), lambda link: link.kind in (*_ON_A_PATH, *_PASS_ON_CONTROLS)
        ):
            if link.kind == graph_pb2.EDGE_KIND_ACCESS_CONTROL:
                controlled.add(link.dependent)
            elif not is_external(link.referenced):
                users[link.referenced].append(link.dependent)
                following.add(link.referenced)
        frontier, seen = following - seen - {HIDDEN}, seen | following
    controlled = reachable(controlled, users)
    return {link.dependent for link in associations if link.referenced in controlled}
