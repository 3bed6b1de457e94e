"""Objects by words in their names, labels, columns and SQL."""

from collections.abc import Iterator, Sequence
from functools import partial

from datasphere_api.v1 import lineage_pb2 as pb
from sap_backend.domain.errors import InvalidArgument
from sap_backend.graph.paging import fit
from sap_backend.index import search
from sap_backend.index.records import IndexEntry
from sap_backend.index.view import IndexView
from sap_backend.lineage.model import Shape
from sap_backend.plumbing.words import fold, words_of
from sap_backend.tools.call import Call

_SNIPPET_CHARACTERS = 160
_MAX_WORDS_TO_DROP = 6
_MAX_NAMED = 5


async def search_objects(request: pb.SearchObjectsRequest, call: Call) -> pb.SearchObjectsResponse:
    environment = call.environment(request.environment, request.space)
    return await environment.ask(partial(_answer, request), request.refresh)


def _answer(request: pb.SearchObjectsRequest, view: IndexView) -> pb.SearchObjectsResponse:
    words = search.query_words(request.query)
    if not words:
        raise InvalidArgument("query needs at least one letter or digit.")
    if request.space:
        view.require_own_space(request.space)
    spaces = [request.space] if request.space else view.require_all_spaces()
    view.report_unreadable(spaces)
    ids, total = view.search(request.query, spaces, request.object_type, request.offset, request.limit)
    entries, shapes = view.stored_entries(ids), view.shapes(ids)
    items = [_match(entries[node], shapes.get(node, Shape()), words) for node in ids]
    warnings = [] if total else _without_one_word(view, request, words, spaces)
    return fit(
        items,
        request.offset,
        total,
        lambda shown, page: pb.SearchObjectsResponse(
            items=shown, page=page, coverage=view.coverage(), warnings=warnings
        ),
    )


def _without_one_word(
    view: IndexView, request: pb.SearchObjectsRequest, words: Sequence[str], spaces: Sequence[str]
) -> list[str]:
    """People add a word such as "model", which no name has. The last word is the likeliest to be that one."""
    if not 1 < len(words) <= _MAX_WORDS_TO_DROP:
        return []
    for dropped in reversed(words):
        others = " ".join(word for word in words if word != dropped)
        ids, total = view.search(others, spaces, request.object_type, 0, _MAX_NAMED)
        if total:
            return [f'Nothing has every word. Without "{dropped}", {total} found, first {", ".join(ids)}.']
    return []


def _match(entry: IndexEntry, shape: Shape, words: Sequence[str]) -> pb.Match:
    best = (0, "name", entry.name)
    for place, text in _places(entry, shape):
        searched = fold(text) if text.isascii() else " ".join(words_of(text))
        if (hits := sum(word in searched for word in words)) > best[0]:
            best = (hits, place, text)
            if hits == len(words):
                break
    return pb.Match(
        id=entry.id,
        space=entry.space,
        technical_name=entry.name,
        object_type=entry.type,
        business_name=shape.label[:_SNIPPET_CHARACTERS],
        matched=best[1],
        snippet=_around(best[2], words),
    )


def _places(entry: IndexEntry, shape: Shape) -> Iterator[tuple[str, str]]:
    yield "name", entry.name
    yield "label", shape.label
    for name, label in search.column_names(shape):
        yield "column", name if label in ("", name) else f"{name} ({label})"
    yield "source", ", ".join(shape.outside_names)
    yield "sql", shape.script


def _around(text: str, words: Sequence[str]) -> str:
    if len(text) > _SNIPPET_CHARACTERS:
        folded = fold(text)
        hit = next((at for word in sorted(words, key=len, reverse=True) if (at := folded.find(word)) >= 0), 0)
        start = max(hit - _SNIPPET_CHARACTERS // 3, 0)
        text = text[start : start + _SNIPPET_CHARACTERS]
    return " ".join(text.split())
