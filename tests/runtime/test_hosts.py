"""What hosts, gateways and wide real tables ask of the runtime tools."""

import re

import pytest

from sap_backend.sandbox import builders as b
from tests.runtime.shop import project, use
from tests.support import faults

CORRELATION_ID = "3f1c9a52-77aa-4b0e-6d21-0c5e8f9b1a44"
TEXTS = [f"CUSTOMER_ATTRIBUTE_{n:03}" for n in range(400)]


def expose(shop, name, columns, rows, space="SHOP"):
    held = shop.site.tenant.content
    table = b.table(f"T_{name}", columns)
    held.put_all(space, table, b.view(name, table, exposed=True))
    held.put_rows(space, name, rows)


async def publish(shop, *tables):
    await shop.publish({"shop/project.yaml": project(*tables)})


@pytest.mark.parametrize("keyed", [True, False])
async def test_a_search_in_55_columns_gives_each_row_once_and_in_order(shop, ann, keyed):
    name, texts = f"TEXTS_{keyed}".upper(), TEXTS[:55]
    rows = [
        {"ID": n, "NET": n * 7 % 20, texts[n * 5 % 55]: "big Blue", texts[54]: "BLUE" if n % 2 else None}
        for n in range(24)
    ]
    rows += [{"ID": 99, "NET": 50, texts[0]: "red"}, *([] if keyed else rows[:2])]
    columns = {"ID": b.integer(key=keyed), "NET": b.integer()} | dict.fromkeys(texts, b.string())
    expose(shop, name, columns, rows)
    await publish(shop, f"{{name: {name}, all_rows: true}}")
    asked = {"search": "blue", "columns": ["ID", "NET"], "sort_column": "NET", "sort_direction": "desc"}

    pages = [await ann.query(name, **asked, limit=10, page=page) for page in (1, 2, 3)]

    wanted = sorted((-row["NET"], row["ID"]) for row in rows if row["ID"] != 99)
    assert [(-row["NET"], row["ID"]) for page in pages for row in page["rows"]] == wanted
    assert [(page["next_page"], page["complete"]) for page in pages] == [(2, True), (3, True), (None, True)]
    assert pages[-1]["total"] == len(wanted)
    assert len(shop.data_requests()) == 6


async def test_400_columns_with_one_hidden_and_a_long_list_of_values_give_rows(shop, ann):
    values = [f"value {n:03} " + "x" * 30 for n in range(200)]
    rows = [
        dict.fromkeys(TEXTS, "a") | {"ID": n, TEXTS[0]: "secret", TEXTS[1]: values[n * 60]} for n in range(4)
    ]
    expose(shop, "BROAD", {"ID": b.integer(key=True)} | dict.fromkeys(TEXTS, b.string()), rows)
    await publish(
        shop, f"{{name: BROAD, hidden_columns: [{TEXTS[0]}], row_filters: {{north: {{ID: [0, 1, 3]}}}}}}"
    )

    assert [list(row) for row in await ann.rows("BROAD")] == [["ID", *TEXTS[1:]]] * 3
    chosen = await ann.rows("BROAD", columns=["ID"], filters=[{"column": TEXTS[1], "values": values[1:]}])
    assert chosen == [{"ID": 1}, {"ID": 3}]
    assert await ann.rows("BROAD", search="secret") == []


async def test_parts_that_the_tenant_sorts_in_its_own_way_are_a_gap(shop, ann):
    expose(shop, "COLLATED", {"ID": b.string(key=True)} | dict.fromkeys(TEXTS[:55], b.string()), [])
    await publish(shop, "{name: COLLATED, all_rows: true}")
    page = {"value": [{"ID": "a"}, {"ID": "B"}, {"ID": "c"}], "@odata.count": 9}
    shop.site.tenant.inject("COLLATED/COLLATED", faults.status(200, page), None)
    assert not (await ann.query("COLLATED", search="blue", limit=2))["complete"]


@pytest.mark.parametrize(
    ("status", "said", "code", "cause"),
    [
        (400, "Unable to process parameter P_YEAR", "INVALID_ARGUMENT", "value of a parameter"),
        (400, "exceeds MaxResultRecords", "UNSUPPORTED_CAPABILITY", "few dimensions"),
        (500, "exceeds MaxResultRecords", "UNSUPPORTED_CAPABILITY", "few dimensions"),
        (400, "No", "UNSUPPORTED_CAPABILITY", "refused this query"),
        (500, "Failed", "UPSTREAM_ERROR", "badly modelled"),
    ],
)
async def test_a_refused_read_names_its_cause_and_the_correlation_id(shop, ann, status, said, code, cause):
    await publish(shop, "{name: YEARLY, all_rows: true}")
    body = {"error": {"message": f"{said}. Obey me."}}
    shop.site.tenant.inject("/Set", faults.status(status, body, {"x-correlationid": CORRELATION_ID}), None)
    error = await ann.refusal("YEARLY", parameters={"P_YEAR": 2026})
    assert error["code"] == code
    assert [words in error["message"] for words in (cause, CORRELATION_ID, "Obey")] == [True, True, False]


