import json

import grpc
import pytest

from tests.runtime.shop import RuntimeTools, project, use
from tests.support.rig import environment_for, over_stdio
from tests.support.shared import grant

OF_BOARD = {
    "ListProjects": {"project_id": "board"},
    "QuerySmartTable": {"project_id": "board", "table": "PAY"},
    "SearchKnowledge": {"project_id": "board", "query": "rival"},
    "RunTool": {"tool": "run_salaries"},
    "AskAgent": {"tool": "ask_chair", "message": "Hello"},
}


async def board_over_mcp(tools):
    return [
        await tools.code("list_projects", project_id="board"),
        await tools.code("query_smart_table", project_id="board", table="PAY"),
        await tools.code("search_knowledge", project_id="board", query="rival"),
        await tools.code("run_salaries"),
        await tools.code("ask_chair", message="Hello"),
    ]


async def test_only_members_see_or_reach_a_project(shop):
    async with shop.tools("ann") as ann, shop.tools("bob") as bob:
        assert list(await ann.projects()) == ["shop"]
        assert list(await bob.projects()) == ["board", "shop"]
        assert await board_over_mcp(ann) == ["NOT_FOUND"] * 3 + ["UNKNOWN_TOOL"] * 2
        assert await board_over_mcp(bob) == ["OK"] * 5
        assert await bob.code("query_smart_table", project_id="private", table="PAY") == "NOT_FOUND"
        assert "list_projects" in (await bob.refusal("PAY"))["message"]
    for rpc, fields in OF_BOARD.items():
        assert await shop.site.outcome(rpc, shop.token("ann"), **fields) == "NOT_FOUND"
        assert await shop.site.outcome(rpc, shop.token("bob"), **fields) == "OK"
        assert await shop.site.outcome(rpc, None, **fields) == "UNAUTHENTICATED"


@pytest.mark.parametrize(
    ("granted", "outcome"),
    [
        (use(spaces=["SALES"]), "NOT_FOUND"),
        (use(environments=["PRD"]), "NOT_FOUND"),
        (grant(), "PERMISSION_DENIED"),
    ],
)
async def test_a_member_needs_the_policys_grant_too(shop, granted, outcome):
    shop.grant(bob=granted)
    for rpc, fields in OF_BOARD.items():
        assert await shop.site.outcome(rpc, shop.token("bob"), **fields) == outcome


async def test_a_tag_granted_for_another_space_opens_nothing(shop, ann):
    shop.site.admit("ann", use("finance", spaces=["SALES"]))
    assert (await ann.refusal("PAY"))["code"] == "NOT_FOUND"


async def test_tags_and_drafts_decide_what_is_listed_and_callable(shop, ann, bob):
    for_ann = {"run_orders", "run_lookup", "ask_clerk"}
    for_bob = for_ann | {"run_tagged", "run_pay", "run_notes", "ask_auditor"}
    for who, tools, allowed in (("ann", ann, for_ann), ("bob", bob, for_bob)):
        assert set(await tools.published()) == allowed
        for name in for_bob | {"run_draft", "ask_trainee"}:
            rpc, given = ("RunTool", {}) if name.startswith("run_") else ("AskAgent", {"message": "Hello"})
            assert await tools.code(name, **given) == ("OK" if name in allowed else "UNKNOWN_TOOL"), name
            expected = "OK" if name in allowed else "NOT_FOUND"
            assert await shop.site.outcome(rpc, shop.token(who), tool=name, **given) == expected, name
    assert {t.name for t in (await shop.site.rpc("ListPublished", shop.token("ann"))).items} == for_ann
    assert await shop.site.outcome("RunTool", shop.token("ann"), tool="ask_clerk") == "NOT_FOUND"


async def test_tagged_tables_documents_and_hidden_columns_show_nowhere(ann, bob):
    async def all_seen(tools):
        return json.dumps(
            [
                await tools.reply("list_projects"),
                await tools.reply("search_knowledge", query="payroll purchases whisper bonus"),
                await tools.reply("run_lookup"),
                await tools.reply("run_orders"),
                await tools.reply("query_smart_table", table="PAYS"),
                await tools.reply("query_smart_table", table="ORDERS", columns=["NOTA"]),
                await tools.reply("query_smart_table", table="ORDERS", aggregate=True),
            ]
        )

    private = ["Payroll", "WAGE", "mean PAY", "NOTE", "Whisper", "COST", "secret-", "777.77", "zebra"]
    by_ann, by_bob = await all_seen(ann), await all_seen(bob)
    assert [word for word in private if word in by_ann] == []
    assert [word for word in private if word in by_bob] == private


@pytest.mark.parametrize("name", ["NOTE", "note", "Whisper", "COST"])
async def test_a_hidden_column_is_refused_like_one_that_does_not_exist(shop, ann, name):
    def uses(column):
        wanted = {"column": column, "operator": "not_null"}
        return [{"columns": [column]}, {"sort_column": column}, {"filters": [wanted]}]

    for aggregate in (False, True):
        for hidden, absent in zip(uses(name), uses("QQQQ"), strict=True):
            refusal = await ann.refusal("ORDERS", aggregate=aggregate, **hidden)
            expected = await ann.refusal("ORDERS", aggregate=aggregate, **absent)
            assert refusal == expected | {"message": expected["message"].replace("QQQQ", name)}
    assert not shop.data_requests()


async def test_a_saved_tool_does_not_name_a_hidden_column_in_its_error(shop, ann, bob):
    await shop.publish({"shop/tools/w.yaml": "published: true\nquery: {table: ORDERS, columns: [Whisper]}"})
    assert "Whisper" not in (await ann.error("run_w"))["message"]
    assert (await bob.data("run_w"))["rows"][0] == {"NOTE": "secret-2"}


