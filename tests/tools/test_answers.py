"""describe_space, explain_column, get_impact and find_columns, on models whose answers are known."""

import json

import pytest

from sap_backend.graph.column_matching import holds, terms_of
from sap_backend.graph.named_columns import no_such_column
from sap_backend.lineage.model import Column, Shape
from sap_backend.sandbox import builders as b
from sap_backend.sandbox import company
from tests.support.rig import held, rig_for, stand_in

VBAP = "external/INBOUND/S4_ERP/SLT.001.VBAP"
LONG = "매출" * 20


def add_people(content):
    people = b.table(
        "PEOPLE", {"ID": b.integer(), "SMTP_ADDR": b.string(label="E-Mail Address"), "BADGE": b.string()}
    )
    kna1 = b.table("KNA1", {"ID": b.integer(), "NAME1": b.string()})
    contact = b.view("CONTACT", b.select(people, "ID", "LOWER(SMTP_ADDR) as C1"), usage="dimension")
    content.put_all(
        "HR",
        people,
        kna1,
        contact,
        b.replication_flow("RF_EU", b.Replication("KNA1", kna1), connection="S4_EU"),
        b.view("MAILING", b.select(contact, "C1 as RECIPIENT"), exposed=True),
        b.view(
            "IDS", b.select(people, "ID"), exposed=True, associations={"_C": b.Link(contact, {"ID": "ID"})}
        ),
        b.view("OF_GONE", b.select(b.table("GONE"), "ID")),
        b.view("OF_DROPPED", b.select(b.table("PEOPLE", {"OLD": b.string()}), "OLD")),
        b.view("ONE", b.select(people, "1 as N"), elements={"N": b.integer("Count of rows")}),
        b.table("1LT_PRODUCT"),
    )
    for system in ("CRM_A", "CRM_B"):
        content.put(
            "HR", b.remote_table(f"R_{system}", {"ID": b.integer()}, connection=system, remote='"X"."LEAD"')
        )


def add_drafts(content):
    """Each draft leaves out something that the deployed version still has."""
    pay = b.table("PAY", {"ID": b.integer(), "OLD": b.decimal(), "NEW": b.decimal(), "IBAN": b.string()})
    columns = {"elements": {"X": b.decimal()}}
    content.put("DRAFT", pay)
    content.put("DRAFT", b.view("BANK", b.select(pay, "IBAN"), exposed=True))
    content.put("DRAFT", b.view("BONUS", b.select(pay, "OLD * 2 as X", where="ID > 0"), **columns))
    content.put("DRAFT", b.table("STAFF", {"ID": b.integer(), "PASSPORT": b.string()}))
    for draft in (
        b.view("BANK", b.select(pay, "IBAN")),
        b.view("BONUS", b.select(pay, "NEW * 3 as X"), **columns),
        b.table("STAFF", {"BADGE": b.string()}),
    ):
        content.put("DRAFT", draft, status="ChangesToDeploy")


def add_wide_and_deep(content):
    below = b.table("BASE", {f"{LONG}_{n}": b.decimal() for n in range(40)} | {"ID": b.integer()})
    content.put("DEEP", below)
    for level in range(15):
        below = b.view(f"V{level}_{LONG}", below, exposed=True, label=LONG * 5)
        content.put("DEEP", below)


@pytest.fixture(scope="module")
async def module_rig(tmp_path_factory):
    content = company("DEV")
    add_people(content)
    add_drafts(content)
    add_wide_and_deep(content)
    async with held(rig_for(tmp_path_factory.mktemp("answers"), stand_in(content))) as rig:
        yield rig


