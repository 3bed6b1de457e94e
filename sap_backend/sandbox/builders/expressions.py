"""SQL expressions as CSN, whose form of an expression is little more than its list of tokens."""

import re
from collections.abc import Iterator
from typing import Any

from sap_backend.sandbox.documents import Json

_NAME = r'"[^"]+"|[^\W\d]\w*|\$projection'
_TOKEN = re.compile(rf"'[^']*'|\d+(?:\.\d+)?|\w+\(|:\w+|(?:{_NAME})(?:\.(?:{_NAME}))*|<>|[<>!]=|\|\||\S")
_STEP = re.compile(_NAME)
_KEYWORDS = {"and", "or", "not", "in", "is", "null", "like", "between", "case", "when", "then", "else", "end"}


def tokens(text: str) -> list[Any]:
    """A condition such as `o.ID = i.ID and o.YEAR >= :FROM_YEAR`. Odd names go in double quotes."""
    return _until_closed(iter(_TOKEN.findall(text)))[0]


def expression(text: str) -> Json:
    return {"ref": [text]} if text.isidentifier() else _as_one(tokens(text))


def quoted(text: str) -> str:
    """The same SQL with every name in double quotes, as SAP's editor writes it."""

    def quote(match: re.Match[str]) -> str:
        return ".".join(f'"{step}"' for step in _steps(match[0])) if _is_path(match[0]) else match[0]

    return _TOKEN.sub(quote, text)


def paths_in(node: Any) -> Iterator[list[str]]:
    """The path of every column that an expression reads."""
    if isinstance(node, dict) and "ref" in node:
        if not node.get("param"):
            yield node["ref"]
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from paths_in(child)


def _is_path(token: str) -> bool:
    return bool(_STEP.match(token)) and not token.endswith("(") and token.lower() not in _KEYWORDS


def _steps(path: str) -> list[str]:
    return [step.strip('"') for step in _STEP.findall(path)]


def _as_one(parts: list[Any]) -> Json:
    return parts[0] if len(parts) == 1 and isinstance(parts[0], dict) else {"xpr": parts}


def _until_closed(stream: Iterator[str]) -> list[list[Any]]:
    """The comma-separated items up to the closing parenthesis."""
    items: list[list[Any]] = [[]]
    for token in stream:
        if token == ")":
            break
        if token == ",":
            items.append([])
        elif token.endswith("("):
            inner = [_as_one(item) for item in _until_closed(stream) if item]
            if token != "(":
                items[-1].append({"func": token[:-1], "args": inner})
            else:
                items[-1].append({"list": inner} if items[-1][-1:] == ["in"] else inner[0])
        else:
            items[-1].append(_operand(token))
    return items


def _operand(token: str) -> Json | str:
    if token[0] == "'":
        return {"val": token[1:-1]}
    if token[0].isdigit():
        return {"val": float(token) if "." in token else int(token)}
    if token[0] == ":":
        return {"ref": [token[1:]], "param": True}
    return {"ref": _steps(token)} if _is_path(token) else token.lower()
