"""Messages as the plain JSON values that tools take and give."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

import msgspec
from google.protobuf.descriptor import Descriptor, EnumDescriptor, FieldDescriptor
from google.protobuf.message import Message

from datasphere_api.services import snake_case
from datasphere_api.v1 import options_pb2


def option(described: Any, extension: Any) -> Any:
    """The value of one of our annotations on a descriptor."""
    return described.GetOptions().Extensions[extension]


@cache
def spellings(enum: EnumDescriptor) -> dict[int, str]:
    """How tools write each value of an enum, without the zero that means "not given"."""
    prefix = snake_case(enum.name).upper() + "_"
    style = option(enum, options_pb2.spelling)
    names = {value.number: value.name.removeprefix(prefix) for value in enum.values if value.number}
    if style == options_pb2.SPELLING_UNSPECIFIED:
        return names
    separator = "-" if style == options_pb2.SPELLING_KEBAB else "_"
    return {number: name.lower().replace("_", separator) for number, name in names.items()}


def spell(enum: Any, value: int) -> str:
    """`spell(ObjectType, OBJECT_TYPE_LOCAL_TABLES)` is "local-tables"."""
    return spellings(enum.DESCRIPTOR)[value]


class _Reading(NamedTuple):
    name: str
    convert: Callable[[Any], Any] | None
    repeated: bool
    nullable: bool
    inline: bool
    sparse: bool


def _converter(field: FieldDescriptor) -> Callable[[Any], Any] | None:
    if field.enum_type:
        return spellings(field.enum_type).get
    if is_counts(field):
        return _largest_first
    if field.message_type:
        return to_plain
    return _raw_json if option(field, options_pb2.json) else None


def is_counts(field: FieldDescriptor) -> bool:
    """Whether a field is a map. Every map in the contract gives a count for each name."""
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def _largest_first(counts: Mapping[str, int]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda entry: (-entry[1], entry[0])))


def _raw_json(data: bytes) -> msgspec.Raw | None:
    return msgspec.Raw(data) if data else None


@cache
def _readings(descriptor: Descriptor) -> tuple[_Reading, ...]:
    return tuple(
        _Reading(
            field.name,
            _converter(field),
            field.is_repeated and not is_counts(field),
            field.has_presence,
            option(field, options_pb2.inline),
            option(field, options_pb2.sparse),
        )
        for field in descriptor.fields
    )


def to_plain(message: Message) -> dict[str, Any]:
    """A message as tools show it. JSON fields stay raw, so encode the result with msgspec."""
    plain: dict[str, Any] = {}
    for name, convert, repeated, nullable, inline, sparse in _readings(message.DESCRIPTOR):
        value = getattr(message, name)
        if inline:
            plain.update(to_plain(value))
            continue
        if nullable and not message.HasField(name):
            value = None
        elif repeated:
            value = [convert(entry) for entry in value] if convert else list(value)
        elif convert:
            value = convert(value)
        if value or not sparse:
            plain[name] = value
    return plain