async def test_a_space_leads_with_its_model_and_the_source_tables_under_it(rig):
    space = await rig.data("describe_space", space="SALES")
    model = space["models"][0]
    assert (model["id"], model["exposed"], model["rests_on"][1]) == ("SALES:4AM_SALES", True, VBAP)
    assert [layer["objects"] for layer in space["layers"]] == [3, 4, 4, 2, 1]
    assert space["spaces"][1] == {"space": "FINANCE", "takes": ["3VF_SALES_ORDER"]}
    assert space["hubs"][0] == {"id": "SALES:2VD_CUSTOMER", "used_by": 4}
    inbound = await rig.data("describe_space", space="INBOUND")
    assert inbound["connections"][0] == {"connection": "S4_ERP", "reads": ["SLT.001.VBAK", "SLT.001.VBAP"]}


async def test_a_figure_has_its_formula_with_copies_folded_and_the_filters_under_it(rig):
    made = await rig.data(
        "explain_column", space="SALES", technical_name="3VR_CUSTOMER_MARGIN", column="MARGIN"
    )
    assert [step["formula"] for step in made["steps"]] == ["SUM(MARGIN)", "NET_AMOUNT * 0.98 - COST_AMOUNT"]
    assert made["steps"][1]["inputs"] == [
        "NET_AMOUNT from SLT.001.VBAP.NETWR",
        "COST_AMOUNT from SLT.001.VBAP.WAVWR",
    ]
    assert made["sources"] == [{"id": VBAP, "columns": ["NETWR", "WAVWR"]}]
    assert "STATUS <> 'X'" in [condition["expression"] for condition in made["conditions"]]


async def test_a_flows_formula_is_a_step_and_a_constant_has_no_source(rig):
    made = await rig.data("explain_column", space="SALES", technical_name="2VD_CUSTOMER", column="국가")
    [step] = made["steps"]
    assert (made["column"], step["flow"], step["formula"]) == (
        "COUNTRY",
        "INBOUND:DF_CRM_CUSTOMER",
        "UPPER(COUNTRY_ISO)",
    )
    one = await rig.data("explain_column", space="HR", technical_name="ONE", column="count of rows")
    assert ([step["formula"] for step in one["steps"]], one["sources"]) == (["1"], [])


async def test_a_converted_figure_names_its_rates_and_a_models_its_variable(rig):
    made = await rig.data(
        "explain_column", space="FINANCE", technical_name="4AM_REVENUE", column="NET_AMOUNT_EUR"
    )
    assert (made["aggregation"], "FINANCE:SAP.CURRENCY.VIEW.TCURR" in made["steps"][0]["rates"]) == (
        "SUM",
        True,
    )
    made = await rig.data("explain_column", space="SALES", technical_name="4AM_SALES", column="GROSS_PROFIT")
    assert [variable["id"] for variable in made["variables"]] == ["SALES:4AM_SALES", "SALES:3VF_SALES_YEAR"]
    assert [condition["id"] for condition in made["conditions"] if condition["kind"] != "filter"] == [
        "SALES:3VF_SALES_ORDER",
        "SALES:TF_ORDER_LINE",
    ]


async def test_a_wrong_column_gets_the_likely_ones(rig):
    error = await rig.error("explain_column", space="SALES", technical_name="4AM_SALES", column="profit")
    assert (error["code"], "Did you mean GROSS_PROFIT" in error["message"]) == ("NOT_FOUND", True)


@pytest.mark.parametrize(
    ("given", "first"),
    [
        ("conversion rate", "CnvtdAmount"),
        ("quotation net value", "QuotationNetAmount"),
        ("Incoterm", "Incoterms"),
    ],
)
def test_columns_are_offered_by_their_words_and_then_by_their_letters(given, first):
    columns = (
        Column("CreationDate"),
        Column("Incoterms"),
        Column("CnvtdAmount", "Converted Sales Quotation Net Amount"),
        Column("QuotationNetAmount"),
    )
    assert f"Did you mean {first}" in no_such_column("V", given, Shape(columns=columns)).message


