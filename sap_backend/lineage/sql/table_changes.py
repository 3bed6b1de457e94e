"""Parses the statements that change a table variable."""

from sap_backend.lineage.sql.expression_parser import literal, select, table_named
from sap_backend.lineage.sql.query_parser import QueryParser
from sap_backend.lineage.sql.steps import ChangeTable, Step
from sap_backend.lineage.sql.tokens import VARIABLE, Csn, Kind, UnreadableSqlError

DML_WORDS = ("INSERT", "UPSERT", "REPLACE", "UPDATE", "DELETE", "MERGE")


def row_of(values: list[Csn], *conditions: Csn) -> Csn:
    """A query that gives one row."""
    return select("DUMMY", *values, **_where(*conditions))


def _where(*conditions: Csn) -> Csn:
    return {"where": [{"list": list(conditions)} if conditions[1:] else conditions[0]]} if conditions else {}


def _values_in(row: Csn) -> list[Csn]:
    values: list[Csn] = row["args"] if row.get("func", "").upper() == "ROW" else row.get("list", [row])
    return values


class TableChangeParser(QueryParser):
    def dml(self) -> list[Step]:
        verb = self.advance().word
        self.take_any(("INTO", "FROM"))
        if self.peek().kind is not Kind.VARIABLE:
            raise UnreadableSqlError("writes to a table, which a view cannot")
        table = self.table_name()
        if verb in ("INSERT", "UPSERT", "REPLACE"):
            return [self._insert(table)]
        target = table_named(table) | self.alias()
        if verb == "MERGE":
            return self._merge(table, target)
        if verb == "DELETE":
            return [ChangeTable(table, [], select(target, literal("1"), **_where(*self._condition())), True)]
        return [self._update(table, target)]

    def _condition(self, keyword: str = "WHERE") -> list[Csn]:
        return [self.expression()] if self.take(keyword) else []

    def _column_list(self) -> list[str] | None:
        return self.bracketed(self._column) if self.word() == "(" and not self.sees_query() else None

    def _column(self) -> str:
        return self.dotted_name()[-1]

    def _insert(self, table: str) -> Step:
        columns = self._column_list()
        if not self.take("VALUES"):
            return ChangeTable(table, columns, self.query(), True)
        values = self.bracketed(self.expression)
        self.take("WITH", "PRIMARY", "KEY")
        for condition in self._condition():
            return ChangeTable(table, columns, select(table, *values, where=[condition]), True)
        return ChangeTable(table, columns, row_of(values), True)

    def _update(self, table: str, target: Csn) -> Step:
        others = self.sources() if self.take("FROM") else None
        columns, values = self._assignments()
        others = self.sources() if self.take("FROM") else others
        if others and not _has_alias(others, target["as"]):
            others = {"join": "cross", "args": [target, others]}
        return ChangeTable(
            table, columns, select(others or target, *values, **_where(*self._condition())), False
        )

    def _assignments(self) -> tuple[list[str], list[Csn]]:
        def assignment() -> list[tuple[str, Csn]]:
            columns = self._column_list() or [self._column()]
            self.expect("=")
            value = self.expression()
            values = value.get("list", [])
            if len(values) != len(columns):
                values = [value] * len(columns)
            return list(zip(columns, values, strict=True))

        self.expect("SET")
        pairs = [pair for pairs in self.separated(assignment) for pair in pairs]
        return [column for column, _ in pairs], [value for _, value in pairs]

    def _merge(self, table: str, target: Csn) -> list[Step]:
        self.expect("USING")
        other = self.source()
        self.expect("ON")
        source = {"join": "inner", "args": [target, other], "on": [self.expression()]}
        steps: list[Step] = []
        while self.take_phrase(("WHEN MATCHED", "WHEN NOT MATCHED")):
            where = _where(*self._condition("AND"))
            self.expect("THEN")
            columns: list[str] | None = []
            values = [literal("1")]
            verb = self.take_any(("UPDATE", "INSERT", "DELETE"))
            if verb == "UPDATE":
                columns, values = self._assignments()
            elif verb == "INSERT":
                columns = self._column_list()
                self.expect("VALUES")
                values = self.bracketed(self.expression)
            steps.append(ChangeTable(table, columns, select(source, *values, **where), verb != "UPDATE"))
        return steps

    def table_operator(self) -> Step:
        """`:t.INSERT((1, 2), 3)`, `:t.(A, B).UPDATE((1, 2), 3)` or `:t.DELETE(1 .. 3)`."""
        table = VARIABLE + self.name()
        self.expect(".")
        columns = self._column_list()
        self.take(".")
        verb = self.take_any(("INSERT", "UPDATE", "DELETE"))
        if not verb:
            raise self.error()
        takes_table = self.peek(1).kind is Kind.VARIABLE and self.word(2) in (",", ")")
        arguments = self.bracketed(self._range)
        if verb == "DELETE" or not arguments:
            return ChangeTable(table, [], row_of([literal("1")], *arguments), True)
        row, *position = arguments
        if takes_table:
            return ChangeTable(
                table, columns, select(VARIABLE + row["ref"][0], "*", **_where(*position)), True
            )
        return ChangeTable(table, columns, row_of(_values_in(row), *position), True)

    def _range(self) -> Csn:
        first = self.expression()
        return {"xpr": [first, "..", self.expression()]} if self.take("..") else first

    def cell_assignment(self, table: str, columns: list[str] | None) -> Step:
        """What follows `t` in `t[1] = (1, 2)`, or `t.A` in `t.A[1] = 1`. A position past the end adds rows."""
        position = self.position()
        self.expect_assignment()
        value = self.expression()
        return ChangeTable(table, columns, row_of([value] if columns else _values_in(value), *position), True)

    def position(self) -> list[Csn]:
        if not self.take("["):
            return []
        position = self.expression()
        self.expect("]")
        return [position]

    def expect_assignment(self) -> None:
        if not self.take_any(("=", ":=")):
            raise self.error()


def _has_alias(source: Csn, alias: str) -> bool:
    if "join" in source:
        return any(_has_alias(side, alias) for side in source["args"])
    return source.get("as") == alias
