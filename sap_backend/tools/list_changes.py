"""What changed since a time or a commit, who did it, and what it breaks and moves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from datasphere_api.v1 import changes_pb2 as pb
from datasphere_api.v1.common_pb2 import Coverage, Page
from sap_backend.domain.coverage import merged
from sap_backend.domain.errors import InvalidArgument, NotFound
from sap_backend.domain.ids import is_external, object_id, split_id
from sap_backend.graph.changes import Changes, FoundChange
from sap_backend.graph.paging import brief_page_of, json_size
from sap_backend.graph.walks import ANY_DEPTH, walk
from sap_backend.history.records import Past
from sap_backend.index.view import IndexView
from sap_backend.tools.call import Call

# The most entries in each of an item's lists, and the most bytes in an item.
_BRIEF_ITEM = (6, 1500)
_FULL_ITEM = (50, 30_000)


@dataclass
class _Scope:
    spaces: list[str]
    nodes: set[str] | None = None
    """None for all that is in the spaces."""
    root_is_missing: NotFound | None = None
    partly_listed: set[str] = field(default_factory=set)


async def list_changes(request: pb.ListChangesRequest, call: Call) -> pb.ListChangesResponse:
    environment = call.environment(request.environment, request.space)
    if request.technical_name and not request.space:
        raise InvalidArgument("technical_name needs its space.")
    start = await environment.start_of(request.since)
    scope, checked = await environment.ask_with_coverage(partial(_check, request))
    # A tenant does not tell a deleted space from one that its user has left, but a folder is all there is.
    everywhere = not request.space and not environment.has_tenant
    past = await environment.past(start, None if everywhere else scope.spaces)
    if scope.root_is_missing and object_id(request.space, request.technical_name) not in past.edits:
        raise scope.root_is_missing
    return await environment.ask(partial(_answer, request, scope, past, checked, environment.may_read))


def _check(request: pb.ListChangesRequest, view: IndexView) -> _Scope:
    """Has the spaces listed, which is how the history learns what is new."""
    if request.technical_name:
        scope = _upstream(request, view)
    else:
        scope = _Scope([request.space] if request.space else view.require_all_spaces())
    for space in scope.spaces:
        if not request.offset:
            view.check_now(space)
        if not (view.require_own_space if space == request.space else view.require_space)(space):
            scope.partly_listed.add(space)
    if scope.nodes is None:
        view.report_unreadable(scope.spaces)
    return scope


def _upstream(request: pb.ListChangesRequest, view: IndexView) -> _Scope:
    try:
        root = view.root(request.space, request.technical_name, even_deleted=True)
    except NotFound as missing:
        return _Scope([request.space], {object_id(request.space, request.technical_name)}, missing)
    nodes = [node for node in walk(view, [root.id], True, ANY_DEPTH).depths if not is_external(node)]
    return _Scope(list(dict.fromkeys(split_id(node)[0] for node in nodes)), set(nodes))


def _answer(
    request: pb.ListChangesRequest,
    scope: _Scope,
    past: Past,
    checked: Coverage,
    may_read: Callable[[str], bool],
    view: IndexView,
) -> pb.ListChangesResponse:
    for gap in past.gaps:
        view.gap(gap.reason, gap.subject, gap.detail)
    edits = {
        node: edit
        for node, edit in sorted(past.edits.items())
        if scope.nodes is None or node in scope.nodes
        if not (edit.is_gone and split_id(node)[0] in scope.partly_listed)
    }
    changes = Changes(view, edits, may_read)
    items: dict[str, pb.ObjectChange] = {}

    def build(shown: Sequence[FoundChange], page: Page) -> pb.ListChangesResponse:
        for change in shown:
            if change.id not in items:
                items[change.id] = _cut(
                    changes.described(change), *(_FULL_ITEM if request.limit else _BRIEF_ITEM)
                )
        return pb.ListChangesResponse(
            since=past.since,
            breaking=sum(bool(change.breaks) for change in changes.found),
            items=[items[change.id] for change in shown],
            same_meaning=changes.same_meaning,
            page=page,
            coverage=merged(checked, view.coverage()),
        )

    return brief_page_of(changes.found, request, build)


def _cut(whole: pb.ObjectChange, most: int, room: int) -> pb.ObjectChange:
    item = pb.ObjectChange()
    item.CopyFrom(whole)
    while True:
        del item.details[most:], item.breaks[most:], item.affects[most:]
        item.more_details = len(whole.details) - len(item.details)
        item.more_breaks = len(whole.breaks) - len(item.breaks)
        item.more_affects = len(whole.affects) - len(item.affects)
        for affected in item.affects:
            affected.more_figures += len(affected.figures[most:])
            del affected.figures[most:]
        if most == 1 or json_size(item) <= room:
            return item
        most = most * 2 // 3
