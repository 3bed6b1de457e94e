"""search_knowledge. Each set of visible passages has an index of its own, so a hidden one sways no rank."""

import asyncio
import sqlite3
import threading
import time
import weakref
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate

import Stemmer

from datasphere_api.v1 import common_pb2
from datasphere_api.v1 import runtime_pb2 as pb
from sap_backend.domain.coverage import coverage_of
from sap_backend.domain.errors import BackendError, InvalidArgument
from sap_backend.graph.paging import REPLY_BYTES, json_size
from sap_backend.plumbing.words import SPACELESS_RUN, words_of
from sap_backend.projects.access import ProjectAccess
from sap_backend.projects.catalog import FileProblem
from sap_backend.projects.documents import Document, Passage
from sap_backend.projects.tables import Table, describe_tables

_COLUMNS_PER_PASSAGE = 25
_LABEL_PATIENCE_SECONDS = 3  # The documents need no tenant, so they must not wait long for one.
_CONVERSION_PATIENCE_SECONDS = 3
# Ranking costs by the passages that match, so the commonest words only rank what rarer ones have found.
_MAX_CANDIDATES = 1500
_ENGLISH, _GERMAN = Stemmer.Stemmer("english"), Stemmer.Stemmer("german")
_stemming = threading.Lock()


@lru_cache(maxsize=100_000)
def _terms_of(word: str, in_document: bool) -> tuple[str, ...]:
    if SPACELESS_RUN.match(word):
        # Pairs of letters find a Korean word whatever particle is joined to it, and the first finds a short one.
        pairs = tuple(word[at : at + 2] for at in range(len(word) - 1))
        return (*pairs, word[0]) if in_document or not pairs else pairs
    with _stemming:  # The language is not known.
        return tuple({_ENGLISH.stemWord(word), _GERMAN.stemWord(word)})


def _terms(text: str, in_document: bool = False) -> list[str]:
    return [term for word in words_of(text, variants=False) for term in _terms_of(word, in_document)]


class _Corpus:
    def __init__(self, passages: Sequence[Passage]) -> None:
        self._passages = passages
        self._lock = threading.Lock()
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._holding: Counter[str] = Counter()
        self._is_filled = False

    def _fill(self) -> None:
        self._db.execute(
            "CREATE VIRTUAL TABLE passages USING fts5 (heading, text, content = '', tokenize = 'ascii')"
        )
        for number, passage in enumerate(self._passages):
            heading, text = _terms(passage.heading, True), _terms(passage.text, True)
            self._holding.update({*heading, *text})
            self._db.execute(
                "INSERT INTO passages (rowid, heading, text) VALUES (?, ?, ?)",
                (number, " ".join(heading), " ".join(text)),
            )
        self._db.commit()
        self._is_filled = True

    def best(self, terms: Sequence[str], count: int) -> list[Passage]:
        """Blocks. Callers who arrive together share one filling."""
        with self._lock:
            if not self._is_filled:
                self._fill()
        known = sorted({term for term in terms if term in self._holding}, key=lambda t: (self._holding[t], t))
        if not known:
            return []
        running = accumulate(self._holding[term] for term in known)
        rare = max(sum(total <= _MAX_CANDIDATES for total in running), 1)
        while rare < len(known) and self._holding[known[rare - 1]] < count:
            rare += 1
        # bm25 counts every passage that holds a word, and then gives it no weight if half of them do.
        weighty = [term for term in known if 2 * self._holding[term] < len(self._passages)]
        known = weighty if len(weighty) >= rare else known
        finding, ranking = (" OR ".join(f'"{term}"' for term in part) for part in (known[:rare], known))
        match = f"({finding}) AND ({ranking})" if rare < len(known) else ranking
        with self._lock:
            rows = self._db.execute(
                "SELECT rowid FROM passages WHERE passages MATCH ? ORDER BY bm25(passages, 2, 1) LIMIT ?",
                (match, count),
            ).fetchall()
        return [self._passages[number] for (number,) in rows]


