"""`--fail-on`: whether an answer holds something that should stop a pipeline."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import click
from google.protobuf.descriptor import Descriptor

from datasphere_api.plain import spellings
from datasphere_api.services import methods, snake_case
from datasphere_api.v1.common_pb2 import GapReason

GATE_EXIT_CODE = 3

_GAP_REASONS = tuple(spellings(GapReason.DESCRIPTOR).values())
# The fields by which a reply can show each condition.
_FIELDS = {"breaks": {"breaks"}, "findings": {"finding", "problem"}, "gaps": {"gaps"}}


def conditions_for(tool: str, given: Collection[str]) -> list[str]:
    """Raises: click.UsageError, also for a condition that this tool can never meet."""
    words = [word.strip().lower() for text in given for word in text.split(",")]
    replies = {snake_case(method.name): method.output_type for method in methods()}
    fields = set(_field_names(replies[tool])) if tool in replies else {"gaps"}
    for word in words:
        if word not in _FIELDS and word not in _GAP_REASONS:
            raise click.UsageError(
                "--fail-on takes breaks, findings, gaps, or a gap's reason such as malformed."
            )
        if not fields & _FIELDS.get(word, {"gaps"}):
            raise click.UsageError(f"{tool} never reports {word}, so this gate could not fail.")
    return list(dict.fromkeys(words))


def _field_names(message: Descriptor, depth: int = 3) -> Iterator[str]:
    for field in message.fields:
        yield field.name
        if field.message_type and depth:
            yield from _field_names(field.message_type, depth - 1)


def conditions_met(data: Mapping[str, Any], conditions: Collection[str]) -> list[str]:
    """Each with its count, such as "breaks (2)"."""
    counts = {condition: _count(data, condition) for condition in conditions}
    return [f"{condition} ({count})" for condition, count in counts.items() if count]


def _count(data: Mapping[str, Any], condition: str) -> int:
    items, gaps = data.get("items", ()), data.get("gaps", ())
    if condition == "breaks":
        return sum(len(part.get("breaks", ())) + part.get("more_breaks", 0) for part in (data, *items))
    if condition == "findings":
        return sum(item.get("finding") != "exposed_protected" for item in items)
    return sum(condition in ("gaps", gap["reason"]) for gap in gaps)
