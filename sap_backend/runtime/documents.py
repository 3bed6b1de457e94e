"""Markdown documents, cut into passages."""

import difflib
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import ConfigDict, model_validator

from sap_backend.errors import SetupRequired
from sap_backend.runtime.project_files import Lenient, Tags
from sap_backend.yaml_files import parse_yaml

_PASSAGE_CHARACTERS = 1000
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(?P<yaml>(?:.*\n)*?)[ \t]*(?:---|\.\.\.)[ \t]*(?:\n|$)")
_TAGS_KEY = re.compile(r"access[-_ ]?tags?\W{0,3}[:=]", re.IGNORECASE)
_TAGS_LINE = re.compile(rf"^\W*{_TAGS_KEY.pattern}", re.IGNORECASE | re.MULTILINE)
_HEADING = re.compile(r"(#{1,6})\s+(.+)")


class _FrontMatter(Lenient):
    """Editors add keys of their own, so only a near miss of access_tags is an error."""

    model_config = ConfigDict(extra="ignore")
    title: str = ""
    access_tags: Tags = ()

    @model_validator(mode="before")
    @classmethod
    def _has_no_mistyped_tags(cls, value: Any) -> Any:
        for key in value if isinstance(value, dict) else ():
            if key != "access_tags" and difflib.get_close_matches(key.lower(), ["access_tags"], 1, 0.7):
                raise ValueError(f"{key} is not a known key; did you mean access_tags")
        return value


@dataclass(frozen=True, slots=True)
class Passage:
    source: str
    heading: str
    line: int
    text: str


@dataclass(frozen=True, slots=True, eq=False)
class Document:
    access_tags: tuple[str, ...]
    passages: tuple[Passage, ...]


def parse_document(text: str, source: str, shown_as: str) -> Document:
    """Raises: SetupRequired"""
    text = "\n".join(text.splitlines())
    front, skipped = _FrontMatter(), 0
    if found := _FRONT_MATTER.match(text):
        front = parse_yaml(
            found["yaml"], _FrontMatter, shown_as, text.count("\n", 0, found.start("yaml")) + 1
        )
        skipped = found.end()
    # Tags that were meant as front matter must never be served as the text of an open document.
    mentions = [*_TAGS_KEY.finditer(text, 0, skipped), *_TAGS_LINE.finditer(text, skipped)]
    if strays := mentions[bool(front.access_tags) :]:
        line = text.count("\n", 0, strays[0].end()) + 1
        raise SetupRequired(
            f"{shown_as}, line {line}: access_tags must stand once, unindented, between two --- lines at the very top."
        )
    title = front.title or source.rpartition("/")[2].rpartition(".")[0]
    pieces = _pieces(text[skipped:], text.count("\n", 0, skipped) + 1, title if front.title else "")
    return Document(front.access_tags, tuple(Passage(source, h[:300] or title, n, t) for h, n, t in pieces))


def _pieces(body: str, first_line: int, title: str) -> Iterator[tuple[str, int, str]]:
    """Whole paragraphs under one heading, up to a passage's length."""
    headings = {0: title}
    held: list[str] = []
    start, size, in_code = first_line, 0, False
    bare = 0  # The level of the last heading, while nothing has come under it.

    def flush(next_level: int = 7) -> Iterator[tuple[str, int, str]]:
        # A heading with nothing under it says all that it has to say itself.
        if text := "\n".join(held).strip() or (headings[bare] if next_level <= bare else ""):
            yield (
                " > ".join(dict.fromkeys(filter(None, headings.values()))),
                start,
                text[: 2 * _PASSAGE_CHARACTERS],
            )
        held.clear()

    for number, line in enumerate(body.split("\n"), first_line):
        in_code ^= line.lstrip().startswith("```")
        if not in_code and (heading := _HEADING.fullmatch(line)):
            level = len(heading[1])
            yield from flush(level)
            headings = {depth: text for depth, text in headings.items() if depth < level}
            headings[level], bare, start = heading[2].strip(), level, number
            continue
        bare = 0 if line.strip() else bare
        for part in textwrap.wrap(line, _PASSAGE_CHARACTERS) if len(line) > _PASSAGE_CHARACTERS else [line]:
            if held and (
                size + len(part) > _PASSAGE_CHARACTERS
                or (not part.strip() and size > _PASSAGE_CHARACTERS / 2)
            ):
                yield from flush()
            if not held and part.strip():
                start, size = number, 0
            if held or part.strip():
                held.append(part)
                size += len(part) + 1
    yield from flush(1)