@pytest.mark.parametrize(
    "target", ["VBAP.NETWR", "NETWR", " vbap-netwr ", "S4_ERP/SLT.001.VBAP.NETWR", f"{VBAP}.NETWR"]
)
async def test_a_source_field_is_understood_as_people_write_it(rig, target):
    impact = await rig.data("get_impact", target=target)
    assert (impact["changed"], impact["column"], impact["exposed_by_effect"]) == (
        [VBAP],
        "NETWR",
        {"value": 5},
    )
    assert "INBOUND:1LT_SALES_ORDER" not in [item["id"] for item in impact["items"]]


async def test_a_field_that_only_filters_says_where(rig):
    first = (await rig.data("get_impact", target="VBAK-GBSTK"))["items"][0]
    assert (first["how"], "columns" in first) == (["filter"], False)
    assert first["because"] == ["filter in SALES:TF_ORDER_LINE: STATUS <> 'X'"]


async def test_a_connection_hits_its_flows_and_chains_too(rig):
    items = (await rig.data("get_impact", target="plm", limit=100))["items"]
    how = {item["id"]: item["how"] for item in items}
    assert (how["INBOUND:RF_PLM_PRODUCT"], how["INBOUND:TC_MASTER_DATA"]) == (["flow"], ["runs"])
    assert (how["SALES:4AM_SALES"][0], how["FINANCE:4AM_REVENUE"]) == ("value", ["association"])


@pytest.mark.parametrize(
    ("target", "candidates"),
    [("LEAD", ["CRM_A/X.LEAD", "CRM_B/X.LEAD"]), ("1LT_PRODUCT", ["HR:1LT_PRODUCT", "INBOUND:1LT_PRODUCT"])],
)
async def test_an_ambiguous_target_gives_candidates_that_are_not(rig, target, candidates):
    impact = await rig.data("get_impact", target=target)
    assert (impact["candidates"], impact["items"], impact["exposed"]) == (candidates, [], None)
    for candidate in candidates:
        assert len((await rig.data("get_impact", target=candidate))["changed"]) == 1


async def test_a_space_or_the_way_of_the_data_settles_a_name(rig):
    assert (await rig.data("get_impact", target="1LT_PRODUCT", space="HR"))["changed"] == ["HR:1LT_PRODUCT"]
    replicated = await rig.data("get_impact", target="KNA1.NAME1")
    assert sorted(item["id"] for item in replicated["items"]) == ["HR:KNA1", "HR:RF_EU"]


@pytest.mark.parametrize(("target", "user"), [("HR:GONE", "HR:OF_GONE"), ("PEOPLE.OLD", "HR:OF_DROPPED")])
async def test_what_is_deleted_and_still_used_has_an_impact(rig, target, user):
    assert [item["id"] for item in (await rig.data("get_impact", target=target))["items"]] == [user]


async def test_the_end_of_a_name_will_do_and_is_said_to(rig):
    reply = await rig.reply("get_impact", target="TCURR", space="FINANCE")
    assert reply["data"]["candidates"] == [
        "FINANCE:SAP.CURRENCY.TABLE.TCURR",
        "FINANCE:SAP.CURRENCY.VIEW.TCURR",
    ]
    reply = await rig.reply("get_impact", target="VIEW.TCURR")
    assert "taken to mean FINANCE:SAP.CURRENCY.VIEW.TCURR" in reply["warnings"][0]
    first = reply["data"]["items"][0]
    assert (first["id"], first["how"], first["shaped"]) == (
        "FINANCE:4AM_REVENUE",
        ["conversion"],
        ["NET_AMOUNT_EUR"],
    )


async def test_a_column_without_its_object_means_where_it_begins(rig):
    reply = await rig.reply("get_impact", target="iban")
    assert (reply["data"]["changed"], reply["data"]["column"]) == (["DRAFT:PAY"], "IBAN")
    assert "taken to mean DRAFT:PAY.IBAN" in reply["warnings"][0]
    several = await rig.data("get_impact", target="badge")
    assert several["candidates"] == ["DRAFT:STAFF.BADGE", "HR:PEOPLE.BADGE"]


