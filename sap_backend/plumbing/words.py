"""Cuts names and text of any language into words for search, and finds names that are alike."""

import difflib
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

_MAX_TAIL_LENGTH = 40
_SPACELESS = "\u1100-\u11ff\u3040-\u30ff\u3130-\u318f\u3400-\u9fff\uac00-\ud7af"
SPACELESS_RUN = re.compile(f"[{_SPACELESS}]+")
"""Korean, Japanese and Chinese, where a run of letters holds several words."""

_WORD = re.compile(f"[{_SPACELESS}]+|[^\\W_{_SPACELESS}]+")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_LATIN_ACCENT = re.compile("[\u0300-\u036f]")
UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue"})


def fold(text: str) -> str:
    """Without case, accents or full-width forms."""
    if text.isascii():
        return text.lower()
    bare = _LATIN_ACCENT.sub("", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", bare).replace("・", " ")


def words_of(text: str, variants: bool = True) -> list[str]:
    """With `variants`, also the halves of camelCase words and umlauts typed as ae, oe, ue."""
    forms = {text}
    if variants:
        forms.add(_CAMEL_HUMP.sub(" ", text))
        if not text.isascii():
            forms.add(unicodedata.normalize("NFC", text).lower().translate(UMLAUTS))
    return [word for form in forms for word in _WORD.findall(fold(form))]


def squeezed(text: str) -> str:
    return "".join(_WORD.findall(fold(text)))


@lru_cache(maxsize=20_000)
def tails(word: str) -> tuple[str, ...]:
    """The word from each later letter on. A prefix of a tail is any inner part of the word."""
    shortest = 1 if SPACELESS_RUN.match(word) else 2
    return tuple(word[start : start + _MAX_TAIL_LENGTH] for start in range(1, len(word) - shortest + 1))


def close_names(wanted: str, names: Iterable[str], cutoff: float = 0.6) -> list[str]:
    """Up to three that a mistyped name may mean, best first. One that differs only in case comes alone."""
    by_capitals = {name.upper(): name for name in sorted(names)}
    if wanted.upper() in by_capitals:
        return [by_capitals[wanted.upper()]]
    return [by_capitals[name] for name in difflib.get_close_matches(wanted.upper(), by_capitals, 3, cutoff)]
