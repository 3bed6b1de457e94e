"""What a person means by `SALES:ORDERS.NET`, `ORDERS`, `VBAP-NETWR` or `S4`."""

import contextlib
import difflib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from datasphere_api.v1.common_pb2 import OBJECT_TYPE_UNSPECIFIED
from datasphere_api.v1.graph_pb2 import COLUMN_USE_VALUE
from sap_backend.domain.errors import NotFound
from sap_backend.domain.ids import HIDDEN, is_external, is_name, object_id, split_id, system_of
from sap_backend.graph.column_walks import ALL_COLUMNS
from sap_backend.graph.named_columns import column_named, no_such_column
from sap_backend.graph.value_flow import source_of, target_of
from sap_backend.graph.walks import walk_data
from sap_backend.index.view import IndexView
from sap_backend.lineage.model import Shape
from sap_backend.plumbing.words import close_names, squeezed

_MAX_SPLITS = 4
_MAX_SEARCHED = 50
_MAX_OFFERED = 5
_MAX_COMPARED_LETTERS = 100
_MIN_LIKENESS = 0.7
_OTHER_NAMES = (
    "Try search_objects, or find_columns with a field's label: S/4's extractors call NETWR NetAmount."
)


@dataclass(frozen=True, slots=True)
class Target:
    """One meaning. A source's table has an id in each space that reads it, and a connection has many tables."""

    spelling: str
    """A text that has only this meaning."""
    nodes: tuple[str, ...]
    column: str = ALL_COLUMNS
    warning: str = ""


def meanings_of(view: IndexView, text: str, spaces: Sequence[str]) -> list[Target]:
    """All that `text` can mean in `spaces`, which the caller has required.

    Raises:
        NotFound: The object exists and lacks the column.
    """
    outside = [node for node in view.external_nodes() if split_id(node)[0] in spaces]
    found = list(_connections(text, outside))
    lacking: list[tuple[str, str, Shape]] = []
    unread: list[Target] = []
    for name, column in _splits(text):
        for target in _source_tables(view, name, column, outside):
            (unread if target.warning else found).append(target)
        for node, shape in _objects(view, name, spaces).items():
            if not column:
                found.append(Target(node, (node,)))
            elif known := _known_column(view, node, shape, column):
                found.append(Target(f"{node}.{known}", (node,), known))
            else:
                lacking.append((node, column, shape))
    if lacking and not found and not unread:
        node, column, shape = lacking[0]
        entry = view.stored_entries([node]).get(node)
        if entry and entry.type and view.is_current(entry):
            raise no_such_column(split_id(node)[1], column, shape)
    return _without_replicas(view, found or unread) or _by_guess(view, text, spaces, outside)


def _by_guess(view: IndexView, text: str, spaces: Sequence[str], outside: Sequence[str]) -> list[Target]:
    found = [*_source_fields(view, text, outside), *_objects_like(view, text, spaces)]
    warning = "Nothing has exactly that name, so the target was taken to mean {}."
    return [
        replace(target, warning=warning.format(target.spelling))
        for target in found or _first_columns_named(view, text, spaces)
    ]


def _source_fields(view: IndexView, text: str, outside: Sequence[str]) -> Iterator[Target]:
    """A source's field without its table."""
    fields = [(node, column) for node in outside for column in {text, text.upper()}]
    read = {source_of(link) for link in view.column_links("referenced", [], fields)}
    for table, column in sorted({(_table_of(node), column) for node, column in read}):
        yield from _source_tables(view, table, column, outside)


def _objects_like(view: IndexView, text: str, spaces: Sequence[str]) -> Iterator[Target]:
    """By a label, by a name in words, or by the end of a name: SAP calls TCURR `SAP.CURRENCY.VIEW.TCURR`."""
    for name, column in _splits(text):
        if not _has_word(name):
            continue
        similar, _ = view.search(name, spaces, OBJECT_TYPE_UNSPECIFIED, 0, _MAX_SEARCHED)
        endings = (f"_{name.upper()}", f".{name.upper()}")
        for node, shape in view.shapes(similar).items():
            titles = (squeezed(split_id(node)[1]), squeezed(shape.label))
            if squeezed(name) not in titles and not node.upper().endswith(endings):
                continue
            if not column:
                yield Target(node, (node,))
            elif known := column_named(shape, column):
                yield Target(f"{node}.{known}", (node,), known)


def _first_columns_named(view: IndexView, text: str, spaces: Sequence[str]) -> list[Target]:
    """A column without its object. One that is made from a namesake is in that one's answer."""
    if not _has_word(text):
        return []
    named = {
        (node, column.name): None
        for node, columns in view.column_titles(view.with_column_like(squeezed(text), spaces))
        for column in columns
        if column.name.upper() == text.upper()
    }
    links = view.column_links("dependent", [], list(named), lambda link: link.use == COLUMN_USE_VALUE)
    made = {target_of(link) for link in links if source_of(link) in named}
    # Columns that flows copy round in a circle have no first.
    first = [column for column in named if column not in made] or list(named)
    return [Target(f"{node}.{name}", (node,), name) for node, name in first]


def ask_tenant_about(view: IndexView, space: str, text: str) -> None:
    """Before we report an object as missing, we ask the tenant, since it may be new.

    Raises:
        NotYetIndexed: The question will run again.
    """
    for name, _ in _splits(text.partition(":")[2])[:2]:
        if name and is_name(name):
            with contextlib.suppress(NotFound):
                view.root(space, name)


