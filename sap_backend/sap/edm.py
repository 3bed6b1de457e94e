"""OData's entity data model: what `$metadata` says of an asset, and how values are written."""

import re
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID
from xml.etree.ElementTree import Element, ParseError, fromstring

from sap_backend.domain.errors import InvalidArgument, Malformed, Unsupported

_IDENTIFIER = re.compile(r"[^\W\d]\w*")
_WHOLE_TYPES = ("Byte", "SByte", "Int16", "Int32", "Int64")
_FLOAT_TYPES = ("Double", "Single")
_BINARY_TYPES = ("Binary", "Stream")
_EXAMPLES = {
    "Date": "2027-01-31",
    "DateTimeOffset": "2027-01-31T08:00:00Z",
    "TimeOfDay": "08:00:00",
    "Boolean": "true",
}
_NUMBERS = (int, Decimal)
_MAX_EXACT_IN_JSON = 2**53


@dataclass(frozen=True, slots=True)
class Field:
    """A column or a parameter."""

    name: str
    """As the modeller wrote it."""
    wire_name: str
    """As OData spells it: /BIC/X becomes _BIC_X."""
    label: str
    type: str
    """Without "Edm."."""
    key: bool
    measure: bool
    default: str | None
    sortable: bool
    """HANA cannot sort large objects, which are the texts without a length."""

    @property
    def is_number(self) -> bool:
        return self.type in ("Decimal", *_WHOLE_TYPES, *_FLOAT_TYPES)

    def literal(self, text: str) -> str:
        """`text` as an OData literal of this field's type, so that it can never be more than a value.

        Raises:
            InvalidArgument, Unsupported
        """
        if self.type == "String":
            if "'" in text:
                raise Unsupported(
                    f"SAP Datasphere cannot take ' in a value for {self.name}. Use a part without it."
                )
            return f"'{text}'"
        try:
            return self._typed(text.strip())
        except ValueError:
            example = _EXAMPLES.get(self.type, "12" if self.type in _WHOLE_TYPES else "1234.5")
            raise InvalidArgument(
                f"{self.name} takes a value of type {self.type}, such as {example}."
            ) from None

    def _typed(self, text: str) -> str:
        if self.type in _WHOLE_TYPES and re.fullmatch(r"[-+]?[0-9]{1,19}(\.0*)?", text):
            return str(int(text.partition(".")[0]))
        if self.type in ("Decimal", *_FLOAT_TYPES) and re.fullmatch(
            r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?", text
        ):
            return f"{Decimal(text):f}"
        match self.type:
            case "Boolean" if text.lower() in ("true", "false"):
                return text.lower()
            case "Date":
                return date.fromisoformat(text).isoformat()
            case "TimeOfDay":
                if (clock_time := time.fromisoformat(text)).utcoffset():
                    raise ValueError  # The type has no zone, and dropping one would give another time.
                return f"{clock_time:%H:%M:%S}{_fraction(text)}"
            case "DateTimeOffset":
                moment = datetime.fromisoformat(text)
                whole_seconds = moment.isoformat(timespec="seconds")
                zone = whole_seconds[19:] if moment.utcoffset() else "Z"
                return whole_seconds[:19] + _fraction(text) + zone
            case "Guid":
                return str(UUID(text))
            case kind if kind in _BINARY_TYPES:
                raise Unsupported(f"{self.name} holds binary data, which cannot be compared.")
        raise ValueError

    def shown(self, value: Any) -> Any:
        """A value from the tenant, whose fractions were parsed as Decimal, as replies give it."""
        if type(value) not in _NUMBERS:
            return value
        if self.type in _FLOAT_TYPES:
            return float(value)
        exact = self.type != "Decimal" and isinstance(value, int) and abs(value) <= _MAX_EXACT_IN_JSON
        return value if exact else f"{Decimal(value):f}"


