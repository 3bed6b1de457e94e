import random

import pytest

from sap_backend.sandbox import builders as b
from sap_backend.sandbox import company
from tests.support import faults
from tests.support.generated import generate
from tests.support.graphs import gaps, name_in
from tests.support.rig import held, rig_for, stand_in


@pytest.fixture(scope="module")
async def pair(tmp_path_factory):
    dev, prd = stand_in(), stand_in(company("PRD"))
    async with held(rig_for(tmp_path_factory.mktemp("pair"), dev, prd=prd)) as rig:
        rig.prd = prd
        yield rig


async def compare(pair, space, **arguments):
    pages = await pair.pages("compare_environments", space=space, target_environment="PRD", **arguments)
    return {name_in(item["id"]): item for page in pages for item in page["items"]}, pages[0]


def said(item):
    return {(detail["aspect"], detail.get("name", ""), detail["change"]) for detail in item["details"]}


def broken(item):
    return {(name_in(entry["id"]), entry["cause"], entry.get("column")) for entry in item["breaks"]}


async def test_dev_is_ahead_of_prd(pair):
    items, data = await compare(pair, "SALES")
    assert {name: item["change"] for name, item in items.items()} == {
        "2VD_CUSTOMER": "changed",
        "3VR_RETURNS": "added",
        "2VR_ORDER_LINE": "changed",
        "3VR_KEY_ACCOUNTS": "removed",
    }
    assert said(items["2VD_CUSTOMER"]) == {("type", "COUNTRY", "changed"), ("column", "SEGMENT", "removed")}
    assert broken(items["2VD_CUSTOMER"]) == {
        ("3VR_KEY_ACCOUNTS", "type_changed", "COUNTRY"),
        ("3VR_KEY_ACCOUNTS", "column_removed", "SEGMENT"),
    }
    assert broken(items["3VR_RETURNS"]) == {("1LT_RETURNS", "source_missing", None)}
    assert (said(items["2VR_ORDER_LINE"]), data["complete"]) == ({("formula", "MARGIN", "changed")}, True)


async def test_an_environment_compared_with_itself_gives_nothing(pair):
    data = await pair.data("compare_environments", space="SALES", target_environment="DEV")
    assert (data["items"], data["complete"]) == ([], True)
    assert data["unchanged"] == len(pair.tenant.content.spaces["SALES"].objects)


async def test_a_user_that_travels_along_breaks_only_if_left_behind(pair):
    for tenant, columns in ((pair.prd, ["ID", "OLD"]), (pair.tenant, ["ID", "NEW"])):
        table = b.table("T", columns)
        tenant.content.put_all("ALONG", table, b.view("V", b.select(table, *columns)))
    pair.prd.content.put(
        "AFAR",
        b.view("FAR", b.select(b.shared("ALONG", b.table("T", ["ID", "OLD"])), "ID", where="OLD = 'x'")),
    )
    items, _ = await compare(pair, "ALONG", refresh=True)
    assert (broken(items["T"]), broken(items["V"])) == ({("FAR", "column_removed", "OLD")}, set())
    items, _ = await compare(pair, "ALONG", technical_name="T")
    assert broken(items["T"]) == {("FAR", "column_removed", "OLD"), ("V", "column_removed", "OLD")}
    items, _ = await compare(pair, "ALONG", technical_name="V")
    assert broken(items["V"]) == {("T", "source_column_missing", "NEW")}


async def test_a_side_that_cannot_be_read_is_a_gap_and_nothing_is_removed_or_added(pair):
    for tenant in (pair.tenant, pair.prd):
        tenant.content.put_all("FOG", b.table("T"), b.data_flow("F", b.table("T"), b.table("T")))
    pair.tenant.inject("/FOG/dataflows", faults.status(403), times=None)
    pair.prd.content.put("FOG", b"{", object_type="local-tables", name="T")
    items, data = await compare(pair, "FOG")
    assert (items, gaps(data)) == ({}, {("denied", "FOG"), ("malformed", "FOG:T")})
    pair.tenant.content.put("ONLY_DEV", b.table("T"))
    for name in ({}, {"technical_name": "T"}):
        items, data = await compare(pair, "ONLY_DEV", **name)
        assert (items, gaps(data)) == ({}, {("denied", "ONLY_DEV")})
    error = await pair.error(
        "compare_environments", space="SALES", target_environment="PRD", technical_name="NONE"
    )
    assert error["code"] == "NOT_FOUND"


T, U = b.table("T", ["ID", "x", "CREATED_ON"]), b.table("U", ["ID", "x"])


def joined(kind="inner", on="T.ID = U.ID"):
    return b.view("V", b.select(b.join(T, U, on, kind), "T.ID"))


def flow(expression):
    return b.data_flow("V", T, U, {"ID": expression})