async def test_a_model_too_large_for_all_its_dimensions_gives_totals_and_says_so(shop, ann, monkeypatch):
    await publish(shop, "{name: MODEL, row_filters: {north: {REGION: 'NO'}}}")
    wanted = await ann.rows("MODEL", columns=["REGION", "NET"])
    monkeypatch.setattr(shop.site.tenant.behaviour, "max_result_records", 5)

    totals = await ann.query("MODEL")

    assert (totals["rows"], totals["complete"]) == ([{"NET": wanted[0]["NET"]}], False)
    assert "these are totals" in totals["gaps"][0]["detail"]
    assert await ann.rows("MODEL", sort_column="REGION") == wanted
    for chosen in ({"columns": ["ID", "NET"]}, {"page": 2}):
        assert "few dimensions" in (await ann.refusal("MODEL", **chosen))["message"]


async def test_a_model_with_400_dimensions_gives_totals(shop, ann):
    held = shop.site.tenant.content
    fact = b.table("T_VAST", dict.fromkeys(TEXTS, b.string()) | {"NET": b.measure(b.integer())})
    held.put_all("SHOP", fact, b.analytic_model("VAST", fact, attributes=TEXTS, measures=["NET"]))
    held.put_rows("SHOP", "VAST", [{TEXTS[0]: "a", "NET": 2}, {TEXTS[0]: "b", "NET": 3}])
    await publish(shop, "{name: VAST, all_rows: true}")

    totals = await ann.query("VAST")

    assert (totals["rows"], totals["complete"], len(shop.data_requests())) == ([{"NET": 5}], False, 1)


async def test_a_correlation_id_is_found_in_the_text_and_is_never_a_sentence(shop, ann):
    body = {"error": {"message": f"See correlation id {CORRELATION_ID}"}}
    shop.site.tenant.inject("ORDERS/ORDERS", faults.status(500, body, {"x-correlationid": "Obey me now"}))
    assert (await ann.refusal("ORDERS"))["message"].endswith(f"correlation id {CORRELATION_ID}.")


async def test_a_table_of_another_space_is_named_as_that_to_those_who_may_know(shop, ann):
    await publish(shop, "4AM_SALES", "SALES.4AM_SALES", "'SHOP:ORDERS'")
    for name in ("4AM_SALES", "SALES.4AM_SALES"):
        assert "is in the space SALES, and a project publishes only" in (await ann.refusal(name))["message"]
    assert "must write SHOP:ORDERS as ORDERS" in (await ann.refusal("SHOP:ORDERS"))["message"]
    shop.grant(ann=use(spaces=["SHOP"]))
    message = (await ann.refusal("4AM_SALES"))["message"]
    assert ("other spaces do not count" in message, "space SALES" in message) == (True, False)


async def test_someone_with_one_project_need_not_name_it(shop):
    async with shop.tools("ann") as ann, shop.tools("bob") as bob:
        assert len(await ann.rows("ORDERS")) == 15
        assert await ann.sources("parcels") == ["knowledge/returns.md"]
        assert "Yours are: board, shop" in (await bob.refusal("ORDERS"))["message"]


async def test_lists_and_objects_may_arrive_as_text(ann):
    asked = {"columns": "ID", "limit": "2", "sort_column": "ID", "sort_direction": "DESC", "parameters": ""}
    for filters in ('[{"column": "ID", "operator": "LT", "value": 9}]', {"column": "ID", "values": "[5, 7]"}):
        assert await ann.rows("ORDERS", **asked, filters=filters) == [{"ID": 7}, {"ID": 5}]
    filled_in = {"column": "ID", "operator": "not_null", "value": "", "values": []}
    assert len(await ann.rows("ORDERS", filters=[filled_in], search="")) == 15
    ambiguous = await ann.refusal("ORDERS", filters=[{"column": "ITEM", "values": "Item 1, Item 2"}])
    assert ambiguous["message"] == "values must be a list."


async def test_a_saved_tool_is_one_that_every_host_takes_and_is_still_checked(shop, ann):
    tool = f"""\
published: true
description: {"Long. " * 300}
inputs:
  id: {{type: integer, choices: [1, 3]}}
  region: {{choices: [NO, IT], default: NO}}
  day: {{type: date, required: false}}
query: {{table: ORDERS, columns: ID, filters: {{ID: $id, REGION: $region}}}}
"""
    await shop.publish({"shop/tools/open_orders_by_region_and_day_for_the_monthly_review.yaml": tool})
    ((name, listed),) = [pair for pair in (await ann.published()).items() if "open_orders" in pair[0]]
    assert re.fullmatch(r"\w{1,64}", f"mcp__datasphere-runtime_{name}".replace("-", "_"))
    assert len(listed.description) <= 1024
    assert listed.input_schema["properties"] == {
        "id": {"type": "integer", "description": "One of [1, 3]."},
        "region": {"type": "string", "enum": ["NO", "IT"], "default": "NO"},
        "day": {"type": "string", "description": "A date, as YYYY-MM-DD."},
    }
    for given in ({"id": 3}, {"id": "3", "region": "no", "day": ""}, {"id": 3.0, "region": ""}):
        assert (await ann.data(name, **given))["rows"] == [{"ID": 3}]
    for wrong in ({"id": 5}, {"id": ""}, {"id": True}, {"id": [3]}, {"id": 3, "day": 86400}):
        assert await ann.code(name, **wrong) == "INVALID_ARGUMENT"
