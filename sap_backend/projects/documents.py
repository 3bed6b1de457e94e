"""Knowledge documents, cut into passages."""

import difflib
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from pydantic import ConfigDict, model_validator

from sap_backend.domain.errors import SetupRequired
from sap_backend.plumbing.yaml_files import parse_yaml
from sap_backend.projects.document_formats import DocumentText
from sap_backend.projects.project_files import ProjectModel, Tags

_PASSAGE_CHARACTERS = 1000
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(?P<yaml>(?:.*\n)*?)[ \t]*(?:---|\.\.\.)[ \t]*(?:\n|$)")
_TAGS_KEY = re.compile(r"access[-_ ]?tags?\W{0,3}[:=]", re.IGNORECASE)
_TAGS_LINE = re.compile(rf"^\W*{_TAGS_KEY.pattern}", re.IGNORECASE | re.MULTILINE)
_TAGS_WORD = re.compile(r"access[-_]?tags?|access tags?\W{0,3}[:=]", re.IGNORECASE)


class _FrontMatter(ProjectModel):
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
    scanned_pages: tuple[int, ...] = ()


class _Heading(NamedTuple):
    level: int
    text: str
    end: int
    """The line after it. An underlined heading takes two."""


def parse_document(document: DocumentText, source: str, shown_as: str) -> Document:
    """Raises: SetupRequired"""
    is_converted = document.original is not None
    if _TAGS_WORD.search(document.original or ""):
        raise SetupRequired(
            f"{shown_as}, line 1: access_tags works only in Markdown and text files. Save this file as one."
        )
    front, lines = (
        (_FrontMatter(), document.lines) if is_converted else _front_matter(document.lines, shown_as)
    )
    if document.page_starts is None:
        headings = _markdown_headings(lines)
    else:
        headings = {at: _Heading(1, f"Page {n}", at + 1) for n, at in enumerate(document.page_starts, 1)}
    file_name = source.rpartition("/")[2].rpartition(".")[0]
    top = file_name if document.page_starts else front.title
    passages = (
        Passage(source, heading[:300] or file_name, 0 if is_converted else line, text)
        for heading, line, text in _passages(lines, headings, top, keep_bare=document.page_starts is None)
    )
    return Document(front.access_tags, tuple(passages), document.scanned_pages)


def _front_matter(lines: list[str], shown_as: str) -> tuple[_FrontMatter, list[str]]:
    """Also gives the lines with the front matter blanked, so that their numbers stay."""
    text = "\n".join(lines)
    front, skipped = _FrontMatter(), 0
    if found := _FRONT_MATTER.match(text):
        first_line = text.count("\n", 0, found.start("yaml")) + 1
        front, skipped = parse_yaml(found["yaml"], _FrontMatter, shown_as, first_line), found.end()
    # Tags that were meant as front matter must never be served as the text of an open document.
    mentions = [*_TAGS_KEY.finditer(text, 0, skipped), *_TAGS_LINE.finditer(text, skipped)]
    if strays := mentions[bool(front.access_tags) :]:
        line = text.count("\n", 0, strays[0].end()) + 1
        raise SetupRequired(
            f"{shown_as}, line {line}: access_tags must stand once, unindented, between two --- lines at the very top."
        )
    return front, [""] * text.count("\n", 0, skipped) + text[skipped:].split("\n")


def _markdown_headings(lines: list[str]) -> dict[int, _Heading]:
    """By the line at which each starts."""
    from markdown_it import MarkdownIt  # Most backends have no documents.

    tokens = MarkdownIt().disable("inline").parse("\n".join(lines))
    return {
        token.map[0]: _Heading(int(token.tag[1]), " ".join(content.content.split()), token.map[1])
        for token, content in pairwise(tokens)
        if token.type == "heading_open" and token.map and token.level == 0
        # Several lines above a rule are a paragraph to their writer, and too much for a heading.
        if token.map[1] - token.map[0] <= 2 and len(content.content) <= 300
    }


def _passages(
    lines: list[str], headings: dict[int, _Heading], title: str, keep_bare: bool
) -> Iterator[tuple[str, int, str]]:
    """The heading, line number and text of each. With `keep_bare`, a heading with nothing under it is its own text."""
    trail = {0: title}
    starts = [(-1, _Heading(0, title, 0)), *headings.items(), (len(lines), _Heading(1, "", 0))]
    for (start, heading), (end, following) in pairwise(starts):
        trail = {level: text for level, text in trail.items() if level < heading.level}
        trail[heading.level] = heading.text
        path = " > ".join(dict.fromkeys(filter(None, trail.values())))
        pieces = list(_pieces(lines[heading.end : end], heading.end + 1))
        if keep_bare and not pieces and heading.text and following.level <= heading.level:
            pieces = [(start + 1, heading.text)]
        for line, text in pieces:
            yield path, line, text


def _pieces(lines: list[str], first_line: int) -> Iterator[tuple[int, str]]:
    """Whole paragraphs, up to a passage's length."""
    held: list[str] = []
    start = size = 0
    for number, line in enumerate(lines, first_line):
        for part in textwrap.wrap(line, _PASSAGE_CHARACTERS) if len(line) > _PASSAGE_CHARACTERS else [line]:
            is_blank = not part.strip()
            is_full = size + len(part) > _PASSAGE_CHARACTERS or (is_blank and size > _PASSAGE_CHARACTERS / 2)
            if held and is_full:
                yield start, "\n".join(held).strip()
                held = []
            if not held and is_blank:
                continue
            if not held:
                start, size = number, 0
            held.append(part)
            size += len(part) + 1
    if held:
        yield start, "\n".join(held).strip()
