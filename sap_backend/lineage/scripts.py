"""Follows SQL and SQLScript text. Where columns cannot be followed, the objects that it reads still are."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

from datasphere_api.v1.common_pb2 import GAP_REASON_UNREADABLE_SCRIPT
from sap_backend.lineage.hana import VARIABLE, UnreadableSqlError, after_brackets, tokenize, word
from sap_backend.lineage.json_cursor import JsonCursor
from sap_backend.lineage.queries import Queries, Scope
from sap_backend.lineage.relations import Relation, renamed
from sap_backend.lineage.scanning import is_dynamic, link_named_objects, names_all_it_reads
from sap_backend.lineage.translation import Csn, Translation
from sap_backend.lineage.values import Value, unresolved

_STEPS_PER_CHARACTER = 3
_QUOTED_NAME = re.compile(r'"([^"]+)"')
_ASSIGNMENTS = ("=", ":=", "DEFAULT")


@dataclass(frozen=True, slots=True)
class _Step:
    """One statement of a straight-line script."""

    csn: Csn
    table: str = ""
    scalars: tuple[str, ...] = ()
    """With neither a table variable nor scalar ones, the statement gives the result."""


def follow_sql(queries: Queries, text: JsonCursor) -> Relation:
    return _follow(queries, text, is_script=False)


def follow_script(queries: Queries, text: JsonCursor) -> Relation:
    return _follow(queries, text, is_script=True)


def follow_expression(queries: Queries, text: JsonCursor, scope: Scope, *, qualify: bool = False) -> Value:
    """A formula or condition that a flow keeps as SQL text."""
    csn: Csn
    if name := _QUOTED_NAME.fullmatch(text.text):
        csn = {"ref": [name[1]]}
    else:
        queries.builder.spend(_STEPS_PER_CHARACTER * len(text.text))
        try:
            translation = Translation(tokenize(text.text), text.text)
            csn = translation.expression(translation.tree)
        except UnreadableSqlError as error:
            return unresolved(text.text, f"An expression {error}.")
    return queries.value(text.translated(csn), scope, qualify=qualify).at(text)


def _follow(queries: Queries, text: JsonCursor, *, is_script: bool) -> Relation:
    kind = "SQLScript" if is_script else "SQL"
    statements: list[list[Token]] = []
    try:
        tokens = tokenize(text.text)
        queries.builder.spend(_STEPS_PER_CHARACTER * len(text.text))
        groups = groupby(tokens, lambda token: token.token_type == TokenType.SEMICOLON)
        statements = [list(group) for is_separator, group in groups if not is_separator]
        steps = list(_steps(statements, text.text, is_script))
        if [not (step.table or step.scalars) for step in steps] != [False] * (len(steps) - 1) + [True]:
            raise UnreadableSqlError("does not end in its one result")
        return _run(queries, steps, text)
    except (UnreadableSqlError, RecursionError) as error:
        reason = str(error) if isinstance(error, UnreadableSqlError) else "is nested too deeply"
    for statement in statements:
        link_named_objects(queries, statement, text, is_script)
    if any(map(is_dynamic, statements)):
        detail = f"The {kind} runs dynamic SQL or calls a procedure, so it may read more objects."
        queries.builder.blind(GAP_REASON_UNREADABLE_SCRIPT, detail)
    else:
        all_named = bool(statements) and all(map(names_all_it_reads, statements))
        queries.builder.blind(GAP_REASON_UNREADABLE_SCRIPT, f"The {kind} {reason}.", columns_only=all_named)
    return Relation()


def _run(queries: Queries, steps: list[_Step], text: JsonCursor) -> Relation:
    scope = Scope()
    rows = Relation()
    for step in steps:
        rows = queries.relation(text.translated(step.csn), scope)
        if step.table:
            scope.tables[VARIABLE + step.table] = rows
        for name, value in renamed(queries.builder, rows, step.scalars).stated.items():
            # A constant is better shown by its name.
            queries.variables[name] = value if value.origins or value.doubts else Value(VARIABLE + name)
    return rows


def _steps(statements: list[list[Token]], sql: str, is_script: bool) -> Iterator[_Step]:
    tables: set[str] = set()
    for tokens in statements:
        if is_script:
            for step in _script_step(tokens, sql, tables):
                tables.add(step.table)
                yield step
        else:
            translation = Translation(tokens, sql)
            yield _Step(translation.query(translation.tree))


def _script_step(tokens: list[Token], sql: str, tables: set[str]) -> Iterator[_Step]:
    """The statement's step, if it has an effect. `tables` are the table variables filled so far."""
    words = [word(token) for token in tokens]
    start = next((at for at, current in enumerate(words) if current != "BEGIN"), len(words))
    tokens, words = tokens[start:], words[start:]
    if words in ([], ["END"]):
        return
    if words[0] == "RETURN":
        yield _assignment("", tokens[1:], sql, tables)
    elif words[0] == "DECLARE" and len(words) > 2 and not {"CURSOR", "HANDLER"} & set(words):
        after_type = after_brackets(words, 3) if words[2:4] == ["TABLE", "("] else 2
        if at := next((at for at in range(after_type, len(words)) if words[at] in _ASSIGNMENTS), None):
            yield _assignment(tokens[1].text.upper(), tokens[at + 1 :], sql, tables)
        elif words[2] != "TABLE":
            unset = {"SELECT": {"from": {"ref": ["DUMMY"]}, "columns": [{"val": None}]}}
            yield _Step(unset, scalars=(tokens[1].text.upper(),))
    elif len(words) > 2 and words[1] in _ASSIGNMENTS:
        yield _assignment(tokens[0].text.upper(), tokens[2:], sql, tables)
    elif words[0] == "SELECT" and "INTO" in words and "FROM" in words[words.index("INTO") :]:
        into = words.index("INTO")
        end = words.index("FROM", into)
        translation = Translation(tokens[:into] + tokens[end:], sql, fold_case=True)
        names = tuple(token.text.upper() for token in tokens[into + 1 : end : 2])
        yield _Step(translation.query(translation.tree), scalars=names)
    elif words[0] in ("SELECT", "WITH"):
        yield _assignment("", tokens, sql, tables)
    else:
        raise UnreadableSqlError("has branches, loops or statements that are not followed")


def _assignment(name: str, tokens: list[Token], sql: str, tables: set[str]) -> _Step:
    translation = Translation(tokens, sql, fold_case=True)
    tree = translation.tree
    if isinstance(tree, exp.Query):
        # `x = (SELECT ...)` can fill a table or a scalar; the way it is read later tells which.
        scalars = (name,) if name and isinstance(tree, exp.Subquery) else ()
        return _Step(translation.query(tree), name, scalars)
    expression = translation.expression(tree)
    if expression.get("param") and (not name or expression["ref"][0] in tables):
        return _Step({"SELECT": {"from": {"ref": [VARIABLE + expression["ref"][0]]}}}, name)
    if not name:
        raise UnreadableSqlError("returns something other than a query")
    return _Step({"SELECT": {"from": {"ref": ["DUMMY"]}, "columns": [expression]}}, scalars=(name,))
