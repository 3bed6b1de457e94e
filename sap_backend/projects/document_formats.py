"""Knowledge files as lines of text with headings. The converters load only when such a file is met."""

import csv
import io
import re
import zipfile
from collections.abc import Callable
from dataclasses import dataclass

_MAX_UNPACKED_BYTES = 100 * 1024 * 1024


class UnreadableDocument(Exception):
    """Its text says why, and holds nothing of the content."""


@dataclass(frozen=True, slots=True)
class DocumentText:
    lines: list[str]
    page_starts: list[int] | None = None
    """None for Markdown. Otherwise the lines are plain, and these begin a page."""
    original: str | None = None
    """What a converted file holds, markup included. Its lines are not those of `lines`."""


def read_document(content: bytes, ending: str) -> DocumentText:
    """Raises: UnreadableDocument"""
    if ending not in _READERS:
        raise UnreadableDocument(f"Only these kinds of file are read: {', '.join(_READERS)}.")
    try:
        return _READERS[ending](content)
    except UnreadableDocument:
        raise
    except Exception:  # The converters raise many types for a damaged file.
        raise UnreadableDocument(f"It is damaged, has a password, or is not a {ending} file.") from None


def _decoded(content: bytes) -> str:
    import chardet

    guess = chardet.detect(
        content, encoding_era=chardet.EncodingEra.MODERN_WEB, prefer_superset=True, max_bytes=len(content) + 1
    )
    return content.decode(guess["encoding"] or "")  # Binary data has no encoding, and fails here.


def _markdown(content: bytes) -> DocumentText:
    return DocumentText(_decoded(content).splitlines())


def _from_markup(markup: str) -> DocumentText:
    from markdownify import markdownify

    text = markdownify(
        markup,
        heading_style="atx",
        strip=["a", "img"],
        escape_asterisks=False,
        escape_underscores=False,
        table_infer_header=True,
    )
    return DocumentText(text.splitlines(), original=markup)


def _html(content: bytes) -> DocumentText:
    return _from_markup(_decoded(content))


def _docx(content: bytes) -> DocumentText:
    import mammoth

    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_BYTES:
            raise UnreadableDocument("It unpacks to over 100 MB. Split it.")
    return _from_markup(mammoth.convert_to_html(io.BytesIO(content), convert_image=lambda _: []).value)


def _pdf(content: bytes) -> DocumentText:
    from pypdf import PdfReader

    lines: list[str] = []
    page_starts = []
    for page in PdfReader(io.BytesIO(content)).pages:
        page_starts.append(len(lines))
        lines += ["", *page.extract_text().splitlines()]
    if not (text := "\n".join(lines)).strip():
        raise UnreadableDocument("It holds no text. A scan needs text recognition first.")
    return DocumentText(lines, page_starts, text)


def _csv(content: bytes) -> DocumentText:
    """Each row names its columns, so that any passage can be understood alone."""
    text = re.sub(r"\A\s*(sep=.\s+)?", "", _decoded(content))  # Excel's hint.
    delimiter = max(",;\t|", key=text.partition("\n")[0].count)
    header, *rows = list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)) or [[]]
    lines = []
    for row in rows:
        names = [f"{name.strip()}: " if name.strip() else "" for name in header] + [""] * len(row)
        cells = (
            name + " ".join(cell.split()) for name, cell in zip(names, row, strict=False) if cell.strip()
        )
        lines.append("; ".join(cells))
    return DocumentText(lines or ["; ".join(header)], [], text)


_READERS: dict[str, Callable[[bytes], DocumentText]] = {
    ".md": _markdown,
    ".markdown": _markdown,
    ".txt": _markdown,
    ".pdf": _pdf,
    ".docx": _docx,
    ".html": _html,
    ".htm": _html,
    ".csv": _csv,
}


def may_have_front_matter(ending: str) -> bool:
    return _READERS.get(ending) is _markdown
