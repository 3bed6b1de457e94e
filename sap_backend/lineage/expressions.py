"""Turns a CSN expression into a Value: the columns it reads, and text that a person can read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from datasphere_api.v1.graph_pb2 import EDGE_KIND_LOOKUP
from sap_backend.lineage.builder import LineageBuilder
from sap_backend.lineage.json_cursor import MAX_NAME_LENGTH, JsonCursor
from sap_backend.lineage.relations import Relation, qualified
from sap_backend.lineage.shapes import type_text
from sap_backend.lineage.values import Value, clip, formula, spaced, unresolved

CONVERSIONS = ("CONVERT_CURRENCY", "CONVERT_UNIT")
"""Functions that name the tables they read in string arguments. The unit form is a guess by analogy."""

# HANA's values that are written like columns.
_SESSION_VALUES = {
    *("CURRENT_DATE", "CURRENT_TIME", "CURRENT_TIMESTAMP", "CURRENT_USER", "CURRENT_SCHEMA"),
    *("CURRENT_UTCDATE", "CURRENT_UTCTIME", "CURRENT_UTCTIMESTAMP", "CURRENT_CONNECTION"),
    *("SESSION_USER", "SYSUUID", "$NOW", "$USER", "$SESSION", "$AT"),
}


def is_query(cursor: JsonCursor) -> bool:
    return "SELECT" in cursor or "SET" in cursor


def path_of(cursor: JsonCursor) -> list[str]:
    """The steps of a reference; none if this is not one."""
    steps = cursor.value.get("ref") if isinstance(cursor.value, dict) else None
    if steps is None:
        return []
    # Plain references are most of every query, so they are read without a cursor for each step.
    if type(steps) is list and all(type(step) is str and len(step) <= MAX_NAME_LENGTH for step in steps):
        return steps
    return [step.name for step in cursor["ref"].entries()]


@dataclass(slots=True)
class Expression:
    builder: LineageBuilder
    column: Callable[[list[str], JsonCursor], Value]
    subquery: Callable[[JsonCursor], Relation]
    variables: Mapping[str, Value]
    qualify: bool

    def value(self, cursor: JsonCursor) -> Value:
        if isinstance(cursor.value, list):
            return self._sequence(cursor)
        if isinstance(cursor.value, str):
            return Value(clip(cursor.value.upper() if cursor.value.isalpha() else cursor.value))
        value = self._term(cursor)
        if "cast" in cursor and (target := type_text(cursor["cast"].value)):
            return self._formula(f"CAST({value.text} AS {target})", [value])
        return value

    def _term(self, cursor: JsonCursor) -> Value:
        if "ref" in cursor:
            return self._reference(cursor)
        if "func" in cursor:
            return self._call(cursor)
        if "xpr" in cursor:
            value = self._sequence(cursor["xpr"])
            return value._replace(compound=False) if cursor["closed"].value else value
        if "list" in cursor:
            return self._list("", [self.value(item) for item in cursor["list"].entries()])
        if is_query(cursor):
            unknown = [("", unresolved("*", "The columns of a subquery's * are not known."))]
            columns = [value for _, value in self.subquery(cursor).listing() or unknown]
            return self._formula(f"(SELECT {', '.join(value.text for value in columns)} …)", columns)
        if "#" in cursor:
            return Value(clip(cursor.name))
        if isinstance(cursor.value, dict) and "val" in cursor.value:
            return Value(clip(_literal(cursor.value["val"])))
        cursor.damaged()
        return Value("")

    def _reference(self, cursor: JsonCursor) -> Value:
        path = path_of(cursor)
        if not path or not all(path):
            cursor.damaged()
            return Value("")
        if cursor.value.get("param") or path[0] == "$parameters":
            return self.variables.get(path[-1]) or Value(clip(f":{path[-1]}"))
        if path[0].upper() in _SESSION_VALUES:
            return Value(clip(".".join(path)))
        return self.column(path, cursor)

    def _sequence(self, cursor: JsonCursor) -> Value:
        terms = cursor.entries()
        if len(terms) == 1:
            return self.value(terms[0])
        values: list[Value] = []
        for term in terms:
            if is_query(term) and values and values[-1].text.rstrip("( ").upper().endswith("EXISTS"):
                # EXISTS reads no value, so its select list is not a use.
                self.subquery(term)
                values.append(Value("(SELECT …)"))
            else:
                values.append(self.value(term))
        # SQL text keeps its own brackets around a subquery.
        words = [qualified(value) if self.qualify else value.operand for value in values]
        for at in range(1, len(words) - 1):
            if is_query(terms[at]) and words[at - 1].endswith("(") and words[at + 1].startswith(")"):
                words[at] = words[at][1:-1]
        return self._formula(spaced(words), values, compound=True)

    def _call(self, cursor: JsonCursor) -> Value:
        name, arguments = cursor["func"].text.upper(), cursor["args"]
        if isinstance(arguments.value, dict):
            named = [(key, argument, self.value(argument)) for key, argument in arguments.members()]
            values = [value._replace(text=f"{key} => {value.text}") for key, _, value in named]
            for key, argument, _ in named if name in CONVERSIONS else ():
                if key.upper().endswith("_TABLE") and "val" in argument and argument["val"].text:
                    self.builder.link_named(argument["val"], EDGE_KIND_LOOKUP)
        else:
            values = [self.value(argument) for argument in arguments.entries()]
        call = self._list(name, values) if arguments.present else Value(clip(name))
        if "xpr" not in cursor:
            return call
        window = self._sequence(cursor["xpr"])
        return self._formula(f"{call.text} {window.text}", [call, window])

    def _list(self, name: str, values: list[Value]) -> Value:
        return self._formula(f"{name}({', '.join(value.text for value in values)})", values)

    def _formula(self, text: str, operands: list[Value], *, compound: bool = False) -> Value:
        self.builder.spend(sum(1 + len(value.origins) + len(value.doubts) for value in operands))
        return formula(text, operands, compound=compound)


def _literal(value: object) -> str:
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return str(value).upper() if isinstance(value, int | float) else "NULL"
