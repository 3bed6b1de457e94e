"""query_smart_table: from structured arguments to a checked OData question, and from rows to a reply."""

import time
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from datasphere_api.plain import spell
from datasphere_api.v1 import common_pb2
from datasphere_api.v1 import runtime_pb2 as pb
from sap_backend.domain.coverage import coverage_of
from sap_backend.domain.errors import BackendError, InvalidArgument, SetupRequired, TooLarge, Unsupported
from sap_backend.graph.paging import REPLY_BYTES
from sap_backend.projects.access import ProjectAccess
from sap_backend.projects.project_files import FilterRule
from sap_backend.projects.tables import Table, check_table_access, find_by_name
from sap_backend.sap.consumption import TooManyRows
from sap_backend.sap.edm import Field
from sap_backend.sap.row_queries import QueryTooLong, RowQuery, joined

_TEXT_FUNCTIONS = ("contains", "startswith", "endswith")
_MAX_TIE_BREAKERS = 30
_NULL_TESTS = {"is_null": "eq", "not_null": "ne"}
_OBJECT = msgspec.json.Decoder(dict[str, Any], float_hook=str)
_CASE_NOTE = (
    "The tenant's search minds case. The text was tried as given, in lower and upper case, and capitalised."
)


async def query(
    access: ProjectAccess, request: pb.QuerySmartTableRequest, room: int = REPLY_BYTES
) -> pb.QuerySmartTableResponse:
    """`request` has passed the contract's rules. `room` is the most bytes of rows.

    Raises:
        BackendError
    """
    table = await check_table_access(access, request.table, request.aggregate)
    columns = list(dict.fromkeys(map(table.column, request.columns))) or list(table.columns)
    if not columns:
        raise Unsupported(f"{table.entry.name} has no column that you may see.")
    try:
        return await _read_page(access, table, columns, request, room)
    except (TooManyRows, QueryTooLong):
        measures = [field for field in columns if field.measure]
        if request.columns or request.page > 1 or not (table.asset.analytical and measures):
            raise
    # Real models are often too large to be read by all their dimensions, which nobody asked for here.
    sorted_by = [table.column(request.sort_column)] if request.sort_column else []
    totals = _rows_cut(
        table,
        "The tenant cannot give this model by all its dimensions, so these are totals. "
        "In columns, name the measures and the few dimensions that you need.",
    )
    return await _read_page(access, table, list(dict.fromkeys(sorted_by + measures)), request, room, [totals])


async def _read_page(
    access: ProjectAccess,
    table: Table,
    columns: Sequence[Field],
    request: pb.QuerySmartTableRequest,
    room: int,
    known_gaps: Sequence[common_pb2.Gap] = (),
) -> pb.QuerySmartTableResponse:
    allowed = _allowed_rows(access, table)
    any_of = [_search(table, request.search), *(_caller_filter(table, wanted) for wanted in request.filters)]
    ties, is_stable = _tie_breakers(table, columns)
    row_query = RowQuery(
        _arguments(table, json_object(request.parameters, "parameters")),
        [field.wire_name for field in columns],
        allowed,
        _order(table, columns, ties, request),
        (request.page - 1) * request.limit,
        request.limit,
        any_of,
    )
    asked_at = time.time()
    found = await access.consumption.read(table.asset, row_query)
    # Only the chosen columns leave, whatever the tenant sent.
    rows = [
        msgspec.json.encode({f.name: f.shown(row.get(f.wire_name)) for f in columns}) for row in found.rows
    ]
    fitting = _fitting(rows, room)
    gaps = list(known_gaps)
    if fitting < len(rows):
        detail = f"Only {fitting} of this page's {len(rows)} rows fit a reply. Choose fewer columns, or a lower limit."
        gaps.append(_rows_cut(table, detail))
    elif found.partial:
        gaps.append(_rows_cut(table, "The tenant gave this page in too many pieces. Add filters."))
    warnings = [_CASE_NOTE] if request.search else []
    if not is_stable and (found.more or request.page > 1):
        warnings.append(
            "This table has no key, so pages may overlap. Choose fewer columns, without long texts."
        )
    if any(access.row_rules(table.entry)) and all(access.row_rules(table.entry)):
        warnings.append("The project limits which rows of this table you see.")
    return pb.QuerySmartTableResponse(
        table=table.entry.name,
        rows=b"[" + b",".join(rows[:fitting]) + b"]",
        aggregated=table.asset.analytical,
        total=found.total,
        # After a cut, the next page would skip the rows that did not fit.
        next_page=request.page + 1 if found.more and not gaps else None,
        coverage=coverage_of(gaps, asked_at),
        warnings=warnings,
    )


def _rows_cut(table: Table, detail: str) -> common_pb2.Gap:
    return common_pb2.Gap(reason=common_pb2.GAP_REASON_ROWS_CUT, subject=table.entry.name, detail=detail)


def json_object(wire: bytes, name: str) -> dict[str, Any]:
    """Fractions stay text, so that no digit is lost."""
    try:
        return _OBJECT.decode(wire or b"{}")
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise InvalidArgument(f"{name} must be a JSON object.") from None


def as_text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _fitting(rows: Sequence[bytes], room: int) -> int:
    for count, row in enumerate(rows):
        room -= len(row) + 1
        if room < 0:
            if not count:
                raise TooLarge("One row is too large for a reply. Choose fewer columns.")
            return count
    return len(rows)


