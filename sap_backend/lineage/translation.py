"""Translates sqlglot's tree to the CSN query shape, keeping each formula as its author wrote it."""

import re
from bisect import bisect_left
from typing import Any

from sqlglot import exp
from sqlglot.tokenizer_core import Token

from sap_backend.lineage.expressions import CONVERSIONS
from sap_backend.lineage.hana import (
    VARIABLE,
    UnreadableSqlError,
    generates_rows,
    parse,
    reads_tables,
    span_of,
)

Csn = dict[str, Any]

_POSITION = re.compile("[1-9][0-9]{0,5}")
_KNOWN_CLAUSES = {
    *("with_", "expressions", "distinct", "from_", "joins", "where"),
    *("group", "having", "order", "limit", "offset", "locks"),
}
# Expressions that need no brackets inside another.
_CLOSED = (exp.Anonymous, exp.Cast, exp.Paren, exp.Trim, exp.Extract, exp.Substring)


class Translation:
    """One statement. Every method raises UnreadableSqlError for what it cannot express.

    `SELECT A FROM T` becomes `{"SELECT": {"from": {"ref": ["T"]}, "columns": [{"ref": ["A"]}]}}`.
    """

    def __init__(self, tokens: list[Token], sql: str, *, fold_case: bool = False) -> None:
        """`fold_case`: HANA reads unquoted names as upper case, but a SQL view's compiler keeps them."""
        self._tokens = tokens
        self._starts = [token.start for token in tokens]
        self._sql = sql
        self._fold_case = fold_case
        self.tree = parse(tokens, sql)

    def query(self, node: exp.Expr) -> Csn:
        if isinstance(node, exp.Subquery):
            query = self.query(node.this)
        elif isinstance(node, exp.SetOperation):
            query = self._set(node)
        elif isinstance(node, exp.Select):
            query = {"SELECT": self._select(node)}
        else:
            raise UnreadableSqlError("is not a query")
        self._order_and_limit(node, query)
        if common_tables := node.args.get("with_"):
            if common_tables.args.get("recursive"):
                raise UnreadableSqlError("is recursive")
            tables = [self.query(table.this) | self._alias(table) for table in common_tables.expressions]
            query["with"] = tables + query.get("with", [])
        return query

    def _set(self, node: exp.SetOperation) -> Csn:
        # sqlglot nests a chain of unions to the left, as deep as it is long.
        branches = [node.expression]
        first = node.this
        keeps_all = not node.args.get("distinct")
        while type(first) is type(node) and not first.args.get("with_"):
            if keeps_all and first.args.get("distinct"):
                break
            branches.append(first.expression)
            first = first.this
        arguments = [self.query(branch) for branch in (first, *branches[::-1])]
        return {"SET": {"op": node.key, "all": keeps_all, "args": arguments}}

    def _order_and_limit(self, node: exp.Expr, query: Csn) -> None:
        """After a bracket these still see the sources inside it, so they join the query's own."""
        body = query.get("SELECT") or query["SET"]
        if order := node.args.get("order"):
            keys = [self._key(key.this, body.get("columns")) for key in order.expressions]
            body["orderBy"] = body.get("orderBy", []) + keys
        for clause in filter(None, (node.args.get("limit"), node.args.get("offset"))):
            bounds = body.setdefault("limit", {})
            for bound in filter(None, map(clause.args.get, ("expression", "count", "offset"))):
                bounds[str(len(bounds))] = self.expression(bound)

    def _select(self, node: exp.Select) -> Csn:
        if any(clause and key not in _KNOWN_CLAUSES for key, clause in node.args.items()):
            raise UnreadableSqlError("has a clause that is not followed")
        source = node.args.get("from_")
        select: Csn = {
            "from": self._joined(self._source(source.this) if source else {"ref": ["DUMMY"]}, node),
            "columns": [self._output(column) for column in node.expressions],
        }
        for clause in ("where", "having"):
            if condition := node.args.get(clause):
                select[clause] = [self.expression(condition.this)]
        if group := node.args.get("group"):
            select["groupBy"] = [self._key(key, select["columns"]) for key in group.iter_expressions()]
        if node.args.get("distinct"):
            select["distinct"] = True
        return select

    def _key(self, key: exp.Expr, columns: list[Any] | None) -> Any:
        """`GROUP BY 2` means the second column."""
        is_position = isinstance(key, exp.Literal) and not key.is_string and _POSITION.fullmatch(key.name)
        if is_position and (columns is None or "*" in columns):
            return {"position": int(key.name), "val": int(key.name)}
        if is_position and columns and int(key.name) <= len(columns):
            return columns[int(key.name) - 1]
        return self.expression(key)

    def _output(self, column: exp.Expr) -> Csn | str:
        if isinstance(column, exp.Star):
            return "*"
        if isinstance(column, exp.Alias):
            return self.expression(column.this) | {"as": self._name(column.args["alias"])}
        return self.expression(column)

    def _joined(self, source: Csn, node: exp.Expr) -> Csn:
        for join in node.args.get("joins") or ():
            if join.method:
                raise UnreadableSqlError("has a join without named columns")
            source = {"join": "inner", "args": [source, self._source(join.this)]}
            if condition := join.args.get("on"):
                source["on"] = [self.expression(condition)]
            if using := join.args.get("using"):
                source["using"] = [self._name(name) for name in using]
        return source

    def _source(self, node: exp.Expr) -> Csn:
        if node.args.get("pivots"):
            raise UnreadableSqlError("has a clause that is not followed")
        if isinstance(node, exp.Lateral):
            source = self._source(node.this) | {"lateral": True}
        elif isinstance(node, exp.Subquery):
            inner = node.this
            is_join = isinstance(inner, exp.Table) or (isinstance(inner, exp.Subquery) and inner.alias)
            source = self._source(inner) if is_join else self.query(node)
        elif isinstance(node, exp.Table):
            source = self._table(node)
        else:
            raise UnreadableSqlError("reads from something that is not followed")
        return self._joined(source | self._alias(node), node)

    def _table(self, table: exp.Table) -> Csn:
        call = table.this
        if not isinstance(call, exp.Anonymous):
            name = ".".join(self._name(part) for part in table.parts)
            return {"ref": [name], "as": name[1:]} if name.startswith(VARIABLE) else {"ref": [name]}
        arguments = self._arguments(call)
        if generates_rows(call.name):
            return {"func": call.name, "args": list(arguments.values())}
        if reads_tables(call.name):
            raise UnreadableSqlError("uses a table function that is not followed")
        name = ".".join(self._name(part) for part in (*table.parts[:-1], call.this))
        return {"ref": [{"id": name, "args": arguments}]}

    def _arguments(self, call: exp.Anonymous) -> Csn:
        return {
            argument.this.name if isinstance(argument, exp.Kwarg) else str(at): self.expression(
                argument.expression if isinstance(argument, exp.Kwarg) else argument
            )
            for at, argument in enumerate(call.expressions)
        }

    def _alias(self, node: exp.Expr) -> Csn:
        alias = node.args.get("alias")
        if not alias or not alias.this:
            return {}
        return {"as": self._name(alias.this), "names": [self._name(name) for name in alias.columns]}

    def _name(self, name: exp.Expr | str) -> str:
        text = name if isinstance(name, str) else name.name
        quoted = isinstance(name, exp.Identifier) and name.quoted and not text.startswith(VARIABLE)
        return text.upper() if self._fold_case and not quoted else text

    def expression(self, node: exp.Expr) -> Csn:
        """The original text, cut around the parts that lineage needs to look into."""
        if isinstance(node, exp.Column):
            path = [self._name(part) for part in node.parts]
            if len(path) == 1 and path[0].startswith(VARIABLE):
                return {"ref": [path[0][1:]], "param": True}
            table = ".".join(path[:-1]).removeprefix(VARIABLE)
            return {"ref": [table, path[-1]] if table else path}
        if isinstance(node, exp.Select | exp.SetOperation | exp.Subquery):
            return self.query(node)
        if isinstance(node, exp.Literal) and node.is_string:
            return {"val": node.name}
        if isinstance(node, exp.Literal):
            return {"xpr": [node.name]}
        if isinstance(node, exp.Anonymous) and reads_tables(node.name):
            raise UnreadableSqlError("uses a table function that is not followed")
        if isinstance(node, exp.Anonymous) and _is_conversion(node):
            return {"func": node.name, "args": self._arguments(node)}
        parts = [part for part in node.walk(prune=_is_part) if _is_part(part)]
        spans = [span_of(part) for part in parts]
        whole = span_of(node)
        if whole is None or not all(spans):
            return {"func": node.key, "args": [self.expression(part) for part in parts]}
        position, end = whole
        terms: list[Any] = []
        for (first, last), at in sorted((span, at) for at, span in enumerate(spans) if span):
            terms += [self._text(position, first), self.expression(parts[at])]
            position = last + 1
        terms.append(self._text(position, end + 1))
        return {"xpr": [term for term in terms if term], "closed": isinstance(node, _CLOSED)}

    def _text(self, start: int, stop: int) -> str:
        pieces: list[str] = []
        previous = start
        for token in self._tokens[bisect_left(self._starts, start) : bisect_left(self._starts, stop)]:
            text = self._sql[token.start : token.end + 1]
            if pieces and token.start > previous + 1 and pieces[-1] != "(" and text != ")":
                pieces.append(" ")
            pieces.append(text)
            previous = token.end
        return "".join(pieces)


def _is_conversion(node: exp.Expr) -> bool:
    return isinstance(node, exp.Anonymous) and node.name.upper() in CONVERSIONS


def _is_part(node: exp.Expr) -> bool:
    return isinstance(node, exp.Column | exp.Select | exp.SetOperation) or _is_conversion(node)