def no_such_target(view: IndexView, text: str, spaces: Sequence[str]) -> NotFound:
    """With what comes closest in `spaces`, which are all that the caller may read."""
    close = _closest(view, [name.rpartition(":")[2] for name, _ in _splits(text)], spaces)
    hint = f"Did you mean {', '.join(close)}?" if close else _OTHER_NAMES
    return NotFound(
        f"No object, column, source table or connection that can be read is named {text}. "
        f"If it was made just now, pass refresh=true. {hint}"
    )


def _closest(view: IndexView, names: Sequence[str], spaces: Sequence[str]) -> list[str]:
    """The ids of objects and source tables that are named most like one of `names`."""
    # The search takes no slips, and most slips are in the second half of a name.
    queries = filter(_has_word, [*names, *(name[: len(name) // 2] for name in names)])
    known = {node: split_id(node)[1].rpartition(".")[2] for node in view.external_nodes()}
    for query in queries:
        found, _ = view.search(query, spaces, OBJECT_TYPE_UNSPECIFIED, 0, _MAX_SEARCHED)
        known |= {node: split_id(node)[1] for node in found}
    wanted = [squeezed(name)[:_MAX_COMPARED_LETTERS] for name in names]
    likeness = {
        node: max(difflib.SequenceMatcher(None, name, squeezed(title)).ratio() for name in wanted)
        for node, title in known.items()
    }
    enough = 1 if 1 in likeness.values() else _MIN_LIKENESS
    close = [node for node in known if likeness[node] >= enough]
    return sorted(close, key=lambda node: -likeness[node])[:_MAX_OFFERED]


def _has_word(name: str) -> bool:
    return any(character.isalnum() for character in name)


def _splits(text: str) -> list[tuple[str, str]]:
    """Names hold dots too, so each of the last dots or hyphens may be the one before a column."""
    cuts = [at for at, character in enumerate(text[:-1]) if character in ".-" and at][-_MAX_SPLITS:]
    return [(text, ALL_COLUMNS), *((text[:at], text[at + 1 :]) for at in reversed(cuts))]


def _objects(view: IndexView, name: str, spaces: Sequence[str]) -> dict[str, Shape]:
    if ":" in name:
        space, name = split_id(name)
        spaces = [known for known in spaces if known.upper() == space.upper()]
    if not name or not spaces or not is_name(name):
        return {}
    exact = view.stored_entries([object_id(space, name) for space in spaces])
    nodes = [node for node, entry in exact.items() if entry.type]
    if not nodes and _has_word(name):
        similar, _ = view.search(name, spaces, OBJECT_TYPE_UNSPECIFIED, 0, _MAX_SEARCHED)
        nodes = [node for node in similar if split_id(node)[1].upper() == name.upper()]
    if not nodes and len(spaces) == 1:
        # Who still uses a deleted object is worth an answer.
        links = view.links_including_hidden("referenced", [object_id(spaces[0], name)])
        nodes = [link.referenced for link in links if link.owner != HIDDEN][:1]
        view.entries(nodes)
    shapes = view.shapes(nodes)
    return {node: shapes.get(node, Shape()) for node in nodes}


def _known_column(view: IndexView, node: str, shape: Shape, column: str) -> str:
    """Who still uses a dropped column is worth an answer too."""
    return column_named(shape, column) or (column if view.column_users(node, [column]) else "")


def _connections(text: str, outside: Sequence[str]) -> Iterator[Target]:
    """`S4`, or `S4/` where a table has that name too, or `external/SALES/S4` for that of one space."""
    wanted = text.upper().removesuffix("/")
    nodes = [
        node
        for node in outside
        if wanted == system_of(node).upper()
        or (wanted.count("/") == 2 and node.upper().startswith(f"{wanted}/"))
    ]
    if nodes:
        yield Target(f"{system_of(nodes[0])}/", tuple(nodes))


def _table_of(node: str) -> str:
    """An external id without its space."""
    return f"{system_of(node)}/{split_id(node)[1]}"


def _source_tables(view: IndexView, name: str, column: str, outside: Sequence[str]) -> Iterator[Target]:
    wanted = name.upper()
    tables: dict[str, list[str]] = defaultdict(list)
    for node in outside:
        if node.upper().endswith(wanted):
            table = _table_of(node)
            if wanted in (node.upper(), table.upper()) or table.upper().endswith(
                (f"/{wanted}", f".{wanted}")
            ):
                tables[table].append(node)
    for table, nodes in tables.items():
        if not column:
            yield Target(table, tuple(nodes))
            continue
        fields = {
            link.referenced_column.upper(): link.referenced_column
            for link in view.column_links("referenced", nodes)
        }
        if known := fields.get(column.upper()):
            yield Target(f"{table}.{known}", tuple(nodes), known)
        else:
            close = close_names(column, fields.values())
            hint = f" Did you mean {', '.join(close)}?" if close else ""
            warning = f"No definition names the field {column} of {table}.{hint}"
            yield Target(f"{table}.{column}", tuple(nodes), column, warning)


def _without_replicas(view: IndexView, targets: list[Target]) -> list[Target]:
    """A table is often named like the source that fills it. The source's answer then holds the table's."""
    sources = [node for target in targets for node in target.nodes if is_external(node)]
    if len(targets) == 1 or not sources:
        return targets
    filled = walk_data(view, sources, upstream=False).depths
    return [t for t in targets if is_external(t.nodes[0]) or t.nodes[0] not in filled]
