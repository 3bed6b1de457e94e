"""audit_space's unused chains, duplicates and candidates for persistence."""

import os
from pathlib import Path

import msgspec
import pytest

from sap_backend.sandbox import Content
from sap_backend.sandbox import builders as b
from tests.support.generated import generate
from tests.support.graphs import gaps, name_in
from tests.support.rig import in_process, rig_for, stand_in

T = b.table("T", ["ID", "ORG"])
REMOTE = b.remote_table("REMOTE", ["ID"], connection="ERP", remote="X")


async def audit(rig, space, finding, *documents):
    rig.tenant.content.put_all(space, *documents)
    data = await rig.data("audit_space", space=space, findings=[finding], refresh=bool(documents))
    assert data["totals"] == {finding: len(data["items"])}
    return {name_in(item["id"]): item for item in data["items"]}


async def test_a_chain_that_ends_in_nothing_is_unused_down_to_its_source_in_deleting_order(plant):
    unused = await audit(plant.rig, plant.space, "unused")
    assert list(unused) == ["OUTER", "CHAIN", "COPY", "LOAD", "REPORT", "MART", "REMOTE", "STAGE"]
    await plant.add(b.view("KEPT", b.table("STAGE"), exposed=True))
    unused = await audit(plant.rig, plant.space, "unused")
    assert list(unused) == ["COPY", "REPORT", "MART"]
    assert (
        unused["COPY"]["detail"] == f"All that it writes is unused. Remove it from {plant.space}:CHAIN first."
    )


async def test_views_that_only_use_each_other_and_a_delta_table_with_its_flow_are_unused(rig):
    table, twin = b.delta_table("DELTA", ["ID"])
    views = [b.view(n, table, associations={"_O": b.Link(b.table(o), {"ID": "ID"})}) for n, o in ("AB", "BA")]
    flow = b.replication_flow("FILL", b.Replication("X", twin), connection="ERP")
    assert list(await audit(rig, "RING", "unused", table, twin, flow, *views)) == ["A", "B", "FILL", "DELTA"]


async def test_what_only_a_deployed_version_reads_is_not_unused(rig):
    rig.tenant.content.put_all("MOVED", T, REMOTE, b.view("V", T, exposed=True))
    rig.tenant.content.put("MOVED", b.view("V", REMOTE, exposed=True), status="ChangesToDeploy")
    assert await audit(rig, "MOVED", "unused", b.view("W", REMOTE, exposed=True)) == {}


async def test_a_draft_that_is_to_be_exposed_keeps_its_sources_in_use(rig):
    rig.tenant.content.put("SOON", b.view("V", T, exposed=True), status="NotDeployed")
    assert await audit(rig, "SOON", "unused", T) == {}


async def test_unused_is_unconfirmed_where_a_user_may_be_hidden(tmp_path):
    content = Content()
    content.put("BELOW", T)
    content.put("ABOVE", b.view("V", b.shared("BELOW", T), exposed=True))
    async with rig_for(tmp_path, stand_in(content), DSP_DEV_SPACES="BELOW") as rig:
        assert (await audit(rig, "BELOW", "unused"))["T"]["detail"].startswith("Unconfirmed")


async def test_a_user_in_another_space_counts_unless_the_whole_tenant_is_audited(rig):
    rig.tenant.content.put("ABOVE", b.view("V", b.shared("BELOW", T)))
    assert await audit(rig, "BELOW", "unused", T) == {}
    pages = await rig.pages("audit_space", findings=["unused"])
    ids = [item["id"] for page in pages for item in page["items"]]
    assert ids.index("ABOVE:V") < ids.index("BELOW:T")


async def test_deleting_the_unused_in_order_breaks_nothing_and_leaves_none(tmp_path):
    content = generate(5, 150, 3)
    async with rig_for(tmp_path, stand_in(content)) as rig:
        reply = await rig.reply("audit_space")
        assert len(msgspec.json.encode(reply)) <= 4096
        kinds = {kind for kind, count in reply["data"]["totals"].items() if count} - {"exposed_protected"}
        assert {item["finding"] for item in reply["data"]["items"]} == kinds > {"unused"}
        items = (await rig.data("audit_space", findings=["unused"], limit=500))["items"]
        assert reply["data"]["totals"]["unused"] == len(items) > 50
        for item in items:
            space, name = item["id"].split(":")
            users = [
                user
                for held in content.spaces.values()
                for user in held.objects.values()
                for reference in user.references
                if content.resolve(held.name, reference) == (space, content.get(space, name))
            ]
            assert users == []
            content.remove(space, name)
        left = await rig.data("audit_space", findings=["unused", "broken_reference"], refresh=True)
        to_edit = {item["id"] for item in items if "Remove it from" in item["detail"]}
        assert (left["totals"]["unused"], {item["path"][-1] for item in left["items"]}) == (0, to_edit)