@pytest.mark.parametrize("target", ["3vr customer margin.margin", "Sales analysis.gross profit"])
async def test_a_target_may_be_given_in_words_or_by_its_label(rig, target):
    reply = await rig.reply("get_impact", target=target)
    assert reply["warnings"][0].endswith(("3VR_CUSTOMER_MARGIN.MARGIN.", "4AM_SALES.GROSS_PROFIT."))


@pytest.mark.parametrize(
    ("arguments", "offered"),
    [
        ({"target": "SALES:2VD_PROD"}, "SALES:2VD_PRODUCT"),
        ({"target": "SALES:2VD_PRODUKT"}, "SALES:2VD_PRODUCT"),
        ({"target": "2VD_PRODUKT", "space": "SALES"}, "SALES:2VD_PRODUCT"),
        ({"target": "2VD_PRODUKT"}, "SALES:2VD_PRODUCT"),
        ({"target": "HR:2VD_PRODUCT"}, "SALES:2VD_PRODUCT"),
        ({"target": "SALS:2VD_PRODUCT"}, "SALES"),
    ],
)
async def test_a_wrong_target_gets_one_offer(rig, arguments, offered):
    _, offer = (await rig.error("get_impact", **arguments))["message"].split("Did you mean")
    assert offered in offer


async def test_what_only_the_deployed_version_exposes_or_holds_still_counts(rig):
    assert (await rig.data("get_impact", target="DRAFT:PAY"))["exposed"] == 1
    found = await rig.data("find_columns", query="iban passport")
    assert (found["matches"], sum(found["exposed"].values())) == ({"iban": 2, "passport": 1}, 1)


async def test_a_figure_with_two_versions_says_which_has_what(rig):
    made = await rig.data("explain_column", space="DRAFT", technical_name="BONUS", column="X")
    assert [(step["formula"], step["version"]) for step in made["steps"]] == [
        ("NEW * 3", "saved"),
        ("OLD * 2", "deployed"),
    ]
    assert {s["version"]: s["columns"] for s in made["sources"]} == {"saved": ["NEW"], "deployed": ["OLD"]}
    assert [(each["expression"], each["version"]) for each in made["conditions"]] == [("ID > 0", "deployed")]


async def test_a_source_field_that_a_flow_renames_is_found_by_its_own_name(rig):
    [origin] = (await rig.data("find_columns", query="netwr"))["items"]
    assert (origin["id"], origin["column"], origin["also_named"][0]) == (VBAP, "NETWR", "NET_AMOUNT")


async def test_a_slip_is_never_a_silent_all_clear(rig):
    assert VBAP in (await rig.error("get_impact", target="VBAX"))["message"]
    assert "SMTP_ADDR" in (await rig.error("get_impact", target="PEOPLE.SMTP_ADR"))["message"]
    assert "Did you mean NETWR?" in (await rig.reply("get_impact", target="VBAP.NETWX"))["warnings"][0]


@pytest.mark.parametrize(
    "target", [" ", ".", ":", "SALES:", "external/", "external/INBOUND/", '"*', "a/b:c.d-e"]
)
async def test_a_target_that_names_nothing_is_refused(rig, target):
    assert (await rig.error("get_impact", target=target))["code"] in ("NOT_FOUND", "INVALID_ARGUMENT")


async def test_an_object_made_just_now_is_found(rig):
    await rig.data("get_impact", target="VBAP")
    rig.tenant.content.put("HR", b.table("BRAND_NEW"))
    assert (await rig.data("get_impact", target="HR:BRAND_NEW"))["total"] == 0


async def test_an_address_is_followed_under_names_that_do_not_match(rig):
    found = await rig.data("find_columns", query="email, gehalt")
    assert (found["matches"]["gehalt"], found["exposed"]) == (0, {"unprotected": 1})
    assert found["items"] == [
        {
            "id": "HR:PEOPLE",
            "column": "SMTP_ADDR",
            "label": "E-Mail Address",
            "also_named": ["C1", "RECIPIENT"],
            "held_in": ["HR:CONTACT"],
            "exposed": [{"id": "HR:MAILING", "columns": ["RECIPIENT"], "protection": "unprotected"}],
            "associated": ["HR:IDS"],
        }
    ]


