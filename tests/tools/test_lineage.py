import json

from sap_backend.sandbox import builders as b
from tests.support.graphs import arrows, column_arrows, gaps, resolve

MODEL = {"space": "SALES", "technical_name": "4AM_SALES", "max_depth": 10}


async def test_a_figure_is_traced_through_flows_and_spaces_to_its_source_system(rig):
    data = await rig.data("trace_column", **MODEL, column="NET_AMOUNT", kinds=["value"])
    assert ("1LT_SALES_ITEM_Delta", "INBOUND:RF_S4_SALES") in {
        (edge["dependent"].partition(":")[2], edge.get("flow")) for edge in data["edges"]
    }
    (origin,) = [
        edge
        for edge in data["edges"]
        if edge["referenced_column"] == "NETWR" and "S4_ERP" in edge["referenced"]
    ]
    assert origin["referenced"].endswith("VBAP")
    assert gaps(data) == set()
    for edge in data["edges"]:
        resolve(rig.tenant.content, edge["evidence"])


async def test_dropping_that_column_reaches_the_model(rig):
    data = await rig.data(
        "trace_column",
        space="INBOUND",
        technical_name="1LT_SALES_ITEM",
        column="NET_AMOUNT",
        direction="DOWNSTREAM",
        max_depth=10,
    )
    assert ("SALES:4AM_SALES", "NET_AMOUNT") in {
        (edge["dependent"], edge["dependent_column"]) for edge in data["edges"]
    }
    assert [edge["depth"] for edge in data["edges"]] == sorted(edge["depth"] for edge in data["edges"])


async def test_a_replication_flow_keeps_its_pairs_apart_and_both_joins_the_two_walks(rig):
    asked = {"space": "INBOUND", "technical_name": "1LT_SALES_ITEM"}
    up = await rig.data("get_dependencies", **asked)
    assert [node["technical_name"][-4:] for node in up["nodes"] if node["space"] is None] == ["VBAP"]
    down = await rig.data("get_dependencies", **asked, direction="DOWNSTREAM")
    both = await rig.data("get_dependencies", **asked, direction="BOTH")
    assert arrows(both) == arrows(up) | arrows(down)
    assert len(both["edges"]) == len(arrows(both))


async def test_a_column_used_only_in_a_filter_counts_as_impact_on_all_that_follows(rig):
    orders = b.table("ORDERS", ["ID", "STATE", "UNUSED"])
    live = b.view("LIVE", b.select(orders, "ID", where="STATE = 'open'"))
    rig.tenant.content.put_all("FILTERED", orders, live, b.view("TOP", b.select(live, "ID")))
    asked = {"space": "FILTERED", "technical_name": "ORDERS", "direction": "DOWNSTREAM"}
    assert column_arrows(await rig.data("trace_column", **asked, column="STATE")) == {
        ("LIVE", None, "ORDERS", "STATE", "filter"),
        ("TOP", "ID", "LIVE", "ID", "value"),
    }
    unused = await rig.data("trace_column", **asked, column="UNUSED")
    assert (unused["edges"], unused["complete"]) == ([], True)


async def test_a_star_is_resolved_by_reading_its_source(rig):
    wide = b.table("WIDE", ["A", "B"])
    rig.tenant.content.put("STAR_SOURCE", wide)
    rig.tenant.content.put("STAR", b.sql_text_view("V", 'SELECT * FROM "STAR_SOURCE.WIDE"', ["A", "B"]))
    data = await rig.data("trace_column", space="STAR", technical_name="V", refresh=True)
    assert column_arrows(data) == {("V", "A", "WIDE", "A", "value"), ("V", "B", "WIDE", "B", "value")}
    assert {edge["referenced"] for edge in data["edges"]} == {"STAR_SOURCE:WIDE"}


async def test_the_column_map_of_a_57_column_view_is_one_call(rig):
    names = [f"A_RATHER_LONG_COLUMN_NAME_{n}" for n in range(57)]
    source = b.table("SOURCE", names)
    rig.tenant.content.put_all("WIDE", source, b.view("V", b.select(source, *names)))
    data = await rig.data("trace_column", space="WIDE", technical_name="V")
    assert ([edge["dependent_column"] for edge in data["edges"]], data["next_offset"]) == (names, None)


async def test_a_mistyped_column_is_an_error_and_not_an_empty_answer(rig):
    error = await rig.error("trace_column", **MODEL, column="net_amount")
    assert (error["code"], "NET_AMOUNT" in error["message"]) == ("NOT_FOUND", True)


async def test_2000_dependants_come_in_bounded_pages_nearest_first(rig):
    hub = b.table("HUB")
    near = [b.view(f"NEAR_{n}", b.select(hub, "ID")) for n in range(2000)]
    rig.tenant.content.put_all("HUB", hub, *near, b.view("A_FAR_ONE", b.select(near[0], "ID")))
    pages = await rig.pages(
        "get_dependencies", space="HUB", technical_name="HUB", direction="DOWNSTREAM", limit=1000
    )
    assert {(page["total"], page["total_nodes"], page["nodes"][0]["id"]) for page in pages} == {
        (2001, 2002, "HUB:HUB")
    }
    assert all(len(json.dumps(page)) < 40_000 for page in pages)
    dependants = [edge["dependent"] for page in pages for edge in page["edges"]]
    assert (len(set(dependants)), dependants[-1]) == (2001, "HUB:A_FAR_ONE")


async def test_a_description_has_keys_measures_parameters_formulas_and_sources(rig):
    model = await rig.data("describe_object", space="SALES", technical_name="4AM_SALES")
    assert (model["object_type"], model["parameters"][0]["name"]) == ("analytic-models", "P_YEAR")
    assert "NET_AMOUNT" in model["measures"]
    assert {"id": "SALES:3VF_SALES_YEAR", "kind": "source"} in model["sources"]
    pages = await rig.pages("describe_object", space="SALES", technical_name="2VR_ORDER_LINE", limit=4)
    columns = {column["name"]: column for page in pages for column in page["columns"]}
    assert len(columns) == pages[0]["total_columns"]
    assert "NET_AMOUNT" in columns["MARGIN"]["formula"]
    assert [key for page in pages for key in page["keys"]]


async def test_names_stay_text_in_mermaid(rig):
    odd = b.table('A"];click_<b>#`x`')
    rig.tenant.content.put_all("DRAWN", odd, b.view("V", b.select(b.source(odd, "S"), "ID")))
    assert (await rig.data("get_dependencies", space="DRAWN", technical_name="V", mermaid=True))[
        "mermaid"
    ] == (
        'flowchart LR\n  n0["DRAWN:V"]\n  n1["DRAWN:A#34;#93;#59;click#95;#60;b#62;#35;#96;x#96;"]'
        '\n  n1 -->|"source"| n0'
    )
    columns = await rig.data("trace_column", space="BSG_BI", technical_name="V_TEST", mermaid=True)
    assert '["BSG_BI:T_TEST.' in columns["mermaid"]
