import asyncio
import json

import pytest

from sap_backend.sandbox import builders as b
from tests.runtime.shop import ODD_VALUES, project
from tests.support import faults

TABLES = ("ORDERS", "9.BW", "ODD", "ODD_BY", "WIDE", "KEYLESS", "MODEL", "YEARLY", "REMOTE")


@pytest.fixture(autouse=True)
async def open_tables(shop):
    await shop.publish({"shop/project.yaml": project(*(f"{{name: {t}, all_rows: true}}" for t in TABLES))})


async def new_table(shop, name):
    """One whose metadata the backend has not seen."""
    shop.site.tenant.content.put("SHOP", b.view(name, b.table("T_ODD", ["ID", "TEXT"]), exposed=True))
    await shop.publish({"shop/project.yaml": project(f"{{name: {name}, all_rows: true}}")})


async def all_pages(tools, table, **asked):
    pages = [await tools.query(table, **asked)]
    while pages[-1]["next_page"]:
        pages.append(await tools.query(table, **asked, page=pages[-1]["next_page"]))
    assert all(page["complete"] for page in pages)
    return [row for page in pages for row in page["rows"]], pages[-1]["total"]


async def test_a_model_is_read_analytically_with_only_the_chosen_columns(shop, ann):
    page = await ann.query("MODEL", columns=["REGION", "NET"])
    assert page["rows"] == [{"REGION": "IT", "NET": "900.00"}, {"REGION": "NO", "NET": "900.00"}]
    (request,) = shop.data_requests()
    assert "/analytical/" in request.path
    assert request.query["$select"] == "REGION,NET"


async def test_a_missing_variable_is_named_before_any_data_request(shop, ann):
    assert "P_YEAR" in (await ann.refusal("YEARLY"))["message"]
    assert not shop.data_requests()
    assert await ann.rows("YEARLY", parameters={"P_YEAR": 2027}) == [{"NET": "45.00"}]


@pytest.mark.parametrize("as_strings", [False, True])
async def test_renamed_sets_and_columns_keep_their_names_and_numbers_their_digits(shop, ann, as_strings):
    shop.site.tenant.behaviour.decimals_as_strings = as_strings
    row = {"ID": str(2**60), "/BIC/AMOUNT": "12345678901234567.89", "DAY": "2027-01-31"}
    filters = [{"column": column, "value": value} for column, value in row.items()]
    assert await ann.rows("9.BW", filters=filters, sort_column="/BIC/AMOUNT") == [row]


async def test_one_invalid_annotation_costs_no_column(shop, ann):
    shop.site.tenant.behaviour.invalid_metadata_annotation = True
    await new_table(shop, "ANNOTATED")
    (table,) = (await ann.projects())["shop"]["tables"]
    assert [column["name"] for column in table["columns"]] == ["ID", "TEXT"]


async def test_metadata_is_fetched_once_and_then_a_query_is_one_request(shop, ann):
    await new_table(shop, "FRESH")
    await asyncio.gather(*(ann.rows("FRESH") for _ in range(5)))
    assert len([r for r in shop.site.tenant.requests if "/consumption/" in r.path]) == 1 + 5


async def test_a_missing_table_is_a_gap_that_searches_do_not_keep_asking_for(shop, ann):
    await shop.publish({"shop/project.yaml": project("LATE")})
    assert [gap["subject"] for gap in (await ann.data("list_projects"))["gaps"]] == ["shop/LATE"]
    shop.site.tenant.requests.clear()
    assert not (await ann.data("search_knowledge", query="parcels"))["complete"]
    assert not shop.site.tenant.requests
    await new_table(shop, "LATE")
    assert await ann.rows("LATE") == []
    assert (await ann.data("list_projects"))["complete"]


async def test_values_stay_values(ann):
    for number, value in enumerate(ODD_VALUES):
        only = [{"ID": number, "TEXT": value}]
        assert await ann.rows("ODD", filters=[{"column": "TEXT", "value": value}]) == only
        assert await ann.rows("ODD", search=value) == only
        assert await ann.rows("ODD_BY", parameters={"P": value}) == only


