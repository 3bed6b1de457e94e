"""The formats of a project's files. A key that is not known is an error, since ignoring it could open access."""

import re
from collections.abc import Iterator
from datetime import date
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    FiniteFloat,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from datasphere_api.plain import spellings
from datasphere_api.v1 import runtime_pb2
from sap_backend.domain.ids import is_name
from sap_backend.plumbing.yaml_files import Names, StrictModel, Texts, listed

OPERATORS = {word: number for number, word in spellings(runtime_pb2.Operator.DESCRIPTOR).items()}
EVERY_MEMBER = "*"
ALL_ROWS = "all"
REFERENCE = re.compile(r"\$(?P<name>[A-Za-z_]\w*)(\.(?P<column>.+))?")
"""A whole value of $input or $step.COLUMN."""

_NOTHING = ("", "~", "null", "Null", "NULL")


class ProjectModel(StrictModel):
    """A key without a value counts as left out, unless leaving it out would open access."""

    _guards: ClassVar[tuple[str, ...]] = ("access_tags", "row_filters", "read_as")

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        blank = [key for key in value if key in cls.model_fields and value[key] in _NOTHING]
        kept = {key: held for key, held in value.items() if key not in blank}
        return kept | {key: "" for key in blank if key in cls._guards}


def _technical_name(text: str) -> str:
    if not is_name(text):
        raise ValueError(f"{text!r} is not a technical name")
    return text


def _operator(word: str) -> str:
    if word not in OPERATORS:
        raise ValueError(f"operator must be one of {', '.join(OPERATORS)}")
    return word


def _filters(value: Any) -> Any:
    """`{COUNTRY: [NO, SE]}` is short for a list of filters."""
    if not isinstance(value, dict) or "column" in value:
        return [value] if isinstance(value, dict) else value
    for column, wanted in value.items():
        if wanted in _NOTHING:
            raise ValueError(
                f"the filter on {column} has no value; for empty cells write "
                f'{{column: {column}, operator: is_null}} or {{column: {column}, value: ""}}'
            )
    return [
        {"column": column, "values" if isinstance(wanted, list) else "value": wanted}
        for column, wanted in value.items()
    ]


def _some(tags: tuple[str, ...]) -> tuple[str, ...]:
    if not tags:
        raise ValueError("access_tags is empty; name a tag, or remove the line")
    return tags


TechnicalName = Annotated[str, AfterValidator(_technical_name)]
Tags = Annotated[Names, AfterValidator(_some)]
"""A caller needs every one."""
Identifier = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,63}$")]


class FilterRule(StrictModel):
    column: str
    operator: Annotated[str, AfterValidator(_operator)] | None = None
    value: str | None = None
    values: Texts | None = None

    @property
    def comparison(self) -> str:
        return self.operator or ("eq" if self.values is None else "in")

    @property
    def operands(self) -> tuple[str, ...]:
        if self.values is not None:
            return self.values
        return () if self.value is None else (self.value,)

    @model_validator(mode="after")
    def _has_its_operands(self) -> Self:
        wanted = 0 if self.comparison.endswith("null") else 1
        both = self.value is not None and self.values is not None
        if both or (len(self.operands) != wanted and not (self.comparison == "in" and self.operands)):
            raise ValueError(
                f"the filter on {self.column} needs {'no' if not wanted else 'one'} value, or values with in"
            )
        return self


Filters = Annotated[tuple[FilterRule, ...], BeforeValidator(_filters)]


def _row_rule(value: Any) -> Any:
    if not value or (isinstance(value, str) and value != ALL_ROWS):
        raise ValueError(f"a row filter needs conditions, or the word {ALL_ROWS}")
    return [] if value == ALL_ROWS else value


def _hidden(value: Any) -> Any:
    """A list hides from everyone. A mapping names the tags that may see each column."""
    hidden = {}
    for entry in listed(value):
        for column, tags in entry.items() if isinstance(entry, dict) else [(str(entry), "")]:
            if column in hidden:
                raise ValueError(f"hidden_columns lists {column} twice")
            hidden[column] = "" if tags in _NOTHING else tags
    return hidden


def _row_rules(value: Any) -> Any:
    if not value:
        raise ValueError("row_filters is empty; give a tag its filters, or remove the line")
    return value


def _given(text: str) -> str:
    if text in _NOTHING[1:]:
        raise ValueError("must have a value")
    return text


_Parameters = dict[str, Annotated[str, AfterValidator(_given)]]