def _fraction(text: str) -> str:
    """Of a second, as written: HANA has seven digits, and Python keeps six."""
    found = re.search(r"[.,]([0-9]+)", text)
    return f".{found[1]}" if found else ""


@dataclass(frozen=True, slots=True)
class Asset:
    space: str
    name: str
    label: str
    analytical: bool
    entity_set: str
    """Not always the asset's name."""
    columns: tuple[Field, ...]
    parameters: tuple[Field, ...]


def parse_metadata(xml: bytes, space: str, name: str, analytical: bool) -> Asset:
    """An annotation that makes no sense is passed over.

    Raises:
        Malformed
    """
    malformed = Malformed(
        f"The tenant's description of {name} cannot be read. Run `datasphere-backend doctor`."
    )
    try:
        root = fromstring(xml)
    except (ParseError, LookupError, ValueError):
        raise malformed from None
    types = {entity.get("Name", ""): entity for entity in root.iterfind(".//{*}EntityType")}
    notes: dict[str, list[Element]] = {}
    for block in root.iterfind(".//{*}Annotations"):
        owner, slash, member = block.get("Target", "").partition("/")
        notes.setdefault(_local(owner) + slash + member, []).extend(block.iterfind("{*}Annotation"))

    sets = {s.get("Name", ""): _local(s.get("EntityType", "")) for s in root.iterfind(".//{*}EntitySet")}
    with_parameters = [
        entity_set for entity_set, kind in sets.items() if kind in types and _rows_of(types[kind])
    ]
    own = [
        entity_set for entity_set in sets if entity_set.lstrip("_") == re.sub(r"\W", "_", name).lstrip("_")
    ]
    entity_set = next(iter(with_parameters or own or sets), "")
    if not _IDENTIFIER.fullmatch(entity_set) or sets[entity_set] not in types:
        raise malformed
    entity = types[sets[entity_set]]
    rows = types.get(_rows_of(entity), entity)
    about = _terms(
        [
            note
            for target, held in notes.items()
            if target.endswith(f"Container/{entity_set}")
            for note in held
        ]
    )
    columns = _fields(rows, notes)
    if not columns:
        raise malformed
    parameters = _fields(entity, notes) if rows is not entity else ()
    return Asset(space, name, about.get("label") or name, analytical, entity_set, columns, parameters)


def _local(qualified: str) -> str:
    return qualified.removesuffix(")").rpartition(".")[2]


def _rows_of(entity: Element) -> str:
    """A type of parameters leads to the type of the rows by the property Set."""
    link = entity.find("{*}NavigationProperty[@Name='Set']")
    return "" if link is None else _local(link.get("Type", ""))


def _terms(notes: list[Element]) -> dict[str, str]:
    """By the term's last part in lower case: tenants vary the case."""
    return {
        _local(note.get("Term", "")).lower(): note.get("String")
        or note.get("Bool")
        or note.findtext("{*}String")
        or "true"
        for note in notes
    }


def _fields(entity: Element, notes: dict[str, list[Element]]) -> tuple[Field, ...]:
    keys = {key.get("Name") for key in entity.iterfind("{*}Key/{*}PropertyRef")}
    fields = []
    for member in entity.iterfind("{*}Property"):
        wire_name = member.get("Name", "")
        terms = _terms(
            [*member.iterfind("{*}Annotation"), *notes.get(f"{entity.get('Name')}/{wire_name}", ())]
        )
        name = terms.get("originalname", wire_name)
        if _IDENTIFIER.fullmatch(wire_name):
            kind, measure = _local(member.get("Type", "String")), terms.get("measure") == "true"
            fields.append(
                Field(
                    name,
                    wire_name,
                    terms.get("label", name),
                    kind,
                    wire_name in keys,
                    measure,
                    member.get("DefaultValue"),
                    member.get("MaxLength", "").isdigit() if kind == "String" else kind not in _BINARY_TYPES,
                )
            )
    return tuple(fields)
