"""Whether a column's name or label has a word."""

import re
from functools import lru_cache

from sap_backend.plumbing.words import SPACELESS_RUN, UMLAUTS, squeezed, words_of

_TERM = re.compile(r'"([^"]*)"|([^\s,;|"]+)')
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
# Shorter terms stand by chance inside many words, as "age" does in "Language".
_MIN_INNER_LENGTH = 4


def terms_of(query: str) -> dict[str, str]:
    """`E-Mail, "last name"` gives the terms `email` and `lastname`, each with how it was typed."""
    typed = [phrase or word for phrase, word in _TERM.findall(query) if word != "OR"]
    return {squeezed(text): text for text in typed if squeezed(text)}


@lru_cache(maxsize=20_000)
def holds(text: str, term: str) -> bool:
    """The term `email` is in `CustomerEmail`, `Kundenemail` and "E-Mail Address", but not in `HomeMailbox`."""
    return any(_words_hold(words_of(form, variants=False), term) for form in _spellings(text))


def without_humps(text: str) -> str:
    """`NetAmount` gives "Net Amount"."""
    return _HUMP.sub(" ", text)


def _spellings(text: str) -> set[str]:
    spaced = without_humps(text)
    return {spaced, spaced.lower().translate(UMLAUTS)}


def _words_hold(words: list[str], term: str) -> bool:
    may_be_inside = len(term) >= _MIN_INNER_LENGTH or SPACELESS_RUN.match(term)
    return any(
        (may_be_inside and term in word) or "".join(words[at:]).startswith(term)
        for at, word in enumerate(words)
    )
