"""Whose rows, metadata and chats a linked caller gets."""

import json
import time
from types import SimpleNamespace

import pytest

from datasphere_api.v1 import accounts_pb2, runtime_pb2
from sap_backend.plumbing.stores import DAY
from sap_backend.sandbox import builders as b
from sap_backend.sap import access_tokens
from tests.linking.office import DEV, FILES, ORDERS, QUESTION, organisations
from tests.runtime.shop import publish
from tests.support.rig import in_process
from tests.support.scripted_model import says
from tests.support.shared import backend_in_process

DATA = {"environment": "DEV", "space": "SALES", "table": ORDERS}


async def names_listed(office, person, path):
    async with office.tools(person, path) as tools:
        return {tool.name for tool in (await tools.client.list_tools()).tools}


async def test_two_callers_ask_the_same_and_get_their_own_rows_by_every_way(office):
    office.agent_reads_rows(2)
    for organisation in ("1000", "2000"):
        person = await office.link(office.person(organisation))
        async with office.tools(person) as tools:
            seen = [
                (await tools.data("query_smart_table", **QUESTION))["rows"],
                (await tools.data("run_orders"))["rows"],
                json.loads((await tools.data("ask_clerk", message="Whose?"))["answer"])["rows"],
                (await office.call(person, "query_data", "/mcp", **DATA))["data"]["rows"],
            ]
            assert [*map(organisations, seen), await office.sees(person)] == [{organisation}] * 5
            assert organisations((await tools.data("run_all"))["rows"]) == {"1000", "2000", "3000"}


@pytest.mark.parametrize("how", ["never linked", "unlinked", "revoked at SAP", "expired"])
async def test_without_a_working_link_every_way_needs_a_sign_in_and_no_row_is_read(office, how, monkeypatch):
    ann = office.person("1000")
    if how != "never linked":
        assert await office.sees(office.plant_link(ann)) == {"1000"}
    if how == "unlinked":
        await office.unlink(ann)
    if how in ("revoked at SAP", "expired"):
        office.tenant.revoke_user(ann.email)  # SAP refuses an expired token as it does a revoked one.
    if how == "expired":
        monkeypatch.setattr(access_tokens, "time", SimpleNamespace(time=lambda: time.time() + 31 * DAY))
    office.agent_reads_rows(1)
    office.tenant.requests.clear()

    async with office.tools(ann) as tools:
        errors = [
            await tools.error("ask_clerk", message="Whose?"),
            await tools.error("query_smart_table", **QUESTION),
            await tools.error("query_smart_table", **QUESTION | {"table": "Kundenaufträge (Fakten)"}),
            await tools.error("run_orders"),
            (await office.call(ann, "query_data", "/mcp", **DATA))["error"],
        ]
        listed = await tools.data("list_projects", project_id="own")

    assert {(error["code"], bool(error["link"])) for error in errors} == {("SIGN_IN_REQUIRED", True)}
    assert not listed["complete"] and "link_account" in listed["gaps"][0]["detail"]
    # An end at SAP is learnt by one refused refresh, after one refused read if the access token seemed good.
    assert len(office.tenant.requests) == {"revoked at SAP": 2, "expired": 1}.get(how, 0)
    assert await office.sees(await office.link(ann)) == {"1000"}


async def test_a_read_costs_one_request_and_a_rotated_token_outlives_the_backend(office):
    office.tenant.behaviour.rotate_refresh_tokens = True
    ann = await office.link(office.person("1000"))
    await office.sees(ann)
    office.tenant.requests.clear()
    await office.sees(ann)
    assert len(office.tenant.requests) == 1

    first = office.site.address
    async with backend_in_process(office.site):
        assert await office.sees(ann) == {"1000"}
    office.site.address = first
    office.tenant.expire_access_tokens()
    assert await office.sees(ann) == {"1000"}


async def test_one_callers_spent_budget_holds_up_no_other(office):
    ann, bob = office.plant_link(office.person("1000")), office.plant_link(office.person("2000"))
    async with backend_in_process(office.site, DSP_DEV_REQUESTS_PER_MINUTE="1"):
        assert await office.sees(ann) == {"1000"}
        assert await office.outcome(ann) == "RATE_LIMITED"
        assert await office.sees(bob) == {"2000"}


async def test_the_projects_own_rules_still_hold(office):
    ann = office.plant_link(office.person("1000", "2000"))
    narrowed = FILES["own/project.yaml"].replace(
        "hidden", 'row_filters: {"*": {SALES_ORG: [2000, 3000]}}, hidden'
    )
    await publish(office.backend, {"narrow/project.yaml": narrowed})

    rows = (await office.call(ann, "query_smart_table", table=ORDERS, project_id="narrow"))["data"]["rows"]

    assert organisations(rows) == {"2000"}
    assert "NET_AMOUNT" in rows[0] and "MARGIN" not in rows[0]


@pytest.mark.parametrize("value", ["", "~", "callr"])
async def test_a_blank_or_mistyped_read_as_does_not_mean_the_shared_user(office, value):
    text = FILES["common/project.yaml"]
    await publish(office.backend, {"slip/project.yaml": f"{text}read_as: {value}\n"})
    reply = await office.call(office.person(), "query_smart_table", table=ORDERS, project_id="slip")
    await publish(office.backend, {"slip/project.yaml": text})

    assert reply["error"]["code"] == "NOT_FOUND"


