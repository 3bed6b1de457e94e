"""Turns a tool's arguments into its request. The backend checks the limits, for every caller alike."""

import json
from collections.abc import Mapping
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from datasphere_api.errors import CallError
from datasphere_api.plain import option, spellings
from datasphere_api.v1 import options_pb2
from datasphere_api.v1.errors_pb2 import ERROR_REASON_INVALID_ARGUMENT

_EXPECTED: dict[int, tuple[type, str]] = {
    FieldDescriptor.TYPE_STRING: (str, "text"),
    FieldDescriptor.TYPE_BOOL: (bool, "true or false"),
    FieldDescriptor.TYPE_INT32: (int, "a whole number"),
    FieldDescriptor.TYPE_INT64: (int, "a whole number"),
    FieldDescriptor.TYPE_BYTES: (dict, "an object"),
    FieldDescriptor.TYPE_MESSAGE: (dict, "an object"),
}


def invalid(message: str) -> CallError:
    return CallError(ERROR_REASON_INVALID_ARGUMENT, message)


def to_request(descriptor: Descriptor, arguments: Mapping[str, Any]) -> Message:
    """Raises: CallError"""
    request = GetMessageClass(descriptor)()
    for name, value in arguments.items():
        field = descriptor.fields_by_name.get(name) if name.isascii() else None
        if not field:
            known = ", ".join(descriptor.fields_by_name) or "none"
            raise invalid(f"{name[:60]!a} is not an argument. The arguments are: {known}.")
        if value is None:
            continue
        if field.is_repeated and not isinstance(value, list):
            raise invalid(f"{name} must be a list.")
        converted = (
            [_convert(field, entry) for entry in value] if field.is_repeated else _convert(field, value)
        )
        try:
            request.MergeFrom(type(request)(**{name: converted}))
        except (ValueError, TypeError):
            raise invalid(f"{name} is too large a number, or not valid text.") from None
    return request


def _convert(field: FieldDescriptor, value: Any) -> Any:
    if field.enum_type:
        numbers = {word: number for number, word in spellings(field.enum_type).items()}
        if not isinstance(value, str) or value not in numbers:
            raise invalid(f"{field.name} must be one of {', '.join(numbers)}.")
        return numbers[value]
    kind, said = _EXPECTED[field.type]
    if kind is int and isinstance(value, float) and value.is_integer():
        value = int(value)
    for number in value.values() if isinstance(value, dict) else [value]:
        if isinstance(number, float) and float(f"{number:.15g}") != number:
            raise invalid(
                f"A number in {field.name} has over 15 digits and may have been rounded. Send it as text."
            )
    if isinstance(value, int | float) and option(field, options_pb2.rule).any_scalar:
        value = json.dumps(value)
    if type(value) is not kind:
        raise invalid(f"{field.name} must be {said}.")
    if field.message_type and isinstance(value, dict):
        return to_request(field.message_type, value)
    return json.dumps(value).encode() if field.type == FieldDescriptor.TYPE_BYTES else value