class TableEntry(ProjectModel):
    name: TechnicalName
    label: str = ""
    description: str = Field("", max_length=2000)
    access_tags: Tags = ()
    hidden_columns: Annotated[dict[str, Names], BeforeValidator(_hidden)] = Field(default_factory=dict)
    row_filters: Annotated[
        dict[str, Annotated[Filters, BeforeValidator(_row_rule)]], BeforeValidator(_row_rules)
    ] = Field(default_factory=dict)
    all_rows: bool = False
    """States that every member may see every row, whatever access controls lie upstream."""
    parameters: _Parameters = Field(default_factory=dict)
    """Fixed: a caller cannot give others."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _says_one_thing(self) -> Self:
        for rule in (rule for rules in self.row_filters.values() for rule in rules):
            # Every row starts with nothing, and nearly every row differs from it.
            if rule.comparison not in ("eq", "in") and any(operand in _NOTHING for operand in rule.operands):
                raise ValueError(f"the row filter on {rule.column} has no value")
        if self.row_filters and self.all_rows:
            raise ValueError(f"{self.name} needs either row_filters or all_rows, not both")
        return self


class Members(ProjectModel):
    subjects: Texts = ()
    groups: Texts = ()

    @model_validator(mode="before")
    @classmethod
    def _from_list(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"subjects": value, "groups": value}


class ProjectFile(ProjectModel):
    version: Literal["1"] = "1"
    name: str = ""
    description: str = Field("", max_length=2000)
    environment: Annotated[Literal["DEV", "QAS", "PRD"], BeforeValidator(lambda text: str(text).upper())]
    space: TechnicalName
    read_as: Annotated[Literal["backend", "caller"], BeforeValidator(lambda text: str(text).lower())] = (
        "backend"
    )
    """Whose SAP account reads the tables."""
    members: Members = Members()
    tables: Annotated[tuple[TableEntry, ...], BeforeValidator(listed)] = ()

    @model_validator(mode="after")
    def _lists_each_table_once(self) -> Self:
        names = [table.name for table in self.tables]
        if twice := {name for name in names if names.count(name) > 1}:
            raise ValueError(f"tables lists {min(twice)} twice")
        return self


class Input(ProjectModel):
    type: Literal["string", "integer", "number", "boolean", "date"] = "string"
    description: str = ""
    required: bool = True
    default: str | None = None
    choices: Texts = ()

    @model_validator(mode="before")
    @classmethod
    def _from_type(cls, value: Any) -> Any:
        if isinstance(value, str):
            return {} if value in _NOTHING else {"type": value}
        if isinstance(value, dict) and value.get("default") in _NOTHING:
            return {"required": False} | value
        return value

    @model_validator(mode="after")
    def _values_fit_the_type(self) -> Self:
        for text in (*self.choices, *([] if self.default is None else [self.default])):
            self.typed(text)
        return self

    def typed(self, text: str) -> Any:
        try:
            return _INPUT_TYPES[self.type].validate_python(text)
        except ValidationError:
            raise ValueError(f"{text!r} is not of type {self.type}") from None


_INPUT_TYPES: dict[str, TypeAdapter[Any]] = {
    "string": TypeAdapter(str),
    "integer": TypeAdapter(int),
    "number": TypeAdapter(FiniteFloat),
    "boolean": TypeAdapter(bool),
    "date": TypeAdapter(Annotated[date, AfterValidator(date.isoformat)]),
}


def _limit(text: str) -> str:
    if not re.fullmatch(r"[1-9][0-9]{0,2}|1000|\$.+", text):
        raise ValueError("must be a whole number from 1 to 1000, or a reference")
    return text


class Query(ProjectModel):
    """The arguments of query_smart_table."""

    table: str
    columns: Names = ()
    filters: Filters = ()
    parameters: _Parameters = Field(default_factory=dict)
    search: str = ""
    sort_column: str = ""
    sort_direction: Annotated[Literal["asc", "desc"], BeforeValidator(lambda text: str(text).lower())] = "asc"
    limit: Annotated[str, AfterValidator(_limit)] = ""
    aggregate: bool = False

    @model_validator(mode="after")
    def _sorts_by_something(self) -> Self:
        if self.sort_direction == "desc" and not self.sort_column:
            raise ValueError("sort_direction needs sort_column")
        return self

    def named_columns(self) -> list[str]:
        return [name for name in (*self.columns, self.sort_column, *(r.column for r in self.filters)) if name]

    def values(self) -> Iterator[str]:
        """Everything that may be a reference."""
        yield from (self.search, self.limit, *self.parameters.values())
        yield from (operand for rule in self.filters for operand in rule.operands)


class Step(ProjectModel):
    id: Identifier | None = None
    query: Query | None = None
    search_knowledge: str | None = None

    def values(self) -> Iterator[str]:
        """Everything that may be a reference."""
        yield from self.query.values() if self.query else [self.search_knowledge or ""]

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        if (self.query is None) == (self.search_knowledge is None):
            raise ValueError("a step needs either query or search_knowledge")
        return self


class _Published(ProjectModel):
    version: Literal["1"] = "1"
    name: str = ""
    """Default: the file's name."""
    description: str = Field("", max_length=2000)
    access_tags: Tags = ()


class ToolFile(_Published):
    published: bool = False
    inputs: dict[Identifier, Input] = Field(default_factory=dict)
    query: Query | None = None
    steps: tuple[Step, ...] = Field((), max_length=10)

    @property
    def all_steps(self) -> tuple[Step, ...]:
        return (Step(query=self.query),) if self.query else self.steps

    def columns_taken_from(self, step: Step) -> list[str]:
        """The columns of a step's rows that later steps refer to."""
        texts = (text for later in self.all_steps for text in later.values())
        return [
            f["column"]
            for text in texts
            if (f := REFERENCE.fullmatch(text)) and f["column"] and f["name"] == step.id
        ]

    @model_validator(mode="after")
    def _refers_only_backwards(self) -> Self:
        if bool(self.query) == bool(self.steps):
            raise ValueError("a tool needs either query or steps")
        earlier: set[str] = set()
        for step in self.all_steps:
            for text in step.values():
                found = REFERENCE.fullmatch(text)
                if found and found["name"] not in (earlier if found["column"] else self.inputs):
                    raise ValueError(f"{text} is neither an input nor a column of an earlier query step")
                inside = set(re.findall(r"(?<!\$)\$(\w+)", text)) & {*self.inputs, *earlier}
                if not found and (inside or re.search(r"\{\{|\$\{", text)):
                    raise ValueError(
                        f"write a reference as a whole value, $input or $step.COLUMN, not as {text}"
                    )
            if step.id in earlier:
                raise ValueError(f"two steps have the id {step.id}")
            earlier |= {step.id} if step.id and step.query else set()
        return self


class AgentFile(_Published):
    _guards = ("access_tags", "published")

    published: bool = True
    instructions: str = Field(min_length=1, max_length=20_000)
    tools: Names = ()
    max_steps: int = Field(6, ge=1, le=20)