@lru_cache(maxsize=16)
def _corpus(documents: tuple[Document, ...], about_tables: tuple[Passage, ...]) -> _Corpus:
    return _Corpus([*(passage for document in documents for passage in document.passages), *about_tables])


def _about(table: Table) -> list[Passage]:
    names = [
        f.name if f.label == f.name else f"{f.label} ({f.name})"
        for f in (*table.columns, *table.open_parameters)
    ]
    return [
        Passage(
            f"table:{table.entry.name}",
            f"{table.label} ({table.entry.name})",
            0,
            f"{table.entry.description}\nColumns: {', '.join(names[start : start + _COLUMNS_PER_PASSAGE])}".strip(),
        )
        for start in range(0, max(len(names), 1), _COLUMNS_PER_PASSAGE)
    ]


def _unread(access: ProjectAccess, path: str, problem: FileProblem) -> common_pb2.Gap:
    if access.call.caller.is_local:
        subject, detail = path, problem.message
    elif problem.public_cause:
        subject, detail = path, problem.public_cause
    else:
        subject, detail = "documents", "Some have errors and were not searched. Tell the project's owner."
    return common_pb2.Gap(reason=common_pb2.GAP_REASON_MALFORMED, subject=subject, detail=detail[:500])


def _scanned(path: str, pages: Sequence[int]) -> common_pb2.Gap:
    listed = ", ".join(map(str, pages[:20])) + (" and more" if len(pages) > 20 else "")
    detail = (
        f"These pages are pictures, and were not searched: {listed}. A scan needs text recognition first."
    )
    return common_pb2.Gap(reason=common_pb2.GAP_REASON_MALFORMED, subject=path, detail=detail)


async def search(
    access: ProjectAccess, query: str, count: int, room: int = REPLY_BYTES
) -> pb.SearchKnowledgeResponse:
    """Raises: InvalidArgument"""
    if not (terms := _terms(query)):
        raise InvalidArgument("query needs at least one letter or digit.")
    gaps, about_tables = [], []
    for entry, table in await describe_tables(access, _LABEL_PATIENCE_SECONDS):
        if isinstance(table, BackendError):
            gaps.append(
                common_pb2.Gap(
                    reason=common_pb2.GAP_REASON_UNAVAILABLE,
                    subject=f"table:{entry.name}",
                    detail=table.message,
                )
            )
        else:
            about_tables += _about(table)
    project = await access.project.with_conversions(_CONVERSION_PATIENCE_SECONDS)
    if project.converting:  # Not by name: one may turn out to ask for access tags.
        detail = "Some are still being read. Ask again."
        gaps.append(common_pb2.Gap(reason=common_pb2.GAP_REASON_INDEXING, subject="documents", detail=detail))
    gaps += [_unread(access, path, problem) for path, problem in project.unread_documents.items()]
    documents = {
        path: held
        for path, held in project.documents.items()
        if not held.access_tags or access.holds(held.access_tags)
    }
    gaps += [_scanned(path, held.scanned_pages) for path, held in documents.items() if held.scanned_pages]
    found = await asyncio.to_thread(
        _corpus(tuple(documents.values()), tuple(about_tables)).best, terms, count
    )
    items: list[pb.Passage] = []
    room -= json_size(coverage_of(gaps, time.time()))
    for passage in found:
        item = pb.Passage(
            source=passage.source, heading=passage.heading, line=passage.line, text=passage.text
        )
        room -= json_size(item)
        if room < 0 and items:
            detail = f"Only the best {len(items)} fit a reply."
            gaps.append(
                common_pb2.Gap(reason=common_pb2.GAP_REASON_ROWS_CUT, subject="passages", detail=detail)
            )
            break
        items.append(item)
    return pb.SearchKnowledgeResponse(items=items, coverage=coverage_of(gaps, time.time()))
