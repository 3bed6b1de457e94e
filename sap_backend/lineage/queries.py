"""Follows a CSN query down to source columns. SQL text is translated to this shape, so scoping lives here.

The translation adds members that CSN lacks: `with`, `names` (a column list), `using`, `lateral`, `position`
(on a sort key that is a column's number), and `closed` (on an `xpr` that needs no brackets).
"""

from collections import deque
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from functools import partial

from datasphere_api.v1 import graph_pb2 as graph
from datasphere_api.v1.common_pb2 import GAP_REASON_UNKNOWN_FORMAT, GAP_REASON_UNREADABLE_SCRIPT
from datasphere_api.v1.graph_pb2 import ColumnUse, EdgeKind
from sap_backend.lineage.builder import LineageBuilder
from sap_backend.lineage.expressions import Expression, is_query, path_of
from sap_backend.lineage.json_cursor import JsonCursor
from sap_backend.lineage.relations import (
    Projection,
    Relation,
    SourceObject,
    Union,
    any_has,
    column_among,
    equality,
    follow_among,
    renamed,
)
from sap_backend.lineage.shapes import OWN_ROW
from sap_backend.lineage.values import Value, formula, source_column, unresolved

_CLAUSES = {"from", "columns", "excluding", "mixin", "where", "groupBy", "having", "orderBy", "limit"}
_FLAGS = {"distinct", "all", "one", "top"}
_CIRCULAR = unresolved("…", "A column is defined in terms of itself.")

Outputs = Callable[[str], Value]
Refinement = Callable[[str, Value, Outputs], Value]
"""Amends an output, given its name and a way to reach the others, before any of them reads it."""


@dataclass(eq=False)
class Scope:
    """The names that one SELECT can see.

    In `WITH c AS (...) SELECT a.X AS Y FROM T a`, `tables` holds c, `aliases` holds a, and `selected` holds Y.
    """

    outer: "Scope | None" = None
    tables: dict[str, Relation] = field(default_factory=dict)
    """Common table expressions and table variables, which hide objects of the same name."""
    aliases: dict[str, Relation] = field(default_factory=dict)
    sources: list[Relation] = field(default_factory=list)
    mixins: dict[str, JsonCursor] = field(default_factory=dict)
    selected: dict[str, JsonCursor] = field(default_factory=dict)
    outputs: dict[str, Value] = field(default_factory=dict)
    refine: Refinement | None = None
    sees_outputs: bool = False
    """After the select list, a name may be one of its aliases."""

    def add(self, alias: str, relation: Relation) -> None:
        self.aliases.setdefault(alias, relation)
        self.sources.append(relation)

    def outwards(self) -> Iterator["Scope"]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.outer


