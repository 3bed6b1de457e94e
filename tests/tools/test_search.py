import pytest

from sap_backend.sandbox import Content
from sap_backend.sandbox import builders as b
from tests.support.rig import held, rig_for, stand_in


@pytest.fixture(scope="module")
async def rig(tmp_path_factory):
    content = Content()
    content.put_all("MANY", *(b.table(f"ASSET_{n:03}", label=f"Filler {n}") for n in range(1, 621)))
    content.put_all(
        "S",
        b.table("3VF_SALES_ORDER"),
        b.table("ORDER"),
        b.table("BORDERS"),
        b.table("T_LABELLED", label="Order book"),
        b.table("T_COLUMN", {"ORDER_NO": b.string(), "KUNNR": b.string(10, "Debitor")}),
        b.sql_text_view("V_SQL", "SELECT ID FROM BORDERS WHERE ID <> 'zanzibar' ORDER BY ID", ["ID"]),
        b.table("T_KO", label="월별매출 현황"),
        b.table("T_JA", label="得意先別売上データ"),
        b.table("T_DE", label="Kundenaufträge nach Straße"),
        b.table("CustomerLifetimeValue"),
    )
    async with held(rig_for(tmp_path_factory.mktemp("search"), stand_in(content))) as rig:
        yield rig


async def found(rig, query, **arguments):
    return [
        item["technical_name"]
        for item in (await rig.data("search_objects", query=query, **arguments))["items"]
    ]


async def test_names_rank_before_labels_columns_and_sql(rig):
    items = (await rig.data("search_objects", query="order"))["items"]
    assert [(item["technical_name"], item["matched"]) for item in items] == [
        ("ORDER", "name"),
        ("3VF_SALES_ORDER", "name"),
        ("T_LABELLED", "label"),
        ("BORDERS", "name"),
        ("T_COLUMN", "column"),
        ("V_SQL", "sql"),
    ]
    pages = await rig.pages("search_objects", query="order", limit=1)
    assert [page["items"][0] for page in pages] == items


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("ASSET_620", "ASSET_620"),
        ("Filler 620", "ASSET_620"),
        ("3vf_sales", "3VF_SALES_ORDER"),
        ("salesorder", "3VF_SALES_ORDER"),
        ("VF", "3VF_SALES_ORDER"),
        ("lifetime value", "CustomerLifetimeValue"),
        ("debitor", "T_COLUMN"),
        ("zanzibar", "V_SQL"),
        ("매출", "T_KO"),
        ("현황 월별", "T_KO"),
        ("売上", "T_JA"),
        ("ﾃﾞｰﾀ", "T_JA"),
        ("aufträge", "T_DE"),
        ("AUFTRAEGE", "T_DE"),
        ("auftrag strasse", "T_DE"),
    ],
)
async def test_it_is_found(rig, query, name):
    assert await found(rig, query) == [name]


@pytest.mark.parametrize(
    "query", ['"zanzibar', "zanzibar*", "(zanzibar):", "-zanzibar", "^zanzibar%", "zanzibar';--"]
)
async def test_punctuation_is_never_syntax(rig, query):
    assert await found(rig, query) == ["V_SQL"]


async def test_operators_are_plain_words(rig):
    assert await found(rig, "zanzibar OR debitor") == []
    assert await found(rig, "name:order") == []
    assert (await rig.error("search_objects", query='"*"'))["code"] == "INVALID_ARGUMENT"


async def test_filters_apply_before_the_cut_and_totals_are_true(rig):
    assert await found(rig, "order", object_type="views", limit=1) == ["V_SQL"]
    assert await found(rig, "order", space="MANY") == []
    data = await rig.data("search_objects", query="asset", limit=5)
    assert (data["total"], data["next_offset"], data["complete"]) == (620, 5, True)


async def test_an_unknown_space_is_an_error_and_not_an_empty_answer(rig):
    assert (await rig.error("search_objects", query="order", space="NOPE"))["code"] == "PERMISSION_DENIED"
