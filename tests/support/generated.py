"""Seeded tenants of any size, and random changes to them."""

import random
from datetime import UTC, datetime, timedelta

from sap_backend.sandbox import Content
from sap_backend.sandbox import builders as build
from sap_backend.sandbox.builders.queries import Relation
from sap_backend.sandbox.documents import Document, Json, columns_of

_TOPICS = (
    "ORDER",
    "INVOICE",
    "CUSTOMER",
    "PRODUCT",
    "STOCK",
    "DELIVERY",
    "LEDGER",
    "VENDOR",
    "PLANT",
    "ASSET",
)
_LABELS = ("Orders", "Lieferungen", "Bestände", "매출 집계", "고객", "在庫", "請求書", "Master data")
_COLUMNS = {
    f"{topic}_{suffix}": element
    for topic in _TOPICS
    for suffix, element in {
        "NO": build.string(10),
        "NAME": build.string(60),
        "TYPE": build.string(4),
        "DATE": build.date(),
        "COUNT": build.integer(),
        "AMOUNT": build.decimal(),
        "GROUP": build.string(12),
        "STATUS": build.string(1),
    }.items()
}
_COLUMN_NAMES = list(_COLUMNS)
_KEY = "ID"
_LAYERS = 5
_SHARE_OF_TABLES = 0.35
# What is made where no table is: the rest of the 90% are views.
_WEIGHTS = {"view": 55, "flow": 4, "model": 3.5, "chain": 1.5, "access_control": 1}


def generate(seed: int, objects: int, spaces: int) -> Content:
    """Exactly `objects` objects, spread over SPACE_00, SPACE_01, ... with no cycle and nothing dangling."""
    generator = _Generator(random.Random(seed), [f"SPACE_{number:02}" for number in range(spaces)])
    for number in range(objects):
        generator.add(generator.spaces[number % spaces], number)
    return generator.content


class _Generator:
    def __init__(self, rng: random.Random, spaces: list[str]) -> None:
        self.content, self.spaces, self._rng = Content(), spaces, rng
        # Only names are kept, so that generating takes little more memory than serving.
        self._layers: dict[str, list[list[str]]] = {space: [[] for _ in range(_LAYERS)] for space in spaces}
        self._unfilled: dict[str, list[int]] = {space: [] for space in spaces}
        self._unchained: dict[str, list[Document]] = {space: [] for space in spaces}
        self._controls: dict[str, list[str]] = {space: [] for space in spaces}
        self._now = datetime.now(UTC)
        for space in spaces:
            self.content.put_space(space)

    def add(self, space: str, number: int) -> None:
        rng, tables = self._rng, self._layers[space][0]
        stem = f"{rng.choice(_TOPICS)}_{number:05}"
        [kind] = rng.choices(list(_WEIGHTS), list(_WEIGHTS.values()))
        if len(tables) < 2 or rng.random() < _SHARE_OF_TABLES:
            self._table(space, stem)
        elif kind == "flow" and self._unfilled[space]:
            self._flow(space, stem)
        elif kind == "chain" and self._unchained[space]:
            self._chain(space, f"TC_{stem}")
        elif kind == "model":
            self._model(space, f"4AM_{stem}")
        elif kind == "access_control":
            permissions = self._read(space, rng.choice(tables))
            user = list(permissions.elements)[1]
            self.content.put(
                space, build.access_control(f"DAC_{stem}", permissions, user=user, criteria=[_KEY])
            )
            self._controls[space].append(f"DAC_{stem}")
        else:
            self._view(space, stem)

    def _table(self, space: str, stem: str) -> None:
        columns, label = _random_columns(self._rng), self._rng.choice(_LABELS)
        if self._rng.random() < 0.1:
            name = f"1RT_{stem}"
            document = build.remote_table(
                name, columns, connection="ERP", remote=f'"ERP"."{stem}"', label=label
            )
        else:
            name = f"1LT_{stem}"
            document = build.table(name, columns, label=label)
            if position := len(self._layers[space][0]):
                self._unfilled[space].append(position)
        self.content.put(space, document)
        self._layers[space][0].append(name)

    def _view(self, space: str, stem: str) -> None:
        rng = self._rng
        layer = rng.randrange(1, _LAYERS)
        first, second = self._pick(space, layer), self._pick(space, rng.randint(1, layer))
        control = None
        if self._controls[space] and rng.random() < 0.1:
            control = build.Link(rng.choice(self._controls[space]), {_KEY: _KEY})
        name = f"{layer + 1}V_{stem}"
        self.content.put(space, _random_view(rng, name, first, second, control))
        self._layers[space][layer].append(name)

    def _flow(self, space: str, stem: str) -> None:
        rng, tables = self._rng, self._layers[space][0]
        position = self._unfilled[space].pop()
        target = self._read(space, tables[position])
        kind = rng.choice(("RF", "DF", "TF"))
        if kind == "RF":
            flow = build.replication_flow(f"RF_{stem}", build.Replication(stem, target), connection="ERP")
        else:
            # Reading only from an older table rules out cycles.
            origin = self._read(space, tables[rng.randrange(position)])
            mappings = dict(zip(target.elements, origin.elements, strict=False))
            if kind == "DF":
                flow = build.data_flow(f"DF_{stem}", origin, target, mappings)
            else:
                query = build.select(origin, *(f"{read} as {written}" for written, read in mappings.items()))
                flow = build.transformation_flow(f"TF_{stem}", query, target)
        self.content.put(space, flow)
        self._unchained[space].append(flow)

    def _chain(self, space: str, name: str) -> None:
        flows, self._unchained[space] = self._unchained[space][-5:], []
        chain = build.task_chain(name, *flows, ignore_errors=True)
        self.content.put(space, chain)
        steps = [node["taskIdentifier"]["objectId"] for node in chain["taskchains"][name]["nodes"][1:]]
        for hours_ago in (30, 6):
            start, children = self._now - timedelta(hours=hours_ago), []
            for step in steps:
                failed = self._rng.random() < 0.1
                children.append(
                    self.content.put_run(
                        space,
                        step,
                        "FAILED" if failed else "COMPLETED",
                        start=children[-1].end if children else start,
                        messages=[("ERROR", "The source could not be read.")] if failed else [],
                    )
                )
            self.content.put_run(
                space, name, start=start, duration=children[-1].end - start, children=children
            )

    def _model(self, space: str, name: str) -> None:
        fact = self._pick(space, _LAYERS)
        measures = [column for column, element in fact.elements.items() if element["type"] == "cds.Decimal"]
        attributes = [column for column in fact.elements if column not in measures]
        self.content.put(space, build.analytic_model(name, fact, attributes=attributes, measures=measures))

    def _pick(self, space: str, below: int) -> Relation:
        """A source from the highest filled layer below `below`, one time in ten from another space."""
        home = self._rng.choice(self.spaces) if self._rng.random() < 0.1 else space
        names = next(layer for layer in reversed(self._layers[home][:below]) if layer)
        document = self.content.document(home, self._rng.choice(names))
        return build.source(document) if home == space else build.shared(home, document)

    def _read(self, space: str, name: str) -> Relation:
        return build.source(self.content.document(space, name))


