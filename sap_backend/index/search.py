"""Full-text search over objects.

SQLite's tokenizers match neither the inside of a German compound nor a two-character Korean word, so
we index every tail of every word and ask for prefixes. Only letters and digits ever reach a query.
"""

import sqlite3
from collections.abc import Iterable, Sequence

from sap_backend.index.records import Type
from sap_backend.lineage.model import Shape
from sap_backend.words import squeezed, tails, words_of

# Longer scripts are searched up to here.
_MOST_SCRIPT_CHARACTERS = 1_000_000


def _space_token(space: str) -> str:
    return f"s{space.encode().hex()}"


def _text(words: Iterable[str]) -> str:
    return " ".join(set(words))


def column_names(shape: Shape) -> list[tuple[str, str]]:
    """The name and label of each column and parameter."""
    return [(c.name, c.label) for c in shape.columns] + [(p.name, p.label) for p in shape.parameters]


def index_text(db: sqlite3.Connection, key: int, space: str, name: str, kind: Type, shape: Shape) -> None:
    name_words = {*words_of(name), squeezed(name)}
    label_words = set(words_of(shape.label))
    column_words = {
        word
        for column, label in column_names(shape)
        for word in (*words_of(column), *words_of(label), squeezed(column))
    }
    script_words = set(words_of(shape.script[:_MOST_SCRIPT_CHARACTERS]))
    db.execute(
        "INSERT INTO search (rowid, whole, name, label, inside_title, columns, elsewhere, place) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        (
            key,
            _text([squeezed(name), squeezed(shape.label)]),
            _text(name_words),
            _text(label_words),
            _text(tail for word in name_words | label_words for tail in tails(word)),
            _text(column_words),
            _text(script_words.union(*map(tails, column_words | script_words))),
            f"{_space_token(space)} t{kind}",
        ),
    )


def find(
    db: sqlite3.Connection, query: str, spaces: Sequence[str], kind: Type, offset: int, limit: int
) -> tuple[list[str], int]:
    """A page of ids, and the total. Better places rank first, and within one place shorter names."""
    if not spaces:
        return [], 0
    every_word = " AND ".join(f'"{word}"*' for word in query_words(query))
    whole = f'"{squeezed(query)}"'
    ranks = [
        f"whole: {whole}",
        f"name: ({every_word})",
        f"{{name label}}: ({every_word})",
        f"{{name label inside_title}}: ({every_word})",
        f"columns: {whole}",
        f"{{name label inside_title columns}}: ({every_word})",
        f"-place: ({every_word})",
    ]
    place = f"place: ({' OR '.join(map(_space_token, spaces))})" + (f" AND place: t{kind}" if kind else "")

    def count(match: str) -> int:
        return int(db.execute("SELECT count(*) FROM search WHERE search MATCH ?", (match,)).fetchone()[0])

    total = count(f"(({ranks[0]}) OR ({ranks[4]}) OR ({ranks[-1]})) AND {place}")
    found: list[str] = []
    wanted = min(limit, total - offset)
    for position, rank in enumerate(ranks):
        if len(found) >= wanted:
            break
        match = f"(({rank}) AND {place})" + "".join(f" NOT ({better})" for better in ranks[:position])
        rows = db.execute(
            "SELECT id FROM search JOIN objects ON key = search.rowid WHERE search MATCH ? "
            "ORDER BY length(objects.name), id LIMIT ? OFFSET ?",
            (match, wanted - len(found), offset),
        ).fetchall()
        offset = 0 if rows or not offset else offset - count(match)
        found += [node for (node,) in rows]
    return found, total


def query_words(query: str) -> list[str]:
    return list(dict.fromkeys(words_of(query, variants=False)))
