"""Finds the objects that SQL reads from its tokens alone, for statements that cannot be parsed."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from sqlglot.tokenizer_core import Token, TokenType

from datasphere_api.v1.graph_pb2 import EDGE_KIND_LOOKUP
from sap_backend.lineage.hana import VARIABLE, generates_rows, is_name, reads_tables, word
from sap_backend.lineage.json_cursor import JsonCursor
from sap_backend.lineage.queries import Queries

_CLAUSES_AFTER_FROM = {"WHERE", "GROUP BY", "HAVING", "ORDER BY", "LIMIT", "UNION", "EXCEPT", "MINUS"}
_FROM_ENDS = {*_CLAUSES_AFTER_FROM, "INTERSECT", "INTO", "DO", "THEN"}
_NOT_TABLES = {"SELECT", "WITH", "LATERAL", "TABLE"}
# These can read objects that the text does not name after FROM.
_DYNAMIC = {"EXEC", "EXECUTE", "CALL", "APPLY_FILTER", "MAP_MERGE", "MAP_REDUCE"}
_PLAIN_STARTS = {
    *("SELECT", "WITH", "(", "RETURN", "DECLARE", "BEGIN", "END", "IF", "ELSE", "ELSEIF", "FOR", "WHILE"),
    *("LOOP", "BREAK", "CONTINUE", "INSERT", "UPDATE", "DELETE", "OPEN", "FETCH", "CLOSE", "SIGNAL"),
}
_IS_DISTINCT = (["IS", "DISTINCT"], ["NOT", "DISTINCT"])


def is_dynamic(statement: list[Token]) -> bool:
    return any(word(token) in _DYNAMIC for token in statement)


def names_all_it_reads(statement: list[Token]) -> bool:
    words = [word(token) for token in statement]
    is_known = words[0] in _PLAIN_STARTS or words[1:2] in (["="], [":="])
    is_balanced = words.count("(") == words.count(")")
    has_hidden_source = any(reads_tables(name) and after == "(" for name, after in pairwise(words))
    return (is_known or statement[0].text.startswith(VARIABLE)) and is_balanced and not has_hidden_source


def link_named_objects(queries: Queries, statement: list[Token], text: JsonCursor, fold_case: bool) -> None:
    """Link what follows FROM or JOIN, and the tables that a conversion names."""
    words = [*map(word, statement), ""]
    names = [token.text.upper() if fold_case and word(token) else token.text for token in statement]
    common_tables = set(_common_table_uses(words, names))
    # For each open bracket: "" outside a query, where FROM belongs to EXTRACT or TRIM, else the clause.
    clauses = [""]
    expects_table = False
    for at, token in enumerate(statement):
        current = words[at]
        if expects_table and is_name(token) and current not in _NOT_TABLES:
            end = at + 1
            while words[end] == "." and end + 1 < len(names):
                end += 2
            name = ".".join(names[at:end:2])
            is_function = words[end] == "(" and (generates_rows(name) or reads_tables(name))
            is_common = at in common_tables and end == at + 1
            if not (is_function or is_common or name.startswith(VARIABLE)):
                queries.table(name, text)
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
        elif current == "=>" and _names_lookup_table(statement, at):
            queries.builder.link(queries.builder.node(statement[at + 1].text), EDGE_KIND_LOOKUP, text)
        expects_table = clauses[-1] == "FROM" and current in ("FROM", "JOIN", ",")


def _names_lookup_table(statement: list[Token], arrow: int) -> bool:
    if not 0 < arrow < len(statement) - 1:
        return False
    name, value = statement[arrow - 1], statement[arrow + 1]
    return name.text.upper().endswith("_TABLE") and value.token_type == TokenType.STRING and bool(value.text)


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
