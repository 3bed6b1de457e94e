"""Finds the objects that SQL reads from its tokens alone, for statements that cannot be parsed."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

from sap_backend.lineage.sql.table_functions import HIDE_THEIR_SOURCES, is_built_in
from sap_backend.lineage.sql.tokens import Kind, Token

_CLAUSES_AFTER_FROM = {"WHERE", "GROUP", "HAVING", "ORDER", "LIMIT", "UNION", "EXCEPT", "MINUS"}
_FROM_ENDS = {*_CLAUSES_AFTER_FROM, "INTERSECT", "INTO", "DO", "THEN"}
# These can read objects that the text does not name after FROM.
_DYNAMIC = {"EXEC", "EXECUTE", "CALL", "APPLY_FILTER", "MAP_MERGE", "MAP_REDUCE"}
_PLAIN_STARTS = {
    *("SELECT", "WITH", "(", "RETURN", "DECLARE", "BEGIN", "END", "IF", "ELSE", "ELSEIF", "FOR", "WHILE"),
    *("LOOP", "BREAK", "CONTINUE", "INSERT", "UPDATE", "DELETE", "OPEN", "FETCH", "CLOSE", "SIGNAL"),
    *("RESIGNAL", "USING", "UPSERT", "REPLACE"),
}
_IS_DISTINCT = (["IS", "DISTINCT"], ["NOT", "DISTINCT"])


def is_dynamic(statement: Sequence[Token]) -> bool:
    return any(token.word in _DYNAMIC for token in statement)


def names_all_it_reads(statement: Sequence[Token]) -> bool:
    words = [token.word for token in statement]
    is_known = words[0] in _PLAIN_STARTS or words[1:2] in (["="], [":="])
    is_balanced = words.count("(") == words.count(")")
    has_hidden_source = any(_hides_sources(name) and after == "(" for name, after in pairwise(words))
    return (is_known or statement[0].kind is Kind.VARIABLE) and is_balanced and not has_hidden_source


def _hides_sources(function: str) -> bool:
    takes_sources = function.startswith("HIERARCHY") or function in ("JSON_TABLE", "XMLTABLE")
    return takes_sources or bool(HIDE_THEIR_SOURCES.fullmatch(function))


def named_tables(statement: Sequence[Token]) -> Iterator[str]:
    """What follows FROM or JOIN."""
    words = [*(token.word for token in statement), ""]
    names = [token.name for token in statement]
    common_tables = set(_common_table_uses(words, names))
    # For each open bracket: "" outside a query, where FROM belongs to EXTRACT or TRIM, else the clause.
    clauses = [""]
    expects_table = False
    for at, token in enumerate(statement):
        current = words[at]
        if expects_table and token.is_name and current != "TABLE":
            end = at + 1
            while words[end] == "." and end + 1 < len(names):
                end += 2
            name = ".".join(names[at:end:2])
            is_function = words[end] == "(" and is_built_in(name)
            is_library = end < len(names) and statement[end].kind is Kind.VARIABLE
            if not (is_function or is_library or (at in common_tables and end == at + 1)):
                yield name
        if current == "(":
            clauses.append("FROM" if expects_table else "")
            continue
        if current == "FROM" and words[at - 2 : at] in _IS_DISTINCT:
            current = ""
        if current == ")" and len(clauses) > 1:
            clauses.pop()
        elif current == "SELECT" or (current in _FROM_ENDS and clauses[-1]):
            clauses[-1] = "SELECT"
        elif current == "FROM" and clauses[-1]:
            clauses[-1] = "FROM"
        expects_table = clauses[-1] == "FROM" and current in ("FROM", "JOIN", ",")


def conversion_tables(statement: Sequence[Token]) -> Iterator[str]:
    """The `T` of each `RATES_TABLE => 'T'`."""
    for name, arrow, value in zip(statement, statement[1:], statement[2:], strict=False):
        is_table = arrow.word == "=>" and name.text.upper().endswith("_TABLE")
        if is_table and value.kind is Kind.STRING and value.text:
            yield value.text


def _common_table_uses(words: list[str], names: list[str]) -> Iterator[int]:
    """Where a name means a `name AS (…)`: after that body, and inside the bracket that holds it."""
    recursive = "RECURSIVE" in words
    in_scope: Counter[str] = Counter()
    # For each open bracket: where it opened, whose body it is, and the names declared inside it.
    brackets: list[tuple[int, list[str], list[str]]] = [(0, [], [])]
    last_opening = 0

    def declare(declared: list[str]) -> None:
        brackets[-1][2].extend(declared)
        in_scope.update(declared)

    for at, name in enumerate(names):
        if words[at] == "(":
            body_of = []
            if at > 1 and words[at - 1] == "AS":
                body_of = [names[last_opening - 1 if words[at - 2] == ")" else at - 2]]
            if recursive:
                declare(body_of)
            brackets.append((at, body_of, []))
        elif words[at] == ")" and len(brackets) > 1:
            last_opening, body_of, declared = brackets.pop()
            in_scope.subtract(declared)
            declare(body_of)
        elif in_scope[name]:
            yield at