@pytest.mark.parametrize(
    ("before", "after", "aspect"),
    [
        (b.table("V", {"x": b.string(5)}), b.table("V", {"x": b.string(6)}), "type"),
        (b.table("V", {"x": b.string(5)}), b.table("V", {"x": b.string(5, key=True)}), "key"),
        (b.table("V", ["ID"]), b.table("V", ["ID", "CREATED_ON"]), "column"),
        (b.table("V"), b.table("V", label="Other"), "label"),
        (b.view("V", b.select(T, "ID")), b.view("V", b.select(T, "ID"), exposed=True), "exposure"),
        (b.view("V", b.select(T, "ID")), b.view("V", b.select(U, "ID")), "source"),
        (
            b.view("V", b.select(T, "ID", where="x = 'a'")),
            b.view("V", b.select(T, "ID", where="x = 'b'")),
            "filter",
        ),
        (joined(), joined(on="T.x = U.x"), "join"),
        (joined(), joined("left"), "join"),
        (flow("ID"), flow("UPPER(ID)"), "mapping"),
        (b.task_chain("V", flow("ID")), b.task_chain("V", b.data_flow("W", T, U)), "step"),
        (
            b.sql_text_view("V", "SELECT ID FROM T", ["ID"]),
            b.sql_text_view("V", "SELECT DISTINCT ID FROM T", ["ID"]),
            "group",
        ),
        (
            b.sql_text_view("V", "SELECT ID FROM T WHERE x = 'a b'", ["ID"]),
            b.sql_text_view("V", "SELECT ID FROM T WHERE x = 'a  b'", ["ID"]),
            "filter",
        ),
        (b.table("V"), b.view("V", b.select(T, "ID")), "object_type"),
    ],
)
async def test_a_change_of_meaning_is_named(pair, request, before, after, aspect):
    space = f"CASE_{request.node.callspec.indices['aspect']}"
    pair.prd.content.put_all(space, T, U, before)
    pair.tenant.content.put_all(space, T, U, after)
    items, _ = await compare(pair, space, technical_name="V")
    assert aspect in {detail["aspect"] for detail in items["V"]["details"]}


async def test_a_lost_access_control_is_named(pair):
    document = pair.prd.content.document("SALES", "3VF_SALES_ORDER")
    pair.prd.content.put("GUARDED", document)
    del document["definitions"]["3VF_SALES_ORDER"]["@DataWarehouse.dataAccessControl.usage"]
    pair.tenant.content.put("GUARDED", document)
    items, _ = await compare(pair, "GUARDED")
    assert said(items["3VF_SALES_ORDER"]) == {("access_control", "GUARDED:DAC_SALES_ORG", "removed")}


def rearranged(node, rng, parent=""):
    """The same meaning, in another key order and on another canvas."""
    if isinstance(node, list):
        return [rearranged(entry, rng, parent) for entry in node]
    if not isinstance(node, dict):
        return f"  {node} -- tidied\n" if parent == "@DataWarehouse.sqlEditor.query" else node
    moved = {key: rng.randrange(900) for key in ("x", "y") if parent == "metadata" and key in node}
    return {key: rearranged(node[key], rng, key) for key in rng.sample(list(node), len(node))} | moved


def leaves(node, path=()):
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield from leaves(node[key], (*path, key))
    elif not {"x", "y", "width", "height", "points", "layout", "_meta"} & set(path):
        yield path


@pytest.mark.parametrize("seed", [1, 2, 3])
async def test_layout_gives_nothing_and_each_single_change_of_meaning_is_reported(pair, seed):
    rng, space = random.Random(seed), f"RANDOM_{seed}"
    changed = {}
    for name, stored in (content := generate(seed, 150, 1)).spaces["SPACE_00"].objects.items():
        document = content.document("SPACE_00", name)
        pair.prd.content.put(space, document, object_type=stored.object_type, name=name)
        document = rearranged(document, rng) | {"editorSettings": {name: {"uiModel": str(rng.random())}}}
        own = [
            path
            for path in leaves(document)
            if path[0] != "editorSettings" and name in path[:2] and "kind" not in path
        ]
        if rng.random() < 0.6:
            *above, last = rng.choice(own)
            parent = document
            for step in above:
                parent = parent[step]
            value = parent[last]
            parent[last] = (
                not value if isinstance(value, bool) else value + 1 if isinstance(value, int) else f"Z{value}"
            )
            changed[name] = (*above, last)
        pair.tenant.content.put(space, document, object_type=stored.object_type, name=name)
    items, data = await compare(pair, space)
    assert [path for name, path in changed.items() if name not in items] == []
    assert items.keys() == changed.keys()
    assert all(item["details"] for item in items.values())
    assert data["unchanged"] > 30


async def test_spacing_in_sql_is_no_change(pair):
    pair.prd.content.put_all("SPACED", T, b.sql_text_view("V", "SELECT ID,x FROM T WHERE x='a'", ["ID", "x"]))
    pair.tenant.content.put_all(
        "SPACED", T, b.sql_text_view("V", "SELECT ID, x\nFROM T WHERE x = 'a'", ["ID", "x"])
    )
    assert (await compare(pair, "SPACED"))[0] == {}


async def test_a_parameter_that_changes_type_or_that_a_source_lacks_is_a_break(pair):
    for tenant, parameters in (
        (pair.prd, {"X": b.integer()}),
        (pair.tenant, {"X": b.date(), "Y": b.integer()}),
    ):
        source = b.view("S", b.select(T, "ID"), parameters=parameters)
        caller = b.view("V", b.select(b.source(source, arguments=dict.fromkeys(parameters, "1")), "ID"))
        tenant.content.put_all("PASSED", T, source, caller)
    items, _ = await compare(pair, "PASSED", technical_name="S")
    assert broken(items["S"]) == {("V", "parameter_changed", "X"), ("V", "parameter_changed", "Y")}
    items, _ = await compare(pair, "PASSED", technical_name="V")
    assert broken(items["V"]) == {("S", "parameter_changed", "X"), ("S", "parameter_changed", "Y")}


async def test_removing_an_association_breaks_the_view_that_selects_it(pair):
    texts = b.table("TEXTS")
    linked = b.table("T", associations={"_TEXTS": b.Link(texts, {"ID": "ID"})})
    pair.prd.content.put_all("UNLINKED", texts, linked, b.view("V", b.select(linked, "ID", "_TEXTS")))
    pair.tenant.content.put_all("UNLINKED", texts, b.table("T"))
    items, _ = await compare(pair, "UNLINKED", technical_name="T", refresh=True)
    assert broken(items["T"]) == {("V", "column_removed", "_TEXTS")}
