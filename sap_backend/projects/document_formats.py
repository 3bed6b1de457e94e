"""Knowledge files as lines of text with headings. The converters load only when such a file is met."""

import csv
import io
import re
import time
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import Any

_MAX_UNPACKED_BYTES = 100 * 1024 * 1024
_MAX_PDF_CPU_SECONDS = 120
_MAX_STAMP_WORDS = 20
_FIRST_CSV_ROWS = 20
_NO_TEXT = "It holds no text. A scan needs text recognition first."
_COLOUR_CODE = r"\x1b\[[0-9;]*[mK]"  # As in text that was saved from a terminal.
_LONG_ASCII = re.compile(rb"([\t-\r -~]{12})[\t-\r -~]+([\t-\r -~]{12})")


class UnreadableDocument(Exception):
    """Its text says why, and holds nothing of the content."""

    def __init__(self, cause: str, line: int = 1) -> None:
        super().__init__(cause)
        self.line = line


@dataclass(frozen=True, slots=True)
class DocumentText:
    lines: list[str]
    page_starts: list[int] | None = None
    """None for Markdown. Otherwise the lines are plain, and these begin a page."""
    original: str | None = None
    """What a converted file holds, markup included. Its lines are not those of `lines`."""
    scanned_pages: tuple[int, ...] = ()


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

    # Pages of English would outvote the few Korean terms among them.
    sample = _LONG_ASCII.sub(rb"\1 \2", re.sub(_COLOUR_CODE.encode(), b"", content))
    guess = chardet.detect(
        sample, encoding_era=chardet.EncodingEra.MODERN_WEB, prefer_superset=True, max_bytes=len(sample) + 1
    )
    if not (guess["encoding"] or "").lower().startswith(("utf-16", "utf-32")):
        _refuse_damaged_utf8(content)
    if not guess["encoding"]:
        raise UnreadableDocument("It holds binary data or control characters. Save it as plain UTF-8 text.")
    return re.sub(_COLOUR_CODE, "", content.decode(guess["encoding"]))


def _refuse_damaged_utf8(content: bytes) -> None:
    """One stray byte makes a legacy encoding the best guess, which would garble every other letter."""
    try:
        content.decode()
    except UnicodeDecodeError as error:
        readable = content.decode(errors="ignore")
        stray_bytes = len(content) - len(readable.encode())
        non_ascii_letters = len(readable) - len(readable.encode("ascii", errors="ignore"))
        if non_ascii_letters >= stray_bytes:
            raise UnreadableDocument(
                "It mixes UTF-8 with another encoding. Mend that line, and save it as UTF-8.",
                line=content.count(b"\n", 0, error.start) + 1,
            ) from None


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
    document = _from_markup(mammoth.convert_to_html(io.BytesIO(content), convert_image=lambda _: []).value)
    if not "".join(document.lines).strip():
        raise UnreadableDocument(_NO_TEXT)
    return document


def _pdf(content: bytes) -> DocumentText:
    from pypdf import PdfReader

    lines: list[str] = []
    page_starts, scanned_pages = [], []
    limit = time.thread_time() + _MAX_PDF_CPU_SECONDS
    for number, page in enumerate(PdfReader(io.BytesIO(content)).pages, 1):
        if time.thread_time() > limit:
            raise UnreadableDocument("It takes too long to read. Split it.")
        page_starts.append(len(lines))
        page_text, is_scanned = _pdf_page(page)
        lines += ["", *page_text.splitlines()]
        if is_scanned:
            scanned_pages.append(number)
    if not (text := "\n".join(lines)).strip():
        raise UnreadableDocument(_NO_TEXT)
    return DocumentText(lines, page_starts, text, tuple(scanned_pages))


def _pdf_page(page: Any) -> tuple[str, bool]:
    """Its text, and whether it is mainly a picture. A scan may have a stamp or a page number as text."""
    picture_areas = []

    def measure(operator: bytes, _operands: object, matrix: list[float], _text_matrix: object) -> None:
        if operator in (b"Do", b"INLINE IMAGE"):  # A picture is a unit square, which the matrix stretches.
            picture_areas.append(abs(matrix[0] * matrix[3] - matrix[1] * matrix[2]))

    text = page.extract_text(visitor_operand_before=measure)
    words = re.findall(r"[^\W\d]{1,10}", text)  # Cut short, for scripts without spaces.
    if sum(picture_areas) > page.mediabox.width * page.mediabox.height / 2:
        return text, len(words) <= _MAX_STAMP_WORDS
    return text, bool(picture_areas) and not words


def _csv(content: bytes) -> DocumentText:
    """Each row names its columns, so that any passage can be understood alone."""
    text = re.sub(r"\A\s*(sep=.\s+)?", "", _decoded(content))  # Excel's hint.
    delimiter = max(",;\t|", key=lambda candidate: _table_fit(text, candidate))
    rows = list(_csv_rows(text, delimiter))
    titles = list(takewhile(lambda row: not "".join(row[1:]).strip(), rows))
    lines = [row[0] for row in titles if row]
    header, *rows = rows[len(titles) :] or [[]]
    if not rows:
        lines.append("; ".join(header))
    for row in rows:
        names = [f"{name.strip()}: " if name.strip() else "" for name in header] + [""] * len(row)
        cells = (
            name + " ".join(cell.split()) for name, cell in zip(names, row, strict=False) if cell.strip()
        )
        lines.append("; ".join(cells))
    return DocumentText(lines, [], text)


def _csv_rows(text: str, delimiter: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)


def _table_fit(text: str, delimiter: str) -> tuple[int, int]:
    """How many of the first rows this delimiter cuts into one number of cells, and that number."""
    widths = Counter(len(row) for row in islice(_csv_rows(text, delimiter), _FIRST_CSV_ROWS))
    return max(((rows, width) for width, rows in widths.items() if width > 1), default=(0, 0))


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


def needs_converting(ending: str) -> bool:
    return ending in _READERS and not may_have_front_matter(ending)
