"""Saved queries and workflows. Each step runs with the caller's own rights, like a direct call."""

import re
import time
from typing import Any

import msgspec

from datasphere_api.arguments import chosen_word
from datasphere_api.plain import option
from datasphere_api.v1 import common_pb2, options_pb2
from datasphere_api.v1 import runtime_pb2 as pb
from sap_backend.domain.coverage import coverage_of, merged
from sap_backend.domain.errors import InvalidArgument, SetupRequired
from sap_backend.graph.paging import REPLY_BYTES
from sap_backend.projects import knowledge, queries
from sap_backend.projects.project_files import OPERATORS, REFERENCE, Input, Query, ToolFile
from sap_backend.projects.published import PublishedTool
from sap_backend.projects.tables import UnknownName

_MAX_VALUES = option(pb.Filter.DESCRIPTOR.fields_by_name["values"], options_pb2.rule).max
_PASSAGES_PER_STEP = 5


class _NothingMatches(Exception):
    """An earlier step found no value, so this one can find no row."""


class _Values:
    """What references stand for. A value is put in once, and never read as a reference itself."""

    def __init__(self, inputs: dict[str, str]) -> None:
        self.rows: dict[str, list[dict[str, Any]]] = {}
        self._inputs = inputs

    def all_of(self, text: str) -> list[str]:
        """Empty for an optional input that was left out."""
        found = REFERENCE.fullmatch(text)
        if not found:
            return [text[1:] if text.startswith("$$") else text]
        if not found["column"]:
            return [self._inputs[found["name"]]] if found["name"] in self._inputs else []
        rows = self.rows[found["name"]]
        if rows and found["column"] not in rows[0]:
            raise SetupRequired(
                "This tool uses a column that its earlier step does not give. Tell the project's owner."
            )
        values = [queries.as_text(row[found["column"]]) for row in rows if row[found["column"]] is not None]
        if not values:
            raise _NothingMatches
        return list(dict.fromkeys(values))

    def first_of(self, text: str) -> str | None:
        return next(iter(self.all_of(text)), None)


async def run(tool: PublishedTool, inputs_json: bytes, room: int = REPLY_BYTES) -> pb.RunToolResponse:
    """Raises: BackendError"""
    assert isinstance(tool.file, ToolFile)
    steps = tool.file.all_steps
    values = _Values(_checked_inputs(tool.file, inputs_json))
    results, seen = [], [coverage_of([], time.time())]
    warnings: list[str] = []
    for number, step in enumerate(steps):
        result = pb.StepResult(step=step.id or "")
        share = room // (len(steps) - number)
        try:
            if step.query:
                result.rows = b"[]"
                request = _request(step.query, values)
                tool.access.call.validate(request)
                rows = await queries.query(tool.access, request, share)
                result.table, result.rows = rows.table, rows.rows
                result.more_rows = rows.HasField("next_page") or not rows.coverage.complete
                seen.append(rows.coverage)
                warnings += rows.warnings
                # With a limit of its own the step asked for the top rows. Without, the rest is missing.
                if result.more_rows and not values.first_of(step.query.limit):
                    detail = "More rows match than this step returns."
                    rows.coverage.gaps.add(
                        reason=common_pb2.GAP_REASON_ROWS_CUT, subject=rows.table, detail=detail
                    )
            elif text := values.first_of(step.search_knowledge or ""):
                passages = await knowledge.search(tool.access, text, _PASSAGES_PER_STEP, share)
                result.items.extend(passages.items)
                seen.append(passages.coverage)
        except UnknownName:
            raise SetupRequired(
                "This tool uses a column or parameter that you cannot see. Tell the project's owner."
            ) from None
        except _NothingMatches:
            warnings.append("A step was skipped, because the step that it depends on found nothing.")
        values.rows[step.id or ""] = msgspec.json.decode(result.rows or b"[]")
        room -= result.ByteSize() + 100 * len(result.items)
        results.append(result)
    return pb.RunToolResponse(
        result=results[-1],
        earlier_steps=results[:-1],
        coverage=merged(*seen),
        warnings=dict.fromkeys(warnings),
    )


def _checked_inputs(file: ToolFile, inputs_json: bytes) -> dict[str, str]:
    given = queries.json_object(inputs_json, "The inputs")
    known = f"The inputs are: {', '.join(file.inputs) or 'none'}."
    if unknown := [name for name in given if name not in file.inputs]:
        raise InvalidArgument(f"{unknown[0][:60]!a} is not an input. {known}")
    inputs = {}
    for name, declared in file.inputs.items():
        value = given.get(name)
        # Some hosts send "" for what the model left out. For a free text it is a value.
        takes_empty = declared.type == "string" and (not declared.choices or "" in declared.choices)
        if value is None or (value == "" and not takes_empty):
            value = declared.default
        if value is not None:
            inputs[name] = _checked_input(name, declared, value)
        elif declared.required:
            raise InvalidArgument(f"{name} is required. {known}")
    return inputs


def _checked_input(name: str, declared: Input, value: Any) -> str:
    text = queries.as_text(value)
    if declared.type == "string":
        text = chosen_word(text, declared.choices) or text
    try:
        # The parser of dates would take a number for seconds since 1970.
        if isinstance(value, dict | list) or (declared.type == "date" and "-" not in text[1:]):
            raise ValueError
        typed = declared.typed(text)
    except ValueError:
        raise InvalidArgument(f"{name} must be of type {declared.type}.") from None
    if declared.choices and typed not in map(declared.typed, declared.choices):
        raise InvalidArgument(f"{name} must be one of {', '.join(declared.choices)}."[:500])
    # A number stays text, to keep its digits. Others have several spellings, such as yes for true.
    return text.strip() if declared.type == "number" else queries.as_text(typed)


def _request(query: Query, values: _Values) -> pb.QuerySmartTableRequest:
    parameters = {name: values.first_of(text) for name, text in query.parameters.items()}
    request = pb.QuerySmartTableRequest(
        table=query.table,
        columns=query.columns,
        parameters=msgspec.json.encode(parameters),
        search=values.first_of(query.search) or "",
        sort_column=query.sort_column,
        aggregate=query.aggregate,
    )
    if query.sort_direction == "desc":
        request.sort_direction = pb.SORT_DIRECTION_DESC
    if limit := values.first_of(query.limit):
        if not re.fullmatch(r"\d{1,9}(\.0*)?", limit):
            raise InvalidArgument("The number of rows must be a whole number from 1 to 1000.")
        request.limit = int(float(limit))
    for rule in query.filters:
        operands = [value for text in rule.operands for value in values.all_of(text)]
        if operands or not rule.operands:
            # A step's column stands for all its values where several can match, and else for the first row's.
            several = rule.operator in (None, "in")
            if several and len(operands) > _MAX_VALUES:
                raise InvalidArgument(
                    f"An earlier step found over {_MAX_VALUES} values for the filter on {rule.column}. "
                    "Narrow the inputs, or ask the project's owner to give that step a limit."
                )
            operator = OPERATORS["in" if several else rule.comparison]
            request.filters.add(
                column=rule.column, operator=operator, values=operands if several else operands[:1]
            )
    return request