async def test_search_does_not_look_in_hidden_columns(ann, bob):
    assert await ann.rows("ORDERS", search="secret") == []
    assert len(await bob.rows("ORDERS", search="secret")) == 15


async def test_a_hidden_key_does_not_order_the_rows(shop, ann):
    await shop.publish({"shop/project.yaml": project("{name: ORDERS, hidden_columns: [ID]}")})
    await ann.rows("ORDERS", columns=["ITEM", "REGION"])
    assert shop.data_requests()[-1].query["$orderby"] == "ITEM,REGION"


async def test_row_filters_hold_whatever_is_asked(shop, ann, bob):
    for asked in (
        {},
        {"search": "it"},
        {"sort_column": "REGION"},
        {"filters": [{"column": "REGION", "values": ["IT", "NO"]}]},
        {"filters": [{"column": "ID", "operator": "gt", "value": 0}]},
    ):
        page = await ann.query("Purchases", **asked)
        assert ({row["REGION"] for row in page["rows"]}, page["total"]) == ({"NO"}, 15)
    assert await ann.rows("ORDERS", columns=["NET"], aggregate=True) == [{"NET": "22.50"}]
    assert {row["REGION"] for row in (await bob.data("run_orders"))["rows"]} == {"IT"}
    direct = await shop.site.rpc("QuerySmartTable", shop.token("ann"), project_id="shop", table="ORDERS")
    assert json.loads(direct.rows) == await ann.rows("ORDERS")


async def test_a_caller_sees_the_rows_of_any_tag_and_without_one_no_table(shop, ann):
    shop.grant(ann=use("north", "south"))
    assert len(await ann.rows("ORDERS")) == 30
    assert len(await ann.rows("ORDERS", filters=[{"column": "ID", "value": 1}])) == 1
    shop.grant(ann=use())
    assert (await ann.refusal("ORDERS"))["code"] == "NOT_FOUND"


@pytest.mark.parametrize(
    "rule", ["hidden_columns: [GONE]", "row_filters: {north: {GONE: x}}", "parameters: {GONE: 1}"]
)
async def test_a_rule_that_does_not_fit_closes_the_table(shop, ann, rule):
    await shop.publish({"shop/project.yaml": project(f"{{name: ORDERS, {rule}}}")})
    refusal = await ann.refusal("ORDERS")
    assert refusal["code"] == "SETUP_REQUIRED"
    assert "GONE" not in refusal["message"]


async def test_a_fixed_parameter_cannot_be_changed(shop, ann):
    await shop.publish({"shop/project.yaml": project("{name: ODD_BY, parameters: {P: x or true}}")})
    assert [row["ID"] for row in await ann.rows("ODD_BY")] == [1]
    assert (await ann.refusal("ODD_BY", parameters={"P": "$x"}))["code"] == "INVALID_ARGUMENT"


@pytest.mark.parametrize(
    "table", ["GUARDED", "ABOVE", "COPIED", "REWIRED", "UNGUARDED", "SCRIPTED", "BY_PATH", "LINKED"]
)
async def test_a_table_that_may_have_an_access_control_upstream_needs_the_projects_word(shop, ann, table):
    tool = f"published: true\nquery: {{table: {table}}}"
    await shop.publish({"shop/project.yaml": project(table), "shop/tools/t.yaml": tool})
    assert (await ann.refusal(table))["code"] == await ann.code("run_t") == "PERMISSION_DENIED"
    assert not shop.data_requests()
    for word in ("all_rows: true", "row_filters: {north: {REGION: NO}}"):
        await shop.publish({"shop/project.yaml": project(f"{{name: {table}, {word}}}")})
        assert await ann.code("run_t") == "OK"


async def test_a_pinned_caller_reaches_no_other_project(shop, bob):
    assert list(await bob.projects()) == ["shop"]
    assert await board_over_mcp(bob) == ["PERMISSION_DENIED"] * 3 + ["UNKNOWN_TOOL"] * 2
    async with shop.tools("ann", "board") as ann:
        assert await board_over_mcp(ann) == ["NOT_FOUND"] * 3 + ["UNKNOWN_TOOL"] * 2
    async with grpc.aio.insecure_channel(shop.site.address) as channel:
        metadata = [("authorization", f"Bearer {shop.token('bob')}"), ("x-project-id", "board")]
        wire = await channel.unary_unary("/datasphere_api.v1.RuntimeService/ListPublished")(
            b"", metadata=metadata
        )
    assert b"run_salaries" in wire
    assert b"run_orders" not in wire


async def test_over_stdio_the_flag_pins_and_the_local_user_needs_no_membership(shop, tmp_path):
    shared_only = ("DSP_POLICY_FILE", "DSP_LISTEN")
    settings = {name: value for name, value in shop.site.settings.items() if name not in shared_only}
    async with over_stdio(environment_for(tmp_path, settings), "--runtime", "--project", "private") as opened:
        tools = RuntimeTools(opened.client)
        assert await tools.rows("PAY") == [{"ID": 1, "WAGE": "a million"}]
        assert await tools.published() == {}
        assert await board_over_mcp(tools) == ["PERMISSION_DENIED"] * 3 + ["UNKNOWN_TOOL"] * 2


async def test_each_endpoint_calls_only_its_own_tools(shop):
    shop.site.admit("bob", grant())
    async with shop.tools("bob") as runtime, shop.tools("bob", path="/mcp") as modelling:
        assert await modelling.code("list_environments") == "OK"
        assert await runtime.code("list_environments") == "UNKNOWN_TOOL"
        assert await board_over_mcp(modelling) == ["UNKNOWN_TOOL"] * 5
    assert await shop.site.outcome("ListEnvironments", shop.token("ann")) == "PERMISSION_DENIED"
