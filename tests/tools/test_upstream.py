from sap_backend.sandbox import builders as b
from tests.support.graphs import arrows, gaps, resolve


async def test_the_sandbox_chain_is_drawn_with_evidence(rig):
    data = await rig.data("get_dependencies", space="BSG_BI", technical_name="AM_TEST")
    assert [(node["id"], node["object_type"], node["depth"], node["resolved"]) for node in data["nodes"]] == [
        ("BSG_BI:AM_TEST", "analytic-models", 0, True),
        ("BSG_BI:V_TEST", "views", 1, True),
        ("BSG_BI:T_TEST", "local-tables", 2, True),
    ]
    assert (data["complete"], data["gaps"]) == (True, [])
    for edge in data["edges"]:
        assert edge["referenced"].split(":")[1] in str(resolve(rig.tenant.content, edge["evidence"]))


async def test_joins_nested_selects_unions_and_associations_are_found_and_columns_are_not(rig):
    # The column is named like another object, as a decoy.
    a, c, d, e, decoy = (b.table(name, ["ID", "DECOY"]) for name in ["A", "C", "D", "E", "DECOY"])
    stacked = b.union(b.select(c, "ID"), b.select(d, "ID"))
    query = b.select(
        b.join(b.source(b.select(a, "ID", "DECOY"), "L"), b.source(stacked, "R"), "L.ID = R.ID"),
        "L.ID",
        "L.DECOY",
    )
    top = b.view("TOP", query, associations={"_E": b.Link(e, {"ID": "ID"})})
    rig.tenant.content.put_all("SHAPES", a, c, d, e, decoy, top)
    data = await rig.data("get_dependencies", space="SHAPES", technical_name="TOP")
    assert arrows(data) == {
        ("TOP", "A", "source"),
        ("TOP", "C", "source"),
        ("TOP", "D", "source"),
        ("TOP", "E", "association"),
    }


async def test_a_cycle_ends(rig):
    first, second = b.table("T1", ["ID"]), b.table("T2", ["ID"])
    rig.tenant.content.put_all(
        "LOOP",
        b.table("T1", ["ID"], associations={"_2": b.Link(second, {"ID": "ID"})}),
        b.table("T2", ["ID"], associations={"_1": b.Link(first, {"ID": "ID"})}),
    )
    data = await rig.data("get_dependencies", space="LOOP", technical_name="T1", max_depth=10)
    assert arrows(data) == {("T1", "T2", "association"), ("T2", "T1", "association")}
    assert data["complete"]


async def test_a_missing_source_is_marked_and_its_type_is_not_guessed(rig):
    rig.tenant.content.put("BROKEN", b.view("V", b.select(b.table("GONE"), "ID")))
    data = await rig.data("get_dependencies", space="BROKEN", technical_name="V")
    assert (data["nodes"][1]["resolved"], data["nodes"][1]["object_type"]) == (False, None)
    assert gaps(data) == {("unresolved", "BROKEN:GONE")}


async def test_a_depth_cut_is_a_gap(rig):
    data = await rig.data("get_dependencies", space="BSG_BI", technical_name="AM_TEST", max_depth=1)
    assert (data["complete"], gaps(data)) == (False, {("depth_limit", "BSG_BI:V_TEST")})


async def test_an_object_made_after_a_vain_question_is_found_by_a_refresh(rig):
    assert (await rig.error("get_dependencies", space="BSG_BI", technical_name="NEW"))["code"] == "NOT_FOUND"
    rig.tenant.content.put("BSG_BI", b.table("NEW"))
    data = await rig.data("get_dependencies", space="BSG_BI", technical_name="NEW", refresh=True)
    assert data["total_nodes"] == 1


async def test_a_denied_root_is_an_error_and_a_denied_source_a_gap(rig):
    theirs = b.table("THEIRS")
    rig.tenant.content.put("CLOSED", theirs)
    rig.tenant.content.put("OPEN", b.view("V", b.select(b.shared("CLOSED", theirs), "ID")))
    rig.tenant.behaviour.denied_spaces = {"CLOSED"}
    assert gaps(await rig.data("get_dependencies", space="OPEN", technical_name="V")) == {
        ("denied", "CLOSED:THEIRS")
    }
    error = await rig.error("get_dependencies", space="CLOSED", technical_name="THEIRS")
    assert error["code"] == "PERMISSION_DENIED"