def _random_columns(rng: random.Random) -> dict[str, Json]:
    names = rng.sample(_COLUMN_NAMES, rng.randint(7, 39))
    return {_KEY: build.integer(key=True)} | {name: _COLUMNS[name] for name in names}


def _random_view(
    rng: random.Random, name: str, first: Relation, second: Relation, control: build.Link | None = None
) -> Document:
    """Like its sources, it has 8 to 40 columns, of which the key comes first."""
    own, other = list(first.elements)[1:], list(second.elements)[1:]
    kept = rng.sample(own, rng.randint(min(7, len(own)), len(own)))
    shape = rng.random()
    if shape < 0.4:
        joined = build.join(build.source(first, "A"), build.source(second, "B"), "A.ID = B.ID", "left")
        added = [f"B.{column}" for column in other if column not in kept][: min(8, 39 - len(kept))]
        query = build.select(joined, "A.ID", *(f"A.{column}" for column in kept), *added)
    elif shape < 0.55:
        branches = (
            build.select(first, _KEY, *kept[: len(other)]),
            build.select(second, _KEY, *other[: len(kept)]),
        )
        query = build.select(build.source(build.union(*branches), "Union 1"))
    else:
        computed = f"COALESCE({kept[0]}, {rng.choice(own)}) as {kept[0]}"
        query = build.select(first, _KEY, computed, *kept[1:], where=f"{rng.choice(own)} is not null")
    sql, exposed = rng.random() < 0.25, rng.random() < 0.1
    return build.view(name, query, label=rng.choice(_LABELS), sql=sql, exposed=exposed, protected_by=control)


def mutate(
    content: Content, rng: random.Random, kinds: tuple[str, ...] = ("add", "remove", "columns", "sources")
) -> tuple[str, str, str]:
    """Make one change of meaning to generated content, and return its kind, space and object name.

    The kinds are `add`, `remove`, `columns` and `sources`. As on a real tenant, a change may leave other
    objects with a source or column that is gone, and new sources may close a cycle.
    """
    space = rng.choice(list(content.spaces))
    objects = content.spaces[space].objects
    tables = [name for name, stored in objects.items() if stored.object_type == "local-tables"]
    views = [name for name, stored in objects.items() if stored.object_type == "views"]
    kind = rng.choice(kinds)

    def view_of_others(name: str, others: list[str]) -> Document:
        return _random_view(
            rng, name, *(build.source(content.document(space, n)) for n in rng.choices(others, k=2))
        )

    if kind == "remove" and objects:
        name = rng.choice(list(objects))
        content.remove(space, name)
        return kind, space, name
    if kind == "columns" and tables:
        name = rng.choice(tables)
        content.change(space, name, lambda document: _change_column(document["definitions"][name], rng))
        return kind, space, name
    if kind == "sources" and views:
        name = rng.choice(views)
        current = {name, *content.get(space, name).sources}
        if others := [other for other in tables + views if other not in current]:
            content.put(space, view_of_others(name, others))
            return kind, space, name
    name = f"NEW_{rng.getrandbits(48):012X}"
    as_view = tables and rng.random() < 0.5
    content.put(
        space, view_of_others(name, tables + views) if as_view else build.table(name, _random_columns(rng))
    )
    return "add", space, name


def _change_column(definition: Json, rng: random.Random) -> None:
    elements, names = definition["elements"], list(columns_of(definition))[1:]
    name, change = rng.choice(names), rng.choice(("drop", "retype", "add"))
    if change == "drop" and len(names) > 1:
        del elements[name]
    elif change == "retype":
        elements[name] = build.string(elements[name].get("length", 0) + 100)
    else:
        elements[f"EXTRA_{rng.getrandbits(32):08X}"] = build.string()