@pytest.mark.parametrize(
    ("table", "asked", "code"),
    [
        ("ODD", {"filters": [{"column": "TEXT", "value": "x' or TEXT ne 'x"}]}, "UNSUPPORTED_CAPABILITY"),
        ("ODD", {"search": "O'Neil"}, "UNSUPPORTED_CAPABILITY"),
        ("ODD_BY", {"parameters": {"P": "x')/Set"}}, "UNSUPPORTED_CAPABILITY"),
        ("ODD", {"filters": [{"column": "ID", "value": "1 or ID gt 0"}]}, "INVALID_ARGUMENT"),
        ("ODD", {"filters": [{"column": "ID gt 0 or ID", "value": 1}]}, "INVALID_ARGUMENT"),
        ("ODD", {"filters": [{"column": "ID"}]}, "INVALID_ARGUMENT"),
        ("9.BW", {"filters": [{"column": "DAY", "value": "31.01.2027"}]}, "INVALID_ARGUMENT"),
        ("YEARLY", {"parameters": {"P_YEAR": "1)/Set"}}, "INVALID_ARGUMENT"),
        ("ODD", {"parameters": {"P": "x"}}, "INVALID_ARGUMENT"),
        ("ODD", {"limit": 1001}, "INVALID_ARGUMENT"),
        ("ODD", {"page": 0}, "INVALID_ARGUMENT"),
        ("ODD", {"aggregate": True}, "UNSUPPORTED_CAPABILITY"),
        ("MODEL", {"search": "NO"}, "UNSUPPORTED_CAPABILITY"),
        ("MODEL", {"filters": [{"column": "NET", "value": 1}]}, "UNSUPPORTED_CAPABILITY"),
        ("PAY", {}, "NOT_FOUND"),
    ],
)
async def test_what_cannot_be_asked_is_refused_before_the_tenant_sees_it(shop, ann, table, asked, code):
    assert (await ann.refusal(table, **asked))["code"] == code
    assert not shop.data_requests()


@pytest.mark.parametrize("link", [False, True])
@pytest.mark.parametrize("table", ["ORDERS", "REMOTE"])
async def test_short_pages_are_followed_without_overlap(shop, ann, table, link):
    behaviour = shop.site.tenant.behaviour
    behaviour.data_page_size, behaviour.next_link_with_top, behaviour.relative_next_links = 4, link, link
    rows, total = await all_pages(ann, table, limit=11, sort_column="REGION", sort_direction="desc")
    assert [row["ID"] for row in rows] == [*range(1, 31, 2), *range(2, 31, 2)]
    assert total == 30


async def test_a_models_page_that_is_cut_without_a_link_is_not_taken_for_the_last(ann):
    rows, total = await all_pages(ann, "MODEL", columns=["ID"], limit=1000)
    assert [row["ID"] for row in rows] == list(range(1200))
    assert total == 1200


async def test_pages_of_a_keyless_view_do_not_depend_on_the_tenants_own_order(shop, ann):
    first = await ann.rows("KEYLESS", limit=7, sort_column="REGION")
    shop.site.tenant.content.spaces["SHOP"].rows["KEYLESS"].reverse()
    assert await ann.rows("KEYLESS", limit=7, sort_column="REGION") == first


async def test_a_federated_view_takes_equality_and_refuses_the_rest(ann):
    assert len(await ann.rows("REMOTE", filters=[{"column": "ID", "values": [1, 2]}])) == 2
    for asked in ({"search": "NO"}, {"filters": [{"column": "ID", "operator": "gt", "value": 1}]}):
        assert (await ann.refusal("REMOTE", **asked))["code"] == "UNSUPPORTED_CAPABILITY"


async def test_a_page_in_too_many_pieces_is_marked_partial(shop, ann):
    shop.site.tenant.behaviour.data_page_size = 1
    page = await ann.query("REMOTE")
    assert (len(page["rows"]), page["complete"], page["next_page"]) == (20, False, None)


async def test_a_reply_is_cut_to_fit_and_says_so(ann):
    reply = await ann.reply("query_smart_table", table="WIDE", limit=100)
    assert 30_000 < len(json.dumps(reply, ensure_ascii=False, separators=(",", ":")).encode()) < 40_000
    assert (reply["data"]["complete"], reply["data"]["next_page"], reply["data"]["total"]) == (
        False,
        None,
        200,
    )


@pytest.mark.parametrize("fault", [faults.login_page(), faults.empty(), faults.status(200, {"d": []})])
async def test_an_answer_that_is_not_rows_is_never_an_empty_table(shop, ann, fault):
    shop.site.tenant.inject("/ODD/ODD", fault, None)
    assert await ann.code("query_smart_table", table="ODD") not in ("OK", "INTERNAL")


@pytest.mark.parametrize(
    ("wanted", "sent"),
    [
        ({"column": "AT", "value": "2027-01-31T08:00:30.1234567Z"}, "AT eq 2027-01-31T08:00:30.1234567Z"),
        (
            {"column": "AT", "value": "2027-01-31 08:00:30.0000001+01:00"},
            "AT eq 2027-01-31T08:00:30.0000001+01:00",
        ),
        ({"column": "CLOCK", "value": "08:00:30.1234567"}, "CLOCK eq 08:00:30.1234567"),
        ({"column": "TEXT", "operator": "in", "value": "", "values": ["a"]}, "TEXT eq 'a'"),
        ({"column": "TEXT", "value": ""}, "TEXT eq ''"),
    ],
)
async def test_a_filter_sends_the_value_as_given_and_no_other(shop, ann, wanted, sent):
    await shop.publish({"shop/project.yaml": project("TIMED")})
    await ann.rows("TIMED", filters=[wanted])
    assert shop.data_requests()[-1].query["$filter"] == sent
