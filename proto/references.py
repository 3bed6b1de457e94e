"""Renders the contract, with its comments, as tool schemas and as Markdown."""

from collections.abc import Iterator
from typing import Any

from google.protobuf.descriptor import Descriptor, EnumDescriptor, FieldDescriptor, MethodDescriptor
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import Default

from datasphere_api.plain import is_counts, option, spellings
from datasphere_api.services import SERVICES, methods, snake_case
from datasphere_api.v1 import errors_pb2, options_pb2, runtime_pb2

_GENERATED = "<!-- Written by `make generate` from proto/. Change the proto files, not this one. -->"
_JSON_TYPES = {
    FieldDescriptor.TYPE_STRING: "string",
    FieldDescriptor.TYPE_BOOL: "boolean",
    FieldDescriptor.TYPE_INT32: "integer",
    FieldDescriptor.TYPE_INT64: "integer",
    FieldDescriptor.TYPE_DOUBLE: "number",
    FieldDescriptor.TYPE_BYTES: "object",
}
# The numbers by which source locations name the parts of a file.
_PARTS = {4: ("message_type", "field"), 5: ("enum_type", "value"), 6: ("service", "method")}


class Contract:
    def __init__(self, image: bytes) -> None:
        files = FileDescriptorSet.FromString(image).file
        self._files = [Default().FindFileByName(file.name) for file in files if "options" not in file.name]
        self._comments: dict[str, str] = {}
        for file in files:
            for location in file.source_code_info.location:
                path = list(location.path)
                if location.leading_comments and len(path) in (2, 4) and path[0] in _PARTS:
                    outer, inner = _PARTS[path[0]]
                    part = getattr(file, outer)[path[1]]
                    name = (
                        part.name if len(path) == 2 else f"{part.name}.{getattr(part, inner)[path[3]].name}"
                    )
                    self._comments[name] = " ".join(location.leading_comments.split())

    def tools(self) -> list[dict[str, Any]]:
        return [
            {
                "name": snake_case(method.name),
                "scope": option(method.containing_service, options_pb2.scope),
                "description": self._about(method),
                "inputSchema": self._schema(method.input_type),
            }
            | ({"onOffer": True} if option(method, options_pb2.on_offer) else {})
            for method in _tool_methods()
        ]

    def ask_schema(self) -> dict[str, Any]:
        """The tool's own name says which agent is asked."""
        schema = self._schema(runtime_pb2.AskAgentRequest.DESCRIPTOR)
        del schema["properties"]["tool"]
        schema["required"].remove("tool")
        return schema

    def tool_reference(self) -> str:
        lines = [
            _GENERATED,
            "",
            "# Tool reference",
            "",
            "[Tools](tools.md) explains the reply that holds `data`.",
        ]
        shared: dict[Any, None] = {}
        for method in _tool_methods():
            lines += ["", f"## `{snake_case(method.name)}`", "", self._about(method)]
            if method.input_type.fields:
                lines += _table("Argument", self._plain_rows(method.input_type, shared))
            lines += _table("In `data`", self._plain_rows(method.output_type, shared))
        for title, reply in (
            ("run_<tool>", runtime_pb2.RunToolResponse),
            ("ask_<agent>", runtime_pb2.AskAgentResponse),
        ):
            lines += ["", f"## `{title}`", "", "Published by a [project](projects.md)."]
            lines += _table("In `data`", self._plain_rows(reply.DESCRIPTOR, shared))
        shared[errors_pb2.ErrorReason.DESCRIPTOR] = None
        lines += ["", "## Types"]
        done = 0
        while done < len(shared):
            part = list(shared)[done]
            done += 1
            lines += ["", f"### {part.name}", "", self._comments[part.name]]
            if isinstance(part, EnumDescriptor):
                lines += self._values(part, spellings(part))
            else:
                lines += _table("Field", self._plain_rows(part, shared))
        return "\n".join(lines) + "\n"

    def grpc_reference(self) -> str:
        lines = [
            _GENERATED,
            "",
            "# gRPC reference",
            "",
            "Package `datasphere_api.v1`. [gRPC](grpc.md) has examples.",
        ]
        for service in SERVICES:
            scope = option(service, options_pb2.scope)
            lines += ["", f"## {service.name}", "", f"{self._comments[service.name]} Scope: `{scope}`."]
            rows = [
                (m.name, f"{_link(m.input_type)} → {_link(m.output_type)}", self._about(m))
                for m in service.methods
            ]
            lines += _table("RPC", iter(rows))
        lines += ["", "## Types"]
        for file in self._files:
            for message in file.message_types_by_name.values():
                lines += ["", f"### {message.name}", "", self._comments[message.name]]
                if message.fields:
                    lines += _table(
                        "Field", ((f.name, _wire_type(f), self._meaning(f)) for f in message.fields)
                    )
            for enum in file.enum_types_by_name.values():
                lines += ["", f"### {enum.name}", "", self._comments[enum.name]]
                lines += self._values(enum, {value.number: value.name for value in enum.values})
        return "\n".join(lines) + "\n"

    def _about(self, member: MethodDescriptor | FieldDescriptor) -> str:
        return self._comments[member.full_name.removeprefix("datasphere_api.v1.")]

    def _schema(self, message: Descriptor) -> dict[str, Any]:
        schema: dict[str, Any] = {
            "type": "object",
            "properties": {field.name: self._property(field) for field in message.fields},
            "additionalProperties": False,
        }
        required = [field.name for field in message.fields if option(field, options_pb2.rule).required]
        return schema | ({"required": required} if required else {})

    def _property(self, field: FieldDescriptor) -> dict[str, Any]:
        """The tool list is in a model's context at every turn, so what needs no words gets none."""
        schema = self._field_schema(field)
        if field.name == "environment":
            return schema
        is_type = field.enum_type is not None and field.enum_type.name == "ObjectType"
        if is_type and "technical_name" in field.containing_type.fields_by_name:
            del schema.get("items", schema)["enum"]
            return schema | {"description": f"{self._about(field)} As in list_objects."}
        return schema | {"description": self._about(field)}

    def _field_schema(self, field: FieldDescriptor) -> dict[str, Any]:
        rule = option(field, options_pb2.rule)
        schema: dict[str, Any]
        if field.message_type:
            schema = self._schema(field.message_type)
        elif field.enum_type:
            schema = {"type": "string", "enum": list(spellings(field.enum_type).values())}
        else:
            schema = {"type": _JSON_TYPES[field.type]}
        if field.is_repeated:
            schema = {"type": "array", "items": schema}
        most = {"array": "maxItems", "string": "maxLength", "integer": "maximum"}.get(schema["type"])
        names = {"min": "minimum", "max": most, "preset": "default"}
        return schema | {
            key: getattr(rule, limit) for limit, key in names.items() if key and rule.HasField(limit)
        }

    def _meaning(self, field: FieldDescriptor) -> str:
        rule = option(field, options_pb2.rule)
        words = {"min": "At least", "max": "At most", "preset": "Default"}
        limits = [f"{said} {getattr(rule, limit)}." for limit, said in words.items() if rule.HasField(limit)]
        return " ".join([self._about(field), *(["Required."] if rule.required else []), *limits])

    def _plain_rows(self, message: Descriptor, shared: dict[Any, None]) -> Iterator[tuple[str, str, str]]:
        for field in message.fields:
            part = field.message_type or field.enum_type
            if field.message_type and option(field, options_pb2.inline):
                yield from self._plain_rows(field.message_type, shared)
            elif is_counts(field):
                yield field.name, "count by name", self._meaning(field)
            elif field.name != "warnings":
                shared |= {part: None} if part else {}
                kind = (
                    _link(part)
                    if part
                    else "JSON"
                    if option(field, options_pb2.json)
                    else _JSON_TYPES[field.type]
                )
                yield field.name, ("list of " if field.is_repeated else "") + kind, self._meaning(field)

    def _values(self, enum: EnumDescriptor, names: dict[int, str]) -> list[str]:
        about = {value.number: self._comments[f"{enum.name}.{value.name}"] for value in enum.values}
        return [
            "",
            "| Value | Meaning |",
            "|---|---|",
            *(f"| `{name}` | {about[n]} |" for n, name in names.items()),
        ]


def _tool_methods() -> list[MethodDescriptor]:
    return [method for method in methods() if option(method, options_pb2.tool)]


def _link(part: Descriptor | EnumDescriptor) -> str:
    return f"[{part.name}](#{part.name.lower()})"


def _wire_type(field: FieldDescriptor) -> str:
    if is_counts(field):
        return "map of string to int32"
    part = field.message_type or field.enum_type
    kind = _link(part) if part else FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
    return ("repeated " if field.is_repeated else "") + kind


def _table(heading: str, rows: Iterator[tuple[str, str, str]]) -> list[str]:
    body = [f"| `{name}` | {kind} | {about} |" for name, kind, about in rows]
    return ["", f"| {heading} | Type | Meaning |", "|---|---|---|", *body]
