"""What a click or a search lights, and the pictures of whole answers."""

import pytest
from playwright.async_api import expect

from mcp_frontend.picture.answer import NotDrawn
from mcp_frontend.picture.graphs import graph_of
from mcp_frontend.picture.highlights import Highlights
from tests.picture.browser import open_saved

MODEL = {"space": "SALES", "technical_name": "4AM_SALES", "max_depth": 200}
VBAK, VBAP = (f"external/INBOUND/S4_ERP/SLT.001.{table}" for table in ("VBAK", "VBAP"))


def node(page, id):
    return page.locator(f'[data-id="{id}"]')


def key(edge):
    return tuple(map(edge.get, ("dependent", "dependent_column", "referenced", "referenced_column", "kind")))


async def graph(rig, tool, **arguments):
    return await graph_of(tool, arguments, lambda name, given: rig.reply(name, **given))


@pytest.mark.parametrize("tool", ["get_dependencies", "trace_column"])
async def test_each_choice_lights_what_the_tool_returns_of_the_picture(rig, tool):
    edges = (
        await graph(
            rig, tool, space="INBOUND", technical_name="1LT_SALES_ORDER", direction="BOTH", max_depth=200
        )
    ).edges
    edges += (await graph(rig, tool, **MODEL)).edges
    highlights = Highlights(edges)
    choices = {(edge["referenced"], edge.get("referenced_column", "")) for edge in edges}
    # No walk goes on from a reference, so both its ends are always tried.
    references = [edge for edge in edges if edge["kind"] == "reference"]
    assert references or tool == "get_dependencies"
    ends = {(e[end], e[f"{end}_column"] or "") for e in references for end in ("dependent", "referenced")}
    some = sorted(choice for choice in choices if not choice[0].startswith("external/"))[::3]
    for id, column in sorted({*some, *ends}):
        places = highlights.starts(id, column)
        for place in places:
            places += {next for _, onward in highlights.places[place] for next in onward} - set(places)
        lit = {key(edges[number]) for place in places for number, _ in highlights.places[place]}

        space, name = id.split(":")
        asked = {"space": space, "technical_name": name, "direction": "BOTH", "max_depth": 200}
        returned = await graph(rig, tool, **asked, **({"column": column} if column else {}))
        assert lit == set(map(key, returned.edges)) & set(map(key, edges)), (id, column)


async def test_one_source_of_a_replication_flow_lights_only_its_own_target(page, rig, tmp_path):
    await open_saved(page, rig, tmp_path, "get_dependencies", **MODEL)
    await page.click("#fit")
    await node(page, VBAK).dblclick()
    await expect(page.locator("#details h2")).to_have_text("SLT.001.VBAK")
    await expect(node(page, "INBOUND:1LT_SALES_ORDER")).to_contain_class("lit")
    await expect(node(page, "INBOUND:1LT_SALES_ITEM")).not_to_contain_class("lit")


async def test_the_heading_names_a_filter(page, rig, tmp_path):
    await open_saved(page, rig, tmp_path, "get_dependencies", **MODEL, kinds=["runs"])
    await expect(page.locator("#summary")).to_contain_text("only links of the kind runs · 1 object · 0 links")


async def test_a_trace_shows_its_value_path_and_finds_fields_and_flows(page, rig, tmp_path):
    await open_saved(page, rig, tmp_path, "trace_column", **MODEL, column="NET_AMOUNT")
    await page.locator(".root .row", has_text="NET_AMOUNT").click()
    values = await rig.data("trace_column", **MODEL, column="NET_AMOUNT", kinds=["value"])
    await expect(page.locator(".link.lit:not(.lesser)")).to_have_count(values["total"])
    assert await page.locator(".link.lesser").count() > values["total"]

    await page.fill("#search", "tf_order")
    await page.keyboard.press("Enter")
    await expect(page.locator("#details")).to_contain_text("Carried by the flowSALES:TF_ORDER_LINE")

    await page.set_viewport_size({"width": 420, "height": 560})
    for text in ("VBAP.NETWR", "vbap-netwr"):
        await page.fill("#search", text)
        await expect(page.locator("#matches")).to_have_text("1 found")
    await page.keyboard.press("Enter")
    await expect(page.locator("#details h2")).to_have_text("SLT.001.VBAP.NETWR")
    await node(page, VBAP).locator(".row", has_text="NETWR").click(trial=True)
    await expect(page.locator("#map")).to_be_hidden()


async def test_an_impact_opens_on_what_is_exposed(page, rig, tmp_path):
    await open_saved(page, rig, tmp_path, "get_impact", target="VBAK.GBSTK")
    await expect(page.locator(".node.exposed")).to_have_count(5)
    await expect(page.locator(".node.exposed").first).to_be_in_viewport(ratio=1)
    await page.locator(".node.exposed").first.click()
    await expect(page.locator("#details")).to_contain_text("filter in SALES:TF_ORDER_LINE: STATUS <> 'X'")


async def test_a_space_is_drawn_whole_and_the_map_has_its_sources(rig):
    space = await graph(rig, "describe_space", space="SALES")
    assert {f"SALES:{name}" for name in rig.tenant.content.spaces["SALES"].objects} < space.nodes.keys()
    assert sum(node.get("exposed", False) for node in space.nodes.values()) == 4
    tenant = await graph(rig, "describe_space")
    assert {("external/INBOUND/S4_ERP", "INBOUND"), ("INBOUND", "SALES")} <= {
        (edge["referenced"], edge["dependent"]) for edge in tenant.edges
    }


async def test_a_figure_is_drawn_with_its_formulas(rig):
    made = await graph(
        rig, "explain_column", space="SALES", technical_name="3VR_CUSTOMER_MARGIN", column="margin"
    )
    assert (made.title, VBAP in made.nodes) == ("SALES:3VR_CUSTOMER_MARGIN.MARGIN", True)
    assert made.nodes["SALES:2VR_ORDER_LINE"]["notes"]["Formulas"] == [
        "MARGIN = NET_AMOUNT * 0.98 - COST_AMOUNT"
    ]


async def test_a_figure_opens_with_its_formulas_and_sources_in_view(page, rig, tmp_path):
    figure = {"space": "SALES", "technical_name": "3VR_CUSTOMER_MARGIN", "column": "MARGIN"}
    await open_saved(page, rig, tmp_path, "explain_column", **figure)
    for text in ("MARGIN = NET_AMOUNT * 0.98 - COST_AMOUNT", f"In {VBAP}: NETWR, WAVWR"):
        await expect(page.locator("#details code", has_text=text).first).to_be_in_viewport()
    await expect(page.locator(".root")).to_be_in_viewport(ratio=1)


async def test_an_unknown_target_is_not_drawn(rig):
    with pytest.raises(NotDrawn, match="NOT_FOUND"):
        await graph(rig, "get_impact", target="NOTHING_LIKE_IT")