async def test_duplicates_differ_in_nothing_but_name_labels_and_exposure(rig):
    query = b.select(T, "ID", where="ORG = 'a'")
    original, fact = b.view("V", query), b.view("FACT", T, usage="fact")
    found = await audit(
        rig,
        "TWICE",
        "duplicate",
        *(T, b.table("SAME_COLUMNS", ["ID", "ORG"]), original, b.view("USER", original), fact),
        b.view("A_COPY", query, label="Copy of V", exposed=True),
        b.view("OTHER_FILTER", b.select(T, "ID", where="ORG = 'b'")),
        REMOTE,
        b.remote_table("REMOTE_2", ["ID"], connection="ERP", remote="X"),
        b.remote_table("OTHER_SYSTEM", ["ID"], connection="CRM", remote="X"),
        *(b.analytic_model(name, fact, attributes=["ID"], measures=[]) for name in ("M1", "M2")),
        *(b.table(name) for name in ("R1", "R2", "R3")),
        b.replication_flow("F1", b.Replication("VBAK", b.table("R1")), connection="ERP"),
        b.replication_flow(
            "F2", b.Replication("VBAK", b.table("R2")), b.Replication("VBAP", b.table("R3")), connection="ERP"
        ),
    )
    assert {name: [*map(name_in, item["copies"])] for name, item in found.items()} == {
        "V": ["A_COPY"],
        "REMOTE": ["REMOTE_2"],
        "M1": ["M2"],
        "R1": ["R2"],
    }


async def test_the_most_used_view_over_federated_data_is_to_be_persisted_until_it_is(rig):
    hub = b.view("HUB", b.join(b.source(REMOTE, "A"), b.source(T, "B"), "A.ID = B.ID"))
    users = [b.view(f"U{n}", b.select(hub, "ID"), exposed=True) for n in range(3)]
    found = await audit(rig, "SLOW", "persist_candidate", T, REMOTE, hub, *users)
    assert {name: item["detail"] for name, item in found.items()} == {
        "HUB": "Objects and outside consumers that read it: 3. Each read computes it anew. "
        "Direct sources 2, all sources 2, federated remote tables 1."
    }
    rig.tenant.content.put_run("SLOW", "REMOTE")
    assert "federated" not in (await audit(rig, "SLOW", "persist_candidate"))["HUB"]["detail"]
    rig.tenant.content.put_run("SLOW", "HUB")
    assert await audit(rig, "SLOW", "persist_candidate") == {}
    rig.tenant.behaviour.tasks_denied = True
    assert ("denied", "SLOW") in gaps(
        await rig.data("audit_space", space="SLOW", findings=["persist_candidate"])
    )


async def test_a_view_above_an_access_control_or_with_an_open_parameter_is_no_candidate(rig):
    rights = b.table("RIGHTS", ["USER", "ID"])
    control = b.access_control("CONTROL", rights, user="USER", criteria=["ID"])
    guarded = b.view("GUARDED", REMOTE, protected_by=b.Link(control, {"ID": "ID"}))
    above = [b.view(f"ABOVE_{n}", guarded, exposed=True) for n in range(2)]
    asks = b.view("ASKS", REMOTE, parameters={"P": b.string()}, exposed=True)
    top = [b.view(f"TOP_{n}", above[0], exposed=True) for n in range(5)]
    found = await audit(
        rig, "BARRED", "persist_candidate", REMOTE, rights, control, guarded, asks, *above, *top
    )
    assert list(found) == ["GUARDED"]


@pytest.mark.skipif("DSP_SAMPLES_DIR" not in os.environ, reason="needs real exports")
async def test_real_exports_are_audited_without_a_tenant_in_4_kb(tmp_path):
    files = Path(os.environ["DSP_SAMPLES_DIR"], "s4-sales.json")
    async with in_process(tmp_path, {"DSP_FILES_DIR": files, "DSP_STATE_DIR": tmp_path / "state"}) as rig:
        for findings in ([], ["persist_candidate"]):
            reply = await rig.reply("audit_space", environment="FILES", findings=findings)
            assert (bool(reply["data"]["items"]), len(msgspec.json.encode(reply)) <= 4096) == (True, True)
        assert (await rig.error("check_health", environment="FILES"))["code"] == "UNSUPPORTED_CAPABILITY"


async def test_tables_are_likely_duplicates_if_their_names_and_columns_are_alike(rig):
    tables = [b.table(name, ["ID", "ORG"]) for name in ("ORDERS", "orders", "ORDERS_Copy", "ORDERS_2026")]
    found = await audit(rig, "ALIKE", "duplicate", *tables, b.table("ORDERS_OLD", ["ID"]))

    assert list(found) == ["ORDERS"]
    assert found["ORDERS"]["copies"] == ["ALIKE:ORDERS_Copy", "ALIKE:orders"]
    assert found["ORDERS"]["detail"].startswith("Likely")


async def test_namesakes_may_differ_in_one_column_and_no_more(rig):
    shapes = {"ITEMS": "ABCD", "items": "ABCE", "ITEMS_BAK": "ABCEF"}
    found = await audit(rig, "NEARLY", "duplicate", *(b.table(n, list(c)) for n, c in shapes.items()))

    assert {name: item["copies"] for name, item in found.items()} == {"ITEMS": ["NEARLY:items"]}
