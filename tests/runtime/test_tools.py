import re

import pytest

from tests.runtime.shop import project

ANY_TOOL = "published: true\nquery: {table: PAY}\n"
TYPED = """\
published: true
inputs:
  item: {default: ""}
  above: {type: integer, default: 0}
  region: {choices: [NO, SE]}
  day: {type: date, required: false}
query:
  table: ORDERS
  columns: ID
  filters:
    - {column: ITEM, value: $item}
    - {column: REGION, value: $region}
    - {column: ID, operator: gt, value: $above}
"""
CHAINED = """\
published: true
inputs: {item: string}
steps:
  - {id: first, query: {table: ORDERS, filters: {ITEM: $item}}}
  - query: {table: ORDERS, columns: ID, filters: {ID: $first.ID}}
"""


async def test_declared_inputs_are_the_schema_and_are_checked(shop, ann):
    await shop.publish({"shop/tools/typed.yaml": TYPED})
    schema = (await ann.published())["run_typed"].input_schema
    assert (schema["required"], schema["properties"]["above"]) == (
        ["region"],
        {"type": "integer", "default": 0},
    )
    assert len((await ann.data("run_typed", region="NO"))["rows"]) == 15
    assert (await ann.data("run_typed", region="NO", item="Item 0", above=21))["rows"] == [{"ID": 27}]
    for wrong in (
        {"region": None},
        {"region": "IT"},
        {"above": "x"},
        {"above": 1.5},
        {"day": "soon"},
        {"x": 1},
    ):
        assert await ann.code("run_typed", **{"region": "NO"} | wrong) == "INVALID_ARGUMENT"


async def test_a_default_is_read_as_its_type(shop, ann):
    await shop.publish({"shop/tools/typed.yaml": TYPED.replace("default: 0", "default: 1_000")})
    assert (await ann.data("run_typed", region="NO"))["rows"] == []


async def test_a_step_uses_an_earlier_one_and_finds_nothing_after_nothing(shop, ann):
    await shop.publish({"shop/tools/chained.yaml": CHAINED})
    assert [row["ID"] for row in (await ann.data("run_chained", item="Item 0"))["rows"]] == [3, 9, 15, 21, 27]
    for item in ("", "$item", "$first.ID"):
        reply = await ann.reply("run_chained", item=item)
        assert reply["data"]["rows"] == []
        assert "skipped" in reply["warnings"][-1]


async def test_rows_left_over_are_a_gap_unless_the_tool_set_a_limit(shop, ann):
    tool = "published: true\nquery: {table: MODEL, %s}"
    await shop.publish(
        {
            "shop/project.yaml": project("MODEL"),
            "shop/tools/a.yaml": tool % "",
            "shop/tools/b.yaml": tool % "limit: 3",
        }
    )
    assert [(await ann.data(name))["complete"] for name in ("run_a", "run_b")] == [False, True]


async def test_names_carry_the_project_only_where_they_collide(shop, bob):
    await shop.publish({"board/tools/orders.yaml": ANY_TOOL})
    async with shop.tools("bob") as unpinned, shop.tools("ann") as ann:
        assert (await unpinned.data("run_board_orders"))["table"] == "PAY"
        assert (await unpinned.data("run_shop_orders"))["table"] == "ORDERS"
        assert await unpinned.code("run_orders") == "UNKNOWN_TOOL"
        assert await ann.code("run_orders") == await bob.code("run_orders") == "OK"


@pytest.mark.parametrize("folder", ["board", "이사회"])
async def test_any_file_name_gives_a_distinct_valid_name(shop, folder):
    stems = ["Top Kunden (Größe)", "a-b", "a_b", "매출", "이익", "x" * 90, "x" * 91, "!!!"]
    files = {f"{folder}/tools/{stem}.yaml": ANY_TOOL for stem in stems}
    await shop.publish(files | {f"{folder}/project.yaml": project("PAY")})
    async with shop.tools("ann", "".join(f"%{byte:02X}" for byte in folder.encode())) as ann:
        names = set(await ann.published()) - {"run_salaries", "ask_chair"}
        assert len(names) == len(stems)
        assert "run_top_kunden_grosse" in names
        for name in names:
            assert re.fullmatch(r"run_[a-z0-9_]{1,60}", name)
            assert await ann.code(name) == "OK"
