"""Technical names, and the ids of graph nodes: `SALES:ORDERS`, or `external/SALES/S4/VBAP` outside the tenant."""

HIDDEN = "hidden"
"""Stands for any id in a space that the caller may not read."""

TENANT_NAMES = ("DEV", "QAS", "PRD")

MAX_TECHNICAL_NAME_LENGTH = 256

_EXTERNAL = "external/"


def object_id(space: str, name: str) -> str:
    return f"{space}:{name}"


def external_id(space: str, system: str, entity: str) -> str:
    """An id for something outside the tenant. No space or object name holds "/", so none collides."""
    return f"{_EXTERNAL}{space}/{system}/{entity}"


def is_external(node: str) -> bool:
    return node.startswith(_EXTERNAL)


def split_id(node: str) -> tuple[str, str]:
    """The space and name in an id. For an external one: the space whose connection it is, and the entity."""
    if is_external(node):
        _, space, _, entity = node.split("/", 3)
        return space, entity
    space, _, name = node.partition(":")
    return space, name


def system_of(node: str) -> str:
    """The connection or Open SQL schema in an external id."""
    return node.split("/", 3)[2]


def is_name(text: str) -> bool:
    return (
        len(text) <= MAX_TECHNICAL_NAME_LENGTH
        and text.isprintable()  # False for every kind of white space but the plain one.
        and not text.startswith("-")
        and not {" ", "/", "\\"} & set(text)
        and text.strip(".") != ""
    )
