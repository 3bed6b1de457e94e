"""Queries, built as CSN and as SQL text at once, with the types of their columns worked out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from sap_backend.sandbox.builders.columns import string
from sap_backend.sandbox.builders.expressions import expression, paths_in, quoted, tokens
from sap_backend.sandbox.documents import Document, Json, columns_of, identify

_FACETS = ("type", "length", "precision", "scale")


@dataclass(frozen=True)
class Relation:
    """What can stand in a FROM clause."""

    clause: Json
    sql: str
    columns: dict[str, dict[str, Json]]
    """By alias, then by name."""
    spaces: frozenset[str] = frozenset()
    """The other spaces that it reads from."""
    name: str = ""
    """Set if it is a single object."""

    @property
    def elements(self) -> dict[str, Json]:
        return {name: element for table in self.columns.values() for name, element in table.items()}


@dataclass(frozen=True)
class Query:
    csn: Json
    sql: str
    elements: dict[str, Json]
    spaces: frozenset[str] = field(default_factory=frozenset)


Source = Relation | Query | Document | str
"""A bare name stands for an object that need not exist, whose columns are taken to be text."""


def source(origin: Source, alias: str = "", *, arguments: Mapping[str, str] | None = None) -> Relation:
    """An object or subquery under an alias. `arguments` are expressions for its input parameters."""
    if isinstance(origin, Query):
        alias = alias or "Projection 1"
        clause = origin.csn | {"as": alias}
        return Relation(clause, f'({origin.sql}) AS "{alias}"', {alias: origin.elements}, origin.spaces)
    if isinstance(origin, Relation):
        if not (alias or arguments):
            return origin
        return replace(_named(origin.name, origin.elements, alias, arguments), spaces=origin.spaces)
    if isinstance(origin, str):
        return _named(origin, {}, alias, arguments)
    _, name, definition = identify(origin)
    return _named(name, columns_of(definition), alias, arguments)


def shared(space: str, origin: Document | str, alias: str = "") -> Relation:
    """An object of another space."""
    local = source(origin)
    return replace(_named(f"{space}.{local.name}", local.elements, alias, None), spaces=frozenset({space}))


def join(left: Source, right: Source, on: str, kind: str = "inner") -> Relation:
    first, second = source(left), source(right)
    return Relation(
        {"join": kind, "args": [first.clause, second.clause], "on": tokens(on)},
        f"{first.sql}\n{kind.upper()} JOIN {second.sql} ON {quoted(on)}",
        first.columns | second.columns,
        first.spaces | second.spaces,
    )


def union(*branches: Query) -> Query:
    """UNION ALL. Select from it for the editor's shape, in which a union sits inside FROM."""
    return Query(
        {"SET": {"op": "union", "all": True, "args": [branch.csn for branch in branches]}},
        "\nUNION ALL\n".join(branch.sql for branch in branches),
        branches[0].elements,
        frozenset().union(*(branch.spaces for branch in branches)),
    )


def select(origin: Source, *columns: str | Json, where: str = "", group_by: Sequence[str] = ()) -> Query:
    """Columns are SQL, such as `o.ID` or `SUM(AMOUNT) as TOTAL`, or CSN. With none, all are taken.

    A column passed through keeps its element. A computed one has the type of the last column that it reads.
    """
    relation = source(origin)
    known = relation.elements
    outputs, texts, elements = [], [], {}
    for column in columns or [f'"{name}"' for name in known]:
        if isinstance(column, str):
            text, _, alias = column.partition(" as ")
            alias = alias.strip('"')
            output = expression(text) | ({"as": alias} if alias else {})
            texts.append(quoted(text) + (f' AS "{alias}"' if alias else ""))
        else:
            output = dict(column)
        element = string()
        for *qualifier, name in paths_in(output):
            element = (relation.columns.get(qualifier[0], {}) if qualifier else known).get(name, element)
        if "ref" not in output:
            element = {facet: element[facet] for facet in _FACETS if facet in element}
        elif element.get("key"):
            output["key"] = True
        # An annotation that names an association would dangle in the new object.
        element = {k: v for k, v in element.items() if k != "@ObjectModel.foreignKey.association"}
        elements[output.get("as") or output["ref"][-1]] = element
        outputs.append(output)
    body: Json = {"from": relation.clause, "columns": outputs}
    sql = "SELECT " + ",\n\t".join(texts) + f"\nFROM {relation.sql}"
    if where:
        body["where"] = tokens(where)
        sql += f"\nWHERE {quoted(where)}"
    if group_by:
        body["groupBy"] = [expression(item) for item in group_by]
        sql += f"\nGROUP BY {quoted(', '.join(group_by))}"
    return Query({"SELECT": body}, sql, elements, relation.spaces)


def convert_currency(name: str, *, amount: str, currency: str, to: str, on_date: str, space: str) -> Json:
    """A column for `select` in a graphical view. It uses the `SAP.CURRENCY.VIEW.*` objects of `space`."""
    tables = {"PRECISIONS": "X", "CONFIGURATION": "V", "PREFACTORS": "F", "RATES": "R", "NOTATIONS": "N"}
    arguments = {
        "SOURCE_UNIT": expression(currency),
        "TARGET_UNIT": expression(to),
        "REFERENCE_DATE": expression(on_date),
        "AMOUNT": expression(amount),
        "CLIENT": {"val": "100"},
        "CONVERSION_TYPE": {"val": "M"},
        **{f"{role}_TABLE": {"val": f"SAP.CURRENCY.VIEW.TCUR{letter}"} for role, letter in tables.items()},
        "SCHEMA": {"val": space},
    }
    return {"as": name, "func": "CONVERT_CURRENCY", "args": arguments}


def _named(name: str, elements: dict[str, Json], alias: str, arguments: Mapping[str, str] | None) -> Relation:
    step: Json | str = name
    sql = f'"{name}"'
    if arguments:
        step = {"id": name, "args": {parameter: expression(text) for parameter, text in arguments.items()}}
        sql += f"({', '.join(f'{parameter}: {quoted(text)}' for parameter, text in arguments.items())})"
    if alias:
        return Relation({"ref": [step], "as": alias}, f'{sql} AS "{alias}"', {alias: elements}, name=name)
    return Relation({"ref": [step]}, sql, {name: elements}, name=name)