async def test_a_match_is_followed_back_to_its_source_field_and_protection_is_told(rig):
    [origin] = (await rig.data("find_columns", query="customer_name", space="SALES"))["items"]
    assert (origin["id"], origin["column"]) == ("external/INBOUND/CRM_DB/CRM.ACCOUNT", "COMPANY")
    assert [entry["protection"] for entry in origin["exposed"]] == ["unprotected", "protected"]


@pytest.mark.parametrize(
    ("query", "matching", "others"),
    [
        ("E-Mail", ["EMAIL_1", "CustomerEmail", "Kundenemail", "E_MAIL", "EMailAddress"], ["HomeMailbox"]),
        ("age", ["AGE", "EmployeeAge"], ["Language"]),
        ('"date of birth"', ["DateOfBirth", "DATE_OF_BIRTH"], ["DATE", "BIRTH"]),
        ("strasse", ["Straße"], []),
        ("waehrung", ["Währung"], []),
        ("매출", ["고객별매출액"], ["고객"]),
    ],
)
def test_a_word_matches_as_columns_are_named(query, matching, others):
    [term] = terms_of(query)
    assert [text for text in matching + others if holds(text, term)] == matching


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("describe_space", {"space": "DEEP"}),
        ("get_impact", {"target": "DEEP:BASE"}),
        ("find_columns", {"query": LONG[:2], "space": "DEEP"}),
    ],
)
async def test_long_names_and_many_columns_still_fit(rig, tool, arguments):
    reply = await rig.reply(tool, **arguments)
    assert reply["data"]["next_offset"]
    assert len(json.dumps(reply, separators=(",", ":"), ensure_ascii=False).encode()) <= 4000


async def test_the_graph_tools_go_past_ten_and_filter_by_type(rig):
    top = {"space": "DEEP", "technical_name": f"V14_{LONG}", "max_depth": 20}
    for tool, more in (("get_dependencies", {}), ("trace_column", {"column": "ID"})):
        first, second, *_ = await rig.pages(tool, **top, **more, limit=10)
        assert (first["by_type"], first["by_space"]) == ({"views": 14, "local-tables": 1}, {"DEEP": 15})
        assert "by_type" not in second
        tables = await rig.data(tool, **top, **more, only_types=["local-tables"])
        assert ([edge["referenced"] for edge in tables["edges"]], tables["by_space"]) == (
            ["DEEP:BASE"],
            {"DEEP": 1},
        )


async def test_the_models_among_many_dependants_are_counted_and_listed_without_paging(rig):
    table = {"space": "INBOUND", "technical_name": "1LT_PRODUCT", "direction": "DOWNSTREAM", "max_depth": 200}
    first = await rig.data("get_dependencies", **table, limit=1)
    assert (len(first["edges"]), first["by_type"]["analytic-models"]) == (1, 2)
    models = await rig.data("get_dependencies", **table, only_types=["analytic-models"])
    assert {edge["dependent"] for edge in models["edges"]} == {"SALES:4AM_SALES", "FINANCE:4AM_REVENUE"}


async def test_a_search_without_hits_says_which_word_to_leave_out(rig):
    reply = await rig.reply("search_objects", query="customer margin report")
    assert reply["data"]["total"] == 0
    assert 'Without "report"' in reply["warnings"][0]
    assert "first SALES:3VR_CUSTOMER_MARGIN" in reply["warnings"][0]


async def test_a_short_page_of_a_description_has_the_conditions(rig):
    outline = await rig.data("describe_object", space="SALES", technical_name="3VR_CUSTOMER_MARGIN", limit=3)
    assert (bool(outline["conditions"]), outline["columns"]) == (True, [])
