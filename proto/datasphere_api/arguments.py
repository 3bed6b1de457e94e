"""Turns a tool's arguments into its request. The backend checks the limits, for every caller alike.

Hosts and gateways lose types, and models vary spellings. Whatever can mean only one thing is taken:

    max_depth="2"  direction="downstream"  object_type=""  columns="ID"  technical_name="SALES:ORDERS"
"""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from datasphere_api.errors import CallError
from datasphere_api.plain import option, spellings
from datasphere_api.v1 import options_pb2
from datasphere_api.v1.common_pb2 import ENVIRONMENT_FILES
from datasphere_api.v1.errors_pb2 import ERROR_REASON_INVALID_ARGUMENT

_EXPECTED: dict[int, tuple[type, str]] = {
    FieldDescriptor.TYPE_STRING: (str, "text"),
    FieldDescriptor.TYPE_BOOL: (bool, "true or false"),
    FieldDescriptor.TYPE_INT32: (int, "a whole number"),
    FieldDescriptor.TYPE_INT64: (int, "a whole number"),
    FieldDescriptor.TYPE_BYTES: (dict, "an object"),
    FieldDescriptor.TYPE_MESSAGE: (dict, "an object"),
}
_WHOLE_NUMBER = re.compile(r"\s*([-+]?[0-9]{1,19})(\.0*)?\s*")
_TENANT_SPACE = re.compile(r"\w{1,20}", re.ASCII)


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
        if _is_left_out(field, value):
            continue
        if field.is_repeated:
            converted = [_convert(field, entry) for entry in _as_list(field, value)]
        else:
            converted = _convert(field, value)
        try:
            request.MergeFrom(type(request)(**{name: converted}))
        except (ValueError, TypeError):
            raise invalid(f"{name} is too large a number, or not valid text.") from None
    if {"environment", "space"} <= set(descriptor.fields_by_name):
        _settle_names(request)
    return request


def chosen_word(text: str, words: Collection[str]) -> str | None:
    """The one word that differs from `text` only in case or separators: local-tables for LocalTables."""
    if text in words:
        return text
    alike = [word for word in words if _bare(word) == _bare(text)]
    return alike[0] if len(alike) == 1 else None


def _bare(word: str) -> str:
    return re.sub(r"(?<=[a-z])[-_ ](?=[a-z])", "", word.strip().lower())


def _is_left_out(field: FieldDescriptor, value: Any) -> bool:
    """Hosts that must fill in every argument send an empty text."""
    takes_text = field.type == FieldDescriptor.TYPE_STRING and not field.is_repeated
    return value is None or (value in ("", "null") and not takes_text)


def _as_list(field: FieldDescriptor, value: Any) -> list[Any]:
    if isinstance(value, str) and value.lstrip().startswith("["):
        value = _parsed(value)
    if isinstance(value, list):
        return value
    if isinstance(value, str) and field.enum_type:
        return value.split(",")
    # A comma may part two texts or belong to one.
    if isinstance(value, str) and not field.message_type and re.search(r"[,\[]", value):
        raise invalid(f"{field.name} must be a list.")
    return [value]


def _parsed(text: str) -> Any:
    """The text itself if it is no JSON. Fractions stay text, so that no digit is lost."""
    try:
        return json.loads(text, parse_float=str, parse_constant=str)
    except (ValueError, RecursionError):
        return text


def _convert(field: FieldDescriptor, value: Any) -> Any:
    if field.enum_type:
        numbers = {word: number for number, word in spellings(field.enum_type).items()}
        # Replies and SAP name a type in the singular too.
        word = isinstance(value, str) and (chosen_word(value, numbers) or _plural(value, numbers))
        if not word:
            raise invalid(f"{field.name} must be one of {', '.join(numbers)}.")
        return numbers[word]
    kind, said = _EXPECTED[field.type]
    value = _retyped(value, kind)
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


def _plural(text: str, words: Collection[str]) -> str | None:
    return chosen_word(re.sub(r"[yY]$", "ie", text.strip()) + "s", words)


def _retyped(value: Any, kind: type) -> Any:
    if kind is int and isinstance(value, float) and value.is_integer():
        return int(value)
    if kind is str and type(value) is int:
        return str(value)
    if not isinstance(value, str):
        return value
    if kind is int and (number := _WHOLE_NUMBER.fullmatch(value)):
        return int(number[1])
    if kind is bool:
        return {"true": True, "false": False}.get(value.strip().lower(), value)
    return _parsed(value) if kind is dict else value


def _settle_names(request: Any) -> None:
    """Take an id as a name, and a tenant's space in any case."""

    def space_id(text: str) -> str:
        # SAP allows only capitals in a space's id. A folder's name may have any.
        is_tenants = request.environment != ENVIRONMENT_FILES and _TENANT_SPACE.fullmatch(text)
        return text.upper() if is_tenants else text

    if request.space:
        request.space = space_id(request.space)
    prefix, _, name = getattr(request, "technical_name", "").partition(":")
    # A name may hold a colon itself, so another space in front is no more than a hint.
    if prefix and name and request.space in ("", space_id(prefix)):
        request.space, request.technical_name = space_id(prefix), name
