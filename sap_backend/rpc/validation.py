"""Enforces the rules that the contract writes on request fields."""

from functools import cache
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet

from datasphere_api.plain import option, spellings
from datasphere_api.v1 import options_pb2
from sap_backend.domain.errors import InvalidArgument
from sap_backend.domain.ids import MAX_TECHNICAL_NAME_LENGTH, is_name


@cache
def _rules(descriptor: Descriptor) -> list[tuple[FieldDescriptor, options_pb2.Rule]]:
    return [(field, option(field, options_pb2.rule)) for field in descriptor.fields]


def check_and_complete(request: Message) -> None:
    """Fill in preset numbers, and refuse a request that breaks a rule.

    Raises:
        InvalidArgument
    """
    # A newer client's filter must not be dropped in silence.
    if len(UnknownFieldSet(request)):
        raise InvalidArgument("The request has fields that this backend does not know. Upgrade the backend.")
    for field, rule in _rules(request.DESCRIPTOR):
        if rule.HasField("preset") and not request.HasField(field.name):
            setattr(request, field.name, rule.preset)
        value = getattr(request, field.name)
        if rule.required and not value:
            raise InvalidArgument(f"{field.name} is required.")
        if field.is_repeated:
            if rule.HasField("max") and len(value) > rule.max:
                raise InvalidArgument(f"{field.name} may have at most {rule.max} entries.")
            if field.message_type and field.message_type.GetOptions().map_entry:
                value = [value.GetEntryClass()(key=key, value=value[key]) for key in value]
            for entry in value:
                _check_value(field, options_pb2.Rule(name=rule.name, required=True), entry)
        elif not field.has_presence or request.HasField(field.name):
            _check_value(field, rule, value)


def _check_value(field: FieldDescriptor, rule: options_pb2.Rule, value: Any) -> None:
    if field.message_type:
        check_and_complete(value)
    elif field.enum_type:
        if (value or rule.required) and value not in spellings(field.enum_type):
            raise InvalidArgument(
                f"{field.name} must be one of {', '.join(spellings(field.enum_type).values())}."
            )
    elif isinstance(value, str | bytes):
        if rule.HasField("max") and len(value) > rule.max:
            raise InvalidArgument(f"{field.name} may have at most {rule.max} characters.")
        if rule.name and isinstance(value, str) and value and not is_name(value):
            raise InvalidArgument(
                f"{field.name} must be a technical name: at most {MAX_TECHNICAL_NAME_LENGTH} characters, "
                "no leading -, no white space, no /, and not only dots."
            )
        if field.name == "space" and ":" in str(value):
            raise InvalidArgument(
                "space must be a space id alone. In SPACE:NAME it is the part before the colon."
            )
    elif rule.HasField("min") and value < rule.min:
        raise InvalidArgument(f"{field.name} must be at least {rule.min}.")
    elif rule.HasField("max") and value > rule.max:
        raise InvalidArgument(f"{field.name} must be at most {rule.max}.")
