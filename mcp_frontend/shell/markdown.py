"""`--markdown`: a reply for a pull request or a wiki. Text from a tenant stays text: no link, tag or mention."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from mcp_frontend.shell.printing import Row, inert

_PLAIN_WORD = re.compile(r"""[("']?[^\W_]+(?:['_-][^\W_]+)*["')]?|[=+-]|\d[\d.:TZ-]*""")
_WORD_AND_MARK = re.compile(r"(\S+?)([.,:;?]?)(?: +|$)")
_CODE_FIELDS = {"id", "expression", "formula", "condition", "before", "after", "column", "name", "type"}
_SHOWN_APART = {"total", "next_offset", "as_of", "complete", "gaps"}
_NOT_SHOWN = {"evidence"}
_PAGING = {"limit", "offset", "refresh"}
_CAUSES = {
    "column_removed": "uses the removed column",
    "type_changed": "relies on the type of",
    "object_removed": "still uses it",
    "source_missing": "is needed, and does not exist",
    "source_column_missing": "lacks the column",
    "parameter_changed": "no longer fits the parameter",
}


def as_markdown(tool: str, arguments: Mapping[str, Any], reply: Row, verdict: str = "") -> str:
    asked = " ".join(f"{key}={value}" for key, value in arguments.items() if key not in _PAGING)
    blocks = [f"## {_text(_title(tool))}", _code(asked), f"**{verdict}**" if verdict else ""]
    if reply["success"]:
        blocks += _answer(tool, reply["data"])
    else:
        blocks.append(f"**Failed:** {_code(reply['error']['code'])} {_text(reply['error']['message'])}")
    blocks += [f"> Note: {_text(warning)}" for warning in reply["warnings"]]
    return "\n\n".join(filter(None, blocks))


def _answer(tool: str, data: Row) -> Iterator[str]:
    fields = {key: value for key, value in data.items() if key not in _SHOWN_APART}
    if "mermaid" in fields:
        yield _fenced(fields["mermaid"], "mermaid")
    elif tool in ("list_changes", "compare_environments"):
        yield from _changes(data)
    else:
        yield from _fields(fields)
    if data.get("next_offset") is not None:
        yield f"There is more, from {_code('offset=' + str(data['next_offset']))} on."
    if data.get("gaps"):
        yield "### Not seen"
        yield _table(data["gaps"])
    if "as_of" in data:
        yield f"_{'Complete' if data['complete'] else 'Incomplete'}, as of {data['as_of']}._"


def _changes(data: Row) -> Iterator[str]:
    items = data["items"]
    breaking = data.get("breaking", sum(bool(item["breaks"]) for item in items))
    alike = data.get("unchanged") or data.get("same_meaning")
    counts = [
        f"Changes: {data['total']}.",
        f"Breaking: {breaking}.",
        f"Same in meaning: {alike}." * bool(alike),
    ]
    yield " ".join(filter(None, counts))
    for item in items:
        yield f"### {_code(item['id'])} {item['change']}" + (
            ", and breaks something" if item["breaks"] else ""
        )
        facts = {key: item.get(key) for key in ("object_type", "changed_by", "changed_on", "noticed_on")}
        yield " · ".join(f"{_title(key)}: {_text(value)}" for key, value in facts.items() if value)
        yield _table(item["details"])
        yield f"And {item['more_details']} more details." if "more_details" in item else ""
        yield from _listed("Breaks", map(_breakage, item["breaks"]), item.get("more_breaks"))
        yield from _listed(
            "Exposed models", map(_affected, item.get("affects", ())), item.get("more_affects")
        )


def _breakage(breakage: Row) -> str:
    cause = _CAUSES.get(breakage["cause"], _text(breakage["cause"]))
    return f"{_code(breakage['id'])} {cause} {_code(breakage.get('column', ''))}".rstrip()


def _affected(affected: Row) -> str:
    figures = [*map(_code, affected.get("figures", ()))]
    figures += [f"{affected['more_figures']} more"] if "more_figures" in affected else []
    return _code(affected["id"]) + (f": {', '.join(figures)}" if figures else "")


def _listed(title: str, entries: Iterable[str], more: int | None = None) -> Iterator[str]:
    if lines := [*entries, *([f"and {more} more"] if more else [])]:
        yield f"**{title}**"
        yield "\n".join(f"- {line}" for line in lines)


def _fields(data: Row) -> Iterator[str]:
    """Short values as one list, then a section for each table or document."""
    sections: list[str] = []
    bullets = []
    for key, value in data.items():
        if key == "rows":
            sections.append(_table(msgspec.json.decode(value), as_named=True) or "No rows.")
        elif isinstance(value, msgspec.Raw):
            sections.append(_fenced(msgspec.json.format(bytes(value).decode(), indent=2), "json"))
        elif key == "answer":
            sections += [f"> {_text(line)}" for line in value.splitlines() if line.strip()]
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            sections += ["" if key == "items" else f"### {_title(key)}", _table(value)]
        elif key == "items" and not value:
            sections.append("Nothing found.")
        elif _is_set(value):
            bullets.append(f"- **{_title(key)}:** {_cell(key, value)}")
    yield "\n".join(bullets)
    yield from sections


def _table(rows: Sequence[Row], as_named: bool = False) -> str:
    """`as_named` is for rows of data, whose keys are the tenant's."""
    keys = (key for row in rows for key, value in row.items() if as_named or _is_set(value))
    names = [name for name in dict.fromkeys(keys) if as_named or name not in _NOT_SHOWN]
    lines = [list(map(_code if as_named else _title, names)), ["---"] * len(names)]
    lines += [[_cell(name, row.get(name)) for name in names] for row in rows]
    # In a table a bar ends the cell even inside code.
    cells = (" | ".join(cell.replace("|", "\\|") for cell in line) for line in lines)
    return "\n".join(f"| {line} |" for line in cells) if names else ""


def _cell(key: str, value: Any) -> str:
    if isinstance(value, list):
        return ("<br>" if value and isinstance(value[0], dict) else ", ").join(_cell(key, v) for v in value)
    if isinstance(value, dict):
        parts = {name: part for name, part in value.items() if _is_set(part) and name not in _NOT_SHOWN}
        return ", ".join(
            _cell(name, part) if name in ("id", "name") else f"{_text(name)}: {_cell(name, part)}"
            for name, part in parts.items()
        )
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return str(value)
    return (_code if key in _CODE_FIELDS else _text)("" if value is None else str(value))


def _is_set(value: Any) -> bool:
    return value not in (None, "", [], {})


def _title(key: str) -> str:
    return key.replace("_", " ").capitalize()


def _text(text: str) -> str:
    """Every word that is not plainly a word becomes code, which also keeps it from being linked."""
    words = _WORD_AND_MARK.findall(inert(text).replace("\u3000", " "))
    return " ".join((word if _PLAIN_WORD.fullmatch(word) else _code(word)) + mark for word, mark in words)


def _code(text: str) -> str:
    if not (text := inert(text).strip()):
        return ""
    fence = _fence(text, 1)
    return f"{fence} {text} {fence}" if "`" in text or text.endswith("\\") else f"`{text}`"


def _fenced(text: str, language: str) -> str:
    fence = _fence(text, 3)
    return "\n".join([fence + language, *map(inert, text.split("\n")), fence])


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