def _condition(table: Table, field: Field, operator: str, operands: Sequence[str]) -> str:
    if table.asset.analytical and field.measure:
        raise Unsupported(
            f"The tenant cannot filter totals, and {field.name} is a measure. Sort by it instead."
        )
    if operator in _NULL_TESTS:
        return f"{field.wire_name} {_NULL_TESTS[operator]} null"
    if operator in _TEXT_FUNCTIONS:
        if field.type != "String":
            raise InvalidArgument(
                f"{operator} needs a text column, and {field.name} is of type {field.type}."
            )
        if table.asset.analytical:
            raise Unsupported(f"The tenant cannot use {operator} or search on totals. Use eq or in.")
        return f"{operator}({field.wire_name},{field.literal(operands[0])})"
    # The tenant has no `in`.
    comparison = "eq" if operator == "in" else operator
    return joined("or", (f"{field.wire_name} {comparison} {field.literal(operand)}" for operand in operands))


def _caller_filter(table: Table, wanted: pb.Filter) -> list[str]:
    """Comparisons of which a row must meet one."""
    operator = spell(pb.Operator, wanted.operator or (pb.OPERATOR_IN if wanted.values else pb.OPERATOR_EQ))
    operands = list(wanted.values)
    # Some hosts fill every argument, so an empty value counts only where one is lacking.
    if wanted.value or (wanted.HasField("value") and not operands and operator not in _NULL_TESTS):
        operands.insert(0, wanted.value)
    if operator in _NULL_TESTS and operands:
        raise InvalidArgument(f"{operator} takes no value.")
    if operator not in _NULL_TESTS and (not operands or (len(operands) > 1 and operator != "in")):
        raise InvalidArgument(
            f"The filter on {wanted.column} needs one value, or values with the operator in."
        )
    field = table.column(wanted.column)
    return [_condition(table, field, operator, [operand]) for operand in operands or [""]]


def _allowed_rows(access: ProjectAccess, table: Table) -> str:
    alternatives = access.row_rules(table.entry)
    if not all(alternatives):
        return ""
    try:
        return joined("or", (row_condition(table, rules) for rules in alternatives))
    except BackendError:
        # The error would name a column that may be hidden.
        raise SetupRequired(
            f"The project's row filters do not fit {table.entry.name}. "
            "Its owner can see why with `datasphere-backend doctor`."
        ) from None


def row_condition(table: Table, rules: Iterable[FilterRule]) -> str:
    fields = table.asset.columns
    return joined(
        "and",
        (_condition(table, table.field_for_rule(r.column, fields), r.comparison, r.operands) for r in rules),
    )


def _search(table: Table, text: str) -> list[str]:
    if not (text := text.strip()):
        return []
    fields = [field for field in table.columns if field.type == "String" and not field.measure]
    if not fields:
        raise Unsupported(f"{table.entry.name} has no text column to search. Use filters.")
    forms = dict.fromkeys([text, text.lower(), text.upper(), text.title()])
    return [_condition(table, field, "contains", [form]) for field in fields for form in forms]


def _tie_breakers(table: Table, columns: Sequence[Field]) -> tuple[list[Field], bool]:
    """Columns that fix the order of rows, and whether they do so fully, so that pages never overlap."""
    if table.asset.analytical:
        return [field for field in columns if not field.measure], True
    keys = [field for field in table.asset.columns if field.key]
    # Order by a hidden key would tell of its values.
    if keys and all(key in table.columns for key in keys):
        return keys, True
    ties = [field for field in columns if field.sortable][:_MAX_TIE_BREAKERS]
    return ties, len(ties) == len(columns)


def _order(
    table: Table, columns: Sequence[Field], ties: Sequence[Field], request: pb.QuerySmartTableRequest
) -> list[str]:
    if request.sort_direction and not request.sort_column:
        raise InvalidArgument("sort_direction needs sort_column.")
    first = table.column(request.sort_column) if request.sort_column else None
    if first and table.asset.analytical and first not in columns:
        raise InvalidArgument(f"Totals can be sorted only by a chosen column. Add {first.name} to columns.")
    direction = " desc" if request.sort_direction == pb.SORT_DIRECTION_DESC else ""
    return ([first.wire_name + direction] if first else []) + [f.wire_name for f in ties if f is not first]


def _arguments(table: Table, given: dict[str, Any]) -> list[tuple[str, str]]:
    values = dict(table.entry.parameters)
    for name, value in given.items():
        field = find_by_name(
            name, table.open_parameters, lambda f: (f.name, f.label), f"parameter of {table.entry.name}"
        )
        if isinstance(value, dict | list):
            raise Unsupported(f"{field.name} takes one value. Ranges and lists are not supported.")
        values |= {} if value is None else {field.name: as_text(value)}
    chosen = [(field, values.get(field.name, field.default)) for field in table.asset.parameters]
    if lacking := [f"{field.name} ({field.label}, {field.type})" for field, value in chosen if value is None]:
        raise InvalidArgument(f"{table.entry.name} needs a value in parameters for {', '.join(lacking)}.")
    return [(field.wire_name, field.literal(value or "")) for field, value in chosen]
