import itertools

import pytest
from playwright.async_api import expect

from mcp_frontend.picture import answer
from sap_backend.sandbox import builders as b
from tests.picture.browser import open_saved

SALES = {"space": "SALES", "technical_name": "4AM_SALES"}


@pytest.fixture
async def sales(page, rig, tmp_path):
    await open_saved(page, rig, tmp_path, "get_dependencies", **SALES)
    return page


def node(page, id):
    return page.locator(f'[data-id="{id}"]')


async def click_link(page, title):
    x, y = (
        await page.locator(".link", has_text=title)
        .locator(".line")
        .evaluate(
            """line => {
            const point = line.getPointAtLength(line.getTotalLength() / 3).matrixTransform(line.getScreenCTM());
            return [point.x, point.y];
        }"""
        )
    )
    await page.mouse.click(x, y)


async def test_data_flows_left_to_right_and_spaces_and_gaps_are_named(sales):
    table, model = [await node(sales, id).bounding_box() for id in ("INBOUND:1LT_PRODUCT", "SALES:4AM_SALES")]
    assert table["x"] < model["x"]
    await expect(node(sales, "INBOUND:1LT_PRODUCT").locator(".about")).to_have_text("INBOUND · local table")
    await expect(sales.locator("#legend b")).to_have_text(["SA", "IN"])
    await expect(sales.locator("#notices summary")).to_contain_text("Incomplete")
    await expect(node(sales, "INBOUND:DF_CRM_CUSTOMER")).to_contain_text("depth limit")


async def test_dragging_pans_without_choosing_and_the_wheel_zooms(sales):
    card = node(sales, "SALES:3VF_SALES_ORDER")
    before = await card.bounding_box()
    await sales.mouse.move(before["x"] + 20, before["y"] + 20)
    await sales.mouse.down()
    await sales.mouse.move(before["x"] - 80, before["y"] + 70, steps=3)
    await sales.mouse.up()
    after = await card.bounding_box()
    assert (after["x"], after["y"]) == pytest.approx((before["x"] - 100, before["y"] + 50), abs=1)
    await expect(sales.locator("#details")).to_be_hidden()
    await sales.mouse.wheel(0, -300)
    await sales.wait_for_function("() => camera.scale > 1.2")
    assert (await card.bounding_box())["width"] > before["width"] * 1.5
    await sales.click("#fit")
    assert await card.bounding_box() == pytest.approx(before, abs=1)


async def test_clicks_show_columns_and_evidence(sales):
    await click_link(sales, "3VF_SALES_YEAR → 4AM_SALES")
    await expect(sales.locator("#details")).to_contain_text("Evidence in SALES:4AM_SALES/")
    await expect(node(sales, "SALES:4AM_SALES")).to_be_in_viewport(ratio=1)
    await sales.locator("#details button", has_text="4AM_SALES").click()
    await expect(sales.locator("#columns .entry", has_text="GROSS_PROFIT")).to_contain_text("COST_AMOUNT")


async def test_the_keyboard_alone_searches_and_reaches_evidence(sales):
    await sales.keyboard.type("/2vd_")
    await expect(sales.locator("#matches")).to_have_text("2 found")
    await sales.keyboard.type("product\n")
    await expect(sales.locator("#details h2")).to_have_text("2VD_PRODUCT")
    for key in ("Escape", "ArrowLeft", "Enter"):
        await sales.keyboard.press(key)
    await expect(sales.locator("#details h2")).to_have_text("1LT_PRODUCT")
    for key in ("Tab", "Tab", "Enter"):
        await sales.keyboard.press(key)
    await expect(sales.locator("#details")).to_contain_text("Evidence in")


async def test_it_follows_the_system_theme_until_switched(sales):
    await sales.emulate_media(color_scheme="dark")
    await expect(sales.locator("body")).to_have_css("background-color", "rgb(23, 27, 35)")
    await sales.click("#theme")
    await expect(sales.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")


async def test_labels_columns_and_formulas_stay_text(page, rig, tmp_path, markup):
    await open_saved(page, rig, tmp_path, "trace_column", space="MARKUP", technical_name="V")
    await click_link(page, "T.ID → V.SHOWN")
    await expect(page.locator("#details")).to_contain_text('<img src="x">')
    await node(page, "MARKUP:T").locator(".row", has_text="onerror").click()
    await expect(page.locator("#details h2")).to_have_text(f"T.{markup}")
    await expect(page.locator("#columns p")).to_have_text(markup)
    assert (await page.locator("img").count(), await page.locator("script").count()) == (0, 2)


async def test_a_table_that_nothing_feeds_is_drawn_alone(page, rig, tmp_path):
    await open_saved(page, rig, tmp_path, "get_dependencies", space="BSG_BI", technical_name="T_TEST")
    await expect(page.locator(".node")).to_be_in_viewport(ratio=1)


async def test_what_is_left_out_is_said_by_the_command_and_the_page(page, rig, tmp_path, monkeypatch):
    monkeypatch.setattr(answer, "MAX_NODES", 2)
    summary = await open_saved(
        page, rig, tmp_path, "get_dependencies", space="BSG_BI", technical_name="AM_TEST"
    )
    assert "Links left out, farthest first: 1." in summary
    await expect(page.locator("#notices summary")).to_contain_text("More pages exist")
    await expect(page.locator("#summary")).to_contain_text("1 of 2 links")


async def test_300_objects_from_several_pages_are_readable_and_never_overlap(page, rig, tmp_path):
    made = [("HUB_0", b.table("T_HUB"))]
    for number in range(1, 300):
        space = f"HUB_{number % 5}"
        left, right = (
            b.source(document, alias) if home == space else b.shared(home, document, alias)
            for (home, document), alias in zip((made[number // 4], made[number // 5]), "AB", strict=True)
        )
        made.append(
            (space, b.view(f"V_ORDERS_{number:03}", b.select(b.join(left, right, "A.ID = B.ID"), "A.ID")))
        )
    for space, document in made:
        rig.tenant.content.put(space, document)
    question = {"space": "HUB_0", "technical_name": "T_HUB", "direction": "DOWNSTREAM", "max_depth": 10}
    assert (await rig.data("get_dependencies", **question, limit=1000, refresh=True))["next_offset"]
    await open_saved(page, rig, tmp_path, "get_dependencies", **question)

    cards = await page.locator(".card").evaluate_all(
        "all => all.map(card => card.getBoundingClientRect().toJSON())"
    )
    assert len(cards) == 300
    for one, other in itertools.combinations(cards, 2):
        assert any(
            first[end] < second[start]
            for first, second in ((one, other), (other, one))
            for start, end in (("left", "right"), ("top", "bottom"))
        )
    assert cards[0]["height"] > 30
    await expect(node(page, "HUB_0:T_HUB")).to_be_in_viewport(ratio=1)
    await page.fill("#search", "orders_299")
    await expect(node(page, "HUB_4:V_ORDERS_299")).to_be_in_viewport(ratio=1)

    await page.fill("#search", "")
    await page.click("#fit")
    labels = page.locator("#groups button:visible")
    await expect(labels.first).to_contain_text("V_*")
    assert await labels.count() == await page.locator("#bands rect").count()
    await page.locator("#legend button", has_text="HUB_3").click()
    await expect(page.locator("#details .entry")).to_have_count(60)
    for id in ("HUB_3:V_ORDERS_003", "HUB_3:V_ORDERS_298"):
        await expect(node(page, id)).to_be_in_viewport(ratio=1)