class Queries:
    """Links the subject to every object that its queries read, and notes their row-level uses.

    `SELECT A FROM T WHERE B > 0` links to T, notes T.B as a filter, and gives a relation whose A comes from T.A.
    """

    def __init__(self, builder: LineageBuilder, reads: EdgeKind.ValueType = graph.EDGE_KIND_SOURCE) -> None:
        self.builder = builder
        self.variables: dict[str, Value] = {}
        self.dimensions: set[str] = set()
        """Association targets that are joined whether or not a column navigates to them."""
        self._reads = reads
        self._navigated: set[tuple[Scope, str]] = set()
        self._pending_joins: deque[tuple[Scope, str]] = deque()

    def relation(
        self, query: JsonCursor, outer: Scope | None = None, refine: Refinement | None = None
    ) -> Relation:
        result = self._query(query, outer, refine)
        # Put off until now because an `on` condition reads outputs, which may themselves navigate.
        while self._pending_joins:
            scope, name = self._pending_joins.popleft()
            self.use(graph.COLUMN_USE_JOIN, scope.mixins[name]["on"], scope)
        return result

    def value(self, expression: JsonCursor, scope: Scope, *, qualify: bool = False) -> Value:
        column, subquery = partial(self._column, scope), partial(self._query, outer=scope)
        return Expression(self.builder, column, subquery, self.variables, qualify).value(expression)

    def use(self, use: ColumnUse.ValueType, expression: JsonCursor, scope: Scope) -> None:
        if expression.present:
            value = self.value(expression, scope, qualify=use == graph.COLUMN_USE_JOIN)
            self.builder.use(use, value, expression)

    def table(self, name: str, cursor: JsonCursor) -> Relation:
        schema, _, entity = name.partition(".")
        if name.upper() in ("DUMMY", "SYS.DUMMY"):
            return Projection(self.builder, [("DUMMY", Value("'X'"))])
        if name.startswith(":"):
            detail = f"The table variable {name} is filled in a way that is not followed."
            self.builder.blind(GAP_REASON_UNREADABLE_SCRIPT, detail, columns_only=True)
            return Relation()
        # An Open SQL schema is called `SPACE#USER`. Neither it nor HANA's own holds modelling objects.
        if entity and ("#" in schema or schema == "SYS"):
            node = self.builder.external(schema, entity)
        else:
            node = self.builder.node(name)
        self.builder.link(node, self._reads, cursor)
        return SourceObject(self.builder, node)

    def link_association(self, association: JsonCursor) -> str:
        target = association["target"]
        is_dimension = target.name in self.dimensions
        kind = graph.EDGE_KIND_DIMENSION if is_dimension else graph.EDGE_KIND_ASSOCIATION
        return self.builder.link_named(target, kind)

    def association_keys(
        self,
        association: JsonCursor,
        own: Callable[[list[str], JsonCursor], Value],
        aliases: Container[str] = (),
    ) -> Value:
        """Link an association, and read both sides of its condition without joining along it."""
        target = self.link_association(association)

        def column(path: list[str], cursor: JsonCursor) -> Value:
            is_own = len(path) == 1 or path[0] in OWN_ROW or path[0] in aliases
            if "on" not in association or not is_own:
                return source_column(target, path[-1]) if target else Value(path[-1])
            return Value(path[0]) if path[-1] in OWN_ROW else own(path, cursor)

        condition = association.first("on", "keys")
        expression = Expression(self.builder, column, partial(self._query, outer=None), {}, qualify=True)
        return expression.value(condition) if condition.present else Value("")

    def _query(self, query: JsonCursor, outer: Scope | None, refine: Refinement | None = None) -> Relation:
        if "with" in query:
            outer = Scope(outer)
            for table in query["with"].entries():
                outer.tables[table["as"].text] = self._query(table, outer)
        if "SELECT" in query:
            result = self._select(query["SELECT"], Scope(outer, refine=refine))
        elif branches := [self._query(branch, outer, refine) for branch in query["SET"]["args"].entries()]:
            result = self._set(query["SET"], branches)
            self._order_and_limit(query["SET"], Scope(outer, sources=[result]), result)
        else:
            query.damaged()
            return Relation()
        names = [name.text for name in query["names"].entries()]
        return renamed(self.builder, result, names) if names else result

    def _set(self, operation: JsonCursor, branches: list[Relation]) -> Relation:
        name = operation["op"].text.upper() or "UNION"
        subtracts = name in ("EXCEPT", "MINUS")
        if name != "UNION" or not operation["all"].value:
            for at, branch in enumerate(branches):
                use = graph.COLUMN_USE_FILTER if subtracts and at else graph.COLUMN_USE_GROUP
                self._compare_rows(use, "EXCEPT" if subtracts else name, branch, operation)
        return branches[0] if subtracts else Union(self.builder, branches)

    def _compare_rows(
        self, use: ColumnUse.ValueType, keyword: str, rows: Relation, cursor: JsonCursor
    ) -> None:
        """Whole rows are compared, so every column decides which are kept, selected later or not."""
        unknown = [("", unresolved("*", f"The columns that {keyword} compares are not known."))]
        for _, value in rows.listing() or unknown:
            self.builder.spend(1 + len(value.origins))
            self.builder.use(use, formula(f"{keyword} {value.text}", [value]), cursor)

    def _order_and_limit(self, query: JsonCursor, scope: Scope, rows: Relation) -> None:
        for key in query["orderBy"].entries():
            if "position" in key and type(position := key["position"].value) is int:
                listed = (rows.listing() or [])[position - 1 : position]
                value = listed[0][1] if listed else unresolved("…", "A sort key's column is not known.")
            else:
                value = self.value(key, scope)
            value = formula(f"ORDER BY {value.text}", [value])
            # Order decides which rows are kept only when some are cut off.
            if "limit" in query or "top" in query:
                self.builder.use(graph.COLUMN_USE_FILTER, value, key)
            else:
                self.builder.mention(value, key)
        for _, bound in query["limit"].members() if isinstance(query["limit"].value, dict) else ():
            if isinstance(bound.value, dict):
                value = self.value(bound, scope)
                self.builder.use(graph.COLUMN_USE_FILTER, formula(f"LIMIT {value.text}", [value]), bound)

    def _select(self, select: JsonCursor, scope: Scope) -> Relation:
        for clause, _ in select.members():
            if clause not in _CLAUSES and clause not in _FLAGS and not clause.startswith(("@", "$", "_")):
                self.builder.blind(GAP_REASON_UNKNOWN_FORMAT, f"The query has an unknown clause, {clause}.")
        conditions: list[JsonCursor] = []
        self._from(select["from"], scope, conditions)
        scope.mixins = dict(select["mixin"].members())
        for name, mixin in scope.mixins.items():
            if self.link_association(mixin) and mixin["target"].name in self.dimensions:
                self._navigate(scope, name)
        result = self._select_list(select, scope)
        for condition in conditions:
            self.use(graph.COLUMN_USE_JOIN, condition, scope)
        self.use(graph.COLUMN_USE_FILTER, select["where"], scope)
        scope.sees_outputs = True
        for key in select["groupBy"].entries():
            self.use(graph.COLUMN_USE_GROUP, key, scope)
        self.use(graph.COLUMN_USE_FILTER, select["having"], scope)
        if select["distinct"].value:
            self._compare_rows(graph.COLUMN_USE_GROUP, "DISTINCT", result, select["distinct"])
        self._order_and_limit(select, scope, result)
        aliases = scope.aliases.keys() - scope.mixins
        for mixin in scope.mixins.values():
            keys = self.association_keys(mixin, partial(self._column, scope), aliases)
            self.builder.mention(keys, mixin["on"])
        return result

    def _select_list(self, select: JsonCursor, scope: Scope) -> Projection:
        result = Projection(self.builder)
        result.excluded = {name.text for name in select["excluding"].entries()}
        columns = select["columns"].entries() if "columns" in select else [select.translated("*")]
        paths = [path_of(column) for column in columns]
        names = [
            column["as"].text if "as" in column else "".join(path[-1:])
            for column, path in zip(columns, paths, strict=True)
        ]
        scope.selected = dict(zip(reversed(names), reversed(columns), strict=True))
        for name, path, column in zip(names, paths, columns, strict=True):
            if column.value == "*" or path == ["*"]:
                for source in scope.sources:
                    result.add_star(source, column)
            elif path[-1:] == ["*"]:
                result.add_star(self._reach(scope, path[:-1], column) or self._nowhere(path), column)
            elif len(path) == 1 and path[0] in scope.mixins:
                result.associations[name] = partial(self._navigate, scope, path[0])
            else:
                is_first = scope.selected[name] is column
                value = self._output(scope, name) if is_first else self.value(column, scope).at(column)
                result.add(name, value)
                self.builder.mention(value, column)
        return result

    def _nowhere(self, path: list[str]) -> Relation:
        detail = f"The source of {'.'.join(path)} is not known."
        self.builder.blind(GAP_REASON_UNKNOWN_FORMAT, detail, columns_only=True)
        return Relation()

    def _from(self, source: JsonCursor, scope: Scope, conditions: list[JsonCursor]) -> None:
        if is_query(source):
            scope.add(source["as"].text, self._query(source, scope if "lateral" in source else scope.outer))
        elif "func" in source:
            # A built-in table function such as SERIES_GENERATE_DATE: its columns come from its arguments.
            scope.add(source["as"].text, Generated(self.value(source, scope)))
        elif "args" in source:
            start = last = len(scope.sources)
            for side in source["args"].entries():
                last = len(scope.sources)
                self._from(side, scope, conditions)
            conditions.append(source["on"])
            if "using" in source:
                self._join_using(source["using"], scope.sources[start:last], scope.sources[last:])
        else:
            self._from_name(source, scope)

    def _from_name(self, source: JsonCursor, scope: Scope) -> None:
        steps = source["ref"].entries()
        name = steps[0].required_name() if steps else ""
        if not name:
            source.damaged()
            scope.add("", Relation())
            return
        hidden = next((outer.tables[name] for outer in scope.outwards() if name in outer.tables), None)
        relation = hidden or self.table(name, steps[0].unwrapped("id"))
        if "args" in steps[0]:
            for _, argument in steps[0]["args"].members():
                self.use(graph.COLUMN_USE_FILTER, argument, scope)
        for step in steps[1:]:
            name = step.name
            relation = relation.follow(name, step) or self._unfollowed(name)
        scope.add(source["as"].text or name, relation)
        if "as" not in source:
            # CDS calls `A.B.C` by its last segment, and Datasphere by its whole name.
            scope.aliases.setdefault(name.rpartition(".")[2], relation)

    def _unfollowed(self, association: str) -> Relation:
        self.builder.blind(GAP_REASON_UNKNOWN_FORMAT, f"The target of {association} in FROM is not known.")
        return Relation()

    def _join_using(self, using: JsonCursor, left: list[Relation], right: list[Relation]) -> None:
        self.builder.spend(len(left) + len(right))
        for name in using.entries():
            sides = (column_among(self.builder, side, name.text) for side in (left, right))
            self.builder.use(graph.COLUMN_USE_JOIN, equality(*sides), using)

    def _output(self, scope: Scope, name: str) -> Value:
        if name not in scope.outputs:
            column = scope.selected.get(name)
            if column is None:
                return column_among(self.builder, scope.sources, name)
            scope.outputs[name] = _CIRCULAR
            value = self.value(column, scope).at(column)
            if scope.refine:
                value = scope.refine(name, value, partial(self._output, scope))
            scope.outputs[name] = value
        return scope.outputs[name]

    def _navigate(self, scope: Scope, name: str) -> Relation:
        if (scope, name) not in self._navigated:
            self._navigated.add((scope, name))
            self._pending_joins.append((scope, name))
        target = scope.mixins[name]["target"].name
        return SourceObject(self.builder, self.builder.node(target)) if target else Relation()

    def _column(self, scope: Scope, path: list[str], cursor: JsonCursor) -> Value:
        if path[0] in OWN_ROW and len(path) == 2:
            return self._output(scope, path[1])
        if len(path) == 1:
            return self._unqualified(scope, path[0])
        if relation := self._reach(scope, path[:-1], cursor):
            return relation.column(path[-1])
        text = ".".join(path)
        return unresolved(text, f"The path {text} goes through an association whose target is not known.")

    def _unqualified(self, scope: Scope, name: str) -> Value:
        output = scope.outputs.get(name) if scope.sees_outputs else None
        if output:
            reads_namesake = any(column == name for _, column in output.origins)
            self.builder.spend(len(output.origins))
            if not reads_namesake and not any_has(self.builder, scope.sources, name):
                return output
        visible = [outer.sources for outer in scope.outwards() if outer.sources]
        # A script may leave out a variable's colon, but a column of that name comes first.
        if name in self.variables and not any(any_has(self.builder, found, name) for found in visible):
            return self.variables[name]
        # As in SQL, the innermost source wins unless it is known to lack the column.
        for sources in visible[:-1]:
            if any_has(self.builder, sources, name) is not False:
                return column_among(self.builder, sources, name)
        return column_among(self.builder, visible[-1] if visible else [], name)

    def _reach(self, scope: Scope, path: list[str], cursor: JsonCursor) -> Relation | None:
        first, *rest = path[1:] if path[0] in OWN_ROW and len(path) > 1 else path
        relation: Relation | None
        for outer in scope.outwards():
            if first in outer.aliases:
                relation = outer.aliases[first]
                break
            if first in outer.mixins:
                relation = self._navigate(outer, first)
                break
        else:
            relation = follow_among(self.builder, scope.sources, first, cursor)
        for association in rest:
            relation = relation and relation.follow(association, cursor)
        return relation


class Generated(Relation):
    """The rows of a built-in table function."""

    def __init__(self, call: Value) -> None:
        self._call = call

    def column(self, name: str) -> Value:
        return formula(f"{self._call.text}.{name}", [self._call])