async def test_a_chat_goes_on_only_with_the_sap_user_that_it_began_with(office):
    ann, other = await office.link(office.key_holder("1000")), office.person("2000")
    async with office.tools(ann) as tools:
        again = {"message": "More", "chat_id": (await tools.data("ask_clerk", message="Hello"))["chat_id"]}
        await office.unlink(ann)
        assert await tools.code("ask_clerk", **again) == "SIGN_IN_REQUIRED"
        await office.link(ann)
        assert await tools.code("ask_clerk", **again) == "OK"
        await office.unlink(ann)
        await office.link(ann, other.email)
        assert await tools.code("ask_clerk", **again) == "PERMISSION_DENIED"
    assert await office.sees(ann) == {"2000"}


async def test_a_turn_during_which_the_link_changes_is_not_kept(office):
    ann, other = await office.link(office.key_holder("1000")), office.person("2000")

    async def relink(scope, receive, send):
        await office.unlink(ann)
        await office.link(ann, other.email)
        await says("Done.")(scope, receive, send)

    office.model.will(relink)
    assert (await office.call(ann, "ask_clerk", message="Hello"))["error"]["code"] == "PERMISSION_DENIED"


async def test_a_callers_token_is_masked_wherever_the_tenant_repeats_it(office):
    before = len(office.tenant.issued_tokens)
    ann, bob = await office.link(office.person("1000")), office.person()
    await office.sees(ann)
    tokens = office.tenant.issued_tokens[before:]
    office.tenant.content.put("PLANTED", b.table("T", {"ID": b.integer()}, label=" ".join(tokens)))

    reply = await office.call(
        bob,
        "get_object",
        "/mcp",
        environment="DEV",
        space="PLANTED",
        object_type="local-tables",
        technical_name="T",
    )

    stored = b"".join(path.read_bytes() for path in office.backend.settings.state_dir.glob("links/*/*/*"))
    assert len(tokens) == 3 and "*" * len(tokens[0]) in str(reply)
    assert not [token for token in tokens if token in str(reply) or token.encode() in stored]


async def test_query_data_is_offered_and_served_only_where_the_operator_turned_it_on(office):
    ann = office.plant_link(office.person("1000"))
    linking = {"link_account", "unlink_account"}
    assert await names_listed(office, ann, "/mcp") >= linking | {"query_data"}
    assert await names_listed(office, ann, "/runtime/mcp") & (linking | {"query_data"}) == linking

    request = DATA | {"environment": DEV}
    async with backend_in_process(office.site, DSP_DEV_ROWS="false"):
        assert set((await office.site.rpc("IdentifyCaller", ann.credential)).offered_tools) == linking
        assert await office.site.outcome("QueryData", ann.credential, **request) == "UNSUPPORTED_CAPABILITY"
    async with backend_in_process(office.site, DSP_DEV_LINK_CLIENT_ID="", DSP_DEV_LINK_CLIENT_SECRET=""):
        assert not (await office.site.rpc("IdentifyCaller", ann.credential)).offered_tools
        assert await office.site.outcome("QueryData", ann.credential, **request) == "SETUP_REQUIRED"
        assert await office.outcome(ann) == "SETUP_REQUIRED"


async def test_query_data_aggregates_filters_and_names_slips(office):
    ann = office.plant_link(office.person("1000", "3000"))
    async with office.tools(ann, "/mcp") as tools:
        model = DATA | {
            "table": "4AM_SALES",
            "parameters": {"P_YEAR": 2026},
            "columns": ["SALES_ORG", "NET_AMOUNT"],
        }
        totals = await tools.data("query_data", **model, sort_column="SALES_ORG", sort_direction="desc")
        assert (totals["aggregated"], [row["SALES_ORG"] for row in totals["rows"]]) == (
            True,
            ["3000", "1000"],
        )
        page = await tools.data(
            "query_data", **DATA, filters=[{"column": "CUSTOMER_ID", "value": "C500"}], limit=3
        )
        assert (len(page["rows"]), page["total"], page["next_page"]) == (3, 8, 2)
        assert "describe_object" in (await tools.error("query_data", **DATA, columns=["ZZZZ"]))["message"]
        assert await tools.code("query_data", **DATA | {"table": "2LT_ORDER_LINE"}) == "NOT_FOUND"
        assert (
            await tools.code("query_data", **DATA | {"space": "FINANCE", "table": "4AM_REVENUE"})
            == "PERMISSION_DENIED"
        )


async def test_the_local_user_reads_as_themselves_without_a_link(office, tmp_path):
    async with in_process(tmp_path, office.site.settings) as local:
        assert organisations((await local.data("query_data", **DATA))["rows"]) == {"1000", "2000", "3000"}
        assert (await local.error("link_account"))["code"] == "UNSUPPORTED_CAPABILITY"


@pytest.mark.parametrize("kind", ["Request", "Response"])
def test_query_data_has_the_fields_of_query_smart_table(kind):
    def fields(module, name):
        return {(f.name, f.number, f.type) for f in getattr(module, name + kind).DESCRIPTOR.fields}

    differing = fields(accounts_pb2, "QueryData") ^ fields(runtime_pb2, "QuerySmartTable")
    assert {name for name, *_ in differing} <= {"environment", "space", "project_id"}
