import random

import msgspec
import pytest

from sap_backend.graph.ordering import in_dependency_order, reachable
from sap_backend.sandbox import Content, company
from sap_backend.sandbox import builders as b
from tests.support.generated import generate, mutate
from tests.support.graphs import gaps, name_in
from tests.support.rig import held, rig_for, stand_in


@pytest.fixture(scope="module")
async def pair(tmp_path_factory):
    prd = stand_in(company("PRD"))
    async with held(rig_for(tmp_path_factory.mktemp("pair"), prd=prd)) as rig:
        rig.prd = prd
        yield rig


async def plan(pair, space, name=""):
    data = await pair.data("plan_transport", space=space, technical_name=name, target_environment="PRD")
    return data, [(step["space"], step["objects"]) for step in data["steps"]]


def needed(data):
    return {
        (p["kind"], p["space"], *p.get("names", ()), p.get("in_place", False)) for p in data["prerequisites"]
    }


async def test_a_space_takes_along_what_it_lacks_in_others_and_names_what_would_break(pair):
    data, steps = await plan(pair, "SALES")
    assert [space for space, _ in steps] == ["INBOUND", "SALES"]
    assert ("1LT_RETURNS" in steps[0][1], "3VR_RETURNS" in steps[1][1]) == (True, True)
    assert set(data["steps"][1]["overwrites"]) == {"2VD_CUSTOMER", "2VR_ORDER_LINE"}
    assert ("share", "SALES", "INBOUND:1LT_RETURNS", False) in needed(data)
    assert {(name_in(item["id"]), item["column"], name_in(item["caused_by"])) for item in data["breaks"]} == {
        ("3VR_KEY_ACCOUNTS", "COUNTRY", "2VD_CUSTOMER"),
        ("3VR_KEY_ACCOUNTS", "SEGMENT", "2VD_CUSTOMER"),
    }
    assert data["complete"]


async def test_a_flow_travels_with_its_table_and_brings_its_other_targets_only_if_it_travels(pair):
    def load(columns):
        one, other = b.table("ONE"), b.table("OTHER", columns)
        return (
            one,
            other,
            b.replication_flow(
                "FILL", b.Replication("A", one), b.Replication("B", b.table("OTHER")), connection="ERP"
            ),
        )

    pair.tenant.content.put_all(
        "LOADED", *load(["ID", "NEW"]), b.view("V", b.table("ONE")), b.table("UNRELATED")
    )
    pair.prd.content.put("LOADED", b.remote_table("OLD", ["ID"], connection="CRM", remote="X"))
    data, steps = await plan(pair, "LOADED", "V")
    assert (steps, needed(data)) == (
        [("LOADED", ["ONE", "OTHER", "FILL", "V"])],
        {("connection", "LOADED", "ERP", False)},
    )
    # Each first page asks both tenants again.
    pair.prd.content.put_all("LOADED", *load(["ID"]))
    data, steps = await plan(pair, "LOADED", "V")
    assert (steps, data["unchanged"]) == ([("LOADED", ["V"])], 2)
    pair.tenant.content.put_all(
        "LOADED", remote := b.remote_table("NEW", ["ID"], connection="ERP", remote="C"), b.view("V", remote)
    )
    assert needed((await plan(pair, "LOADED", "V"))[0]) == {("connection", "LOADED", "ERP", True)}


async def test_spaces_that_need_each_other_take_turns_and_a_lacking_one_is_a_prerequisite(pair):
    table = b.table("T")
    middle = b.view("MIDDLE", b.shared("WEST", table))
    pair.tenant.content.put_all("WEST", table, b.view("TOP", b.shared("EAST", middle)))
    pair.tenant.content.put("EAST", middle)
    pair.prd.content.put_space("WEST")
    data, steps = await plan(pair, "WEST", "TOP")
    assert steps == [("WEST", ["T"]), ("EAST", ["MIDDLE"]), ("WEST", ["TOP"])]
    assert needed(data) == {
        ("space", "EAST", False),
        ("share", "EAST", "WEST:T", False),
        ("share", "WEST", "EAST:MIDDLE", False),
    }
    assert gaps(data) == {("denied", "EAST")}


async def test_a_source_that_neither_side_has_breaks_and_a_draft_is_warned_of(pair):
    pair.tenant.content.put("LOOSE", b.view("V", b.table("GONE")), status="NotDeployed")
    pair.prd.content.put_space("LOOSE")
    reply = await pair.reply("plan_transport", space="LOOSE", target_environment="PRD")
    assert reply["data"]["breaks"] == [
        {"id": "LOOSE:GONE", "cause": "source_missing", "caused_by": "LOOSE:V"}
    ]
    assert "not deployed so in the source: LOOSE:V" in reply["warnings"][0]
    pair.prd.content.put("LOOSE", b.view("V", b.table("GONE")), status="NotDeployed")
    reply = await pair.reply("plan_transport", space="LOOSE", target_environment="PRD")
    assert (reply["data"]["steps"], "Deploy them there: LOOSE:V" in reply["warnings"][0]) == ([], True)
    assert (await pair.error("plan_transport", space="LOOSE", technical_name="W", target_environment="PRD"))[
        "code"
    ] == "NOT_FOUND"


async def test_what_only_the_deployed_version_reads_does_not_travel(pair):
    old, new = b.table("OLD"), b.table("NEW")
    pair.tenant.content.put_all("MOVED", old, new, b.view("V", old))
    pair.tenant.content.put("MOVED", b.view("V", new), status="ChangesToDeploy")
    pair.prd.content.put_space("MOVED")
    data, steps = await plan(pair, "MOVED", "V")
    assert (steps, data["breaks"]) == ([("MOVED", ["NEW", "V"])], [])


async def test_without_a_target_all_that_is_upstream_travels(pair):
    remote = b.remote_table("R", ["ID"], connection="ERP", remote="X")
    pair.tenant.content.put_all("FIRST", remote, b.view("A", remote), b.table("UNRELATED"))
    asked = {"space": "FIRST", "technical_name": "A"}
    data = await pair.data("plan_transport", **asked)
    assert (data["steps"][0]["objects"], data["added"], data["complete"]) == (["R", "A"], 2, True)
    assert needed(data) == {("connection", "FIRST", "ERP", False)}
    assert (
        "Leave it out" in (await pair.error("plan_transport", **asked, target_environment="DEV"))["message"]
    )


async def test_of_many_spaces_upstream_only_the_nearest_are_checked_unless_refresh_is_given(pair):
    for tenant in (pair.tenant, pair.prd):
        tenant.content.put("DEEP_4", view := b.table("V"))
        for depth in (3, 2, 1, 0):
            tenant.content.put(f"DEEP_{depth}", view := b.view("V", b.shared(f"DEEP_{depth + 1}", view)))
    asked = {"space": "DEEP_0", "target_environment": "PRD"}
    assert (await pair.data("plan_transport", **asked))["unchanged"] == 5
    for space in ("DEEP_3", "DEEP_4"):
        pair.prd.content.remove(space, "V")
    reply = await pair.reply("plan_transport", **asked)
    assert [step["space"] for step in reply["data"]["steps"]][-1] == "DEEP_3"
    assert "further upstream (1)" in reply["warnings"][0]
    data = await pair.data("plan_transport", **asked, refresh=True)
    assert [step["space"] for step in data["steps"]] == ["DEEP_4", "DEEP_3"]


async def test_a_space_that_the_target_bars_is_a_gap_and_not_planned(tmp_path):
    async with rig_for(tmp_path, prd=stand_in(company("PRD")), DSP_PRD_SPACES="SALES") as rig:
        data, steps = await plan(rig, "SALES", "3VR_RETURNS")
        assert (steps, ("denied", "INBOUND") in gaps(data)) == ([("SALES", ["3VR_RETURNS"])], True)


async def test_files_can_be_the_source_or_the_target(tmp_path):
    table, folder = b.table("T"), tmp_path / "exports" / "NEW"
    folder.mkdir(parents=True)
    for name, document in (("T", table), ("V", b.view("V", table))):
        (folder / f"{name}.json").write_bytes(msgspec.json.encode(document))
    tenant = stand_in(Content())
    tenant.content.put_all("NEW", table, b.view("W", table))
    async with rig_for(tmp_path, tenant, DSP_FILES_DIR=folder.parent) as rig:
        for origin, target, travelling in (("FILES", "DEV", "V"), ("DEV", "FILES", "W")):
            data = await rig.data(
                "plan_transport", environment=origin, space="NEW", target_environment=target
            )
            assert (data["steps"][0]["objects"], data["unchanged"], data["complete"]) == (
                [travelling],
                1,
                True,
            )


def named_by(content, space, name):
    """What a generated definition names, read without the product's lineage."""
    stored, document = content.get(space, name), content.document(space, name)
    text = msgspec.json.encode(
        {key: held for key, held in document.items() if key != "editorSettings"}
    ).decode()
    return {
        (held.name, other)
        for held in content.spaces.values()
        for other in held.objects
        if (f'"{other}"' if held.name == space else f'"{held.name}.{other}"') in text
        and held.objects[other] is not stored
    }


@pytest.mark.parametrize("seed", (0, 2))
async def test_importing_a_plan_in_its_order_never_leaves_a_broken_reference(tmp_path, seed):
    rng, dev, prd = random.Random(seed), generate(seed, 60, 3), generate(seed, 60, 3)
    for _ in range(25):
        mutate(prd, rng)
    for held_space in prd.spaces.values():
        for name in rng.sample(sorted(held_space.objects), len(held_space.objects) * seed // 3):
            prd.remove(held_space.name, name)
    space = f"SPACE_0{seed}"
    deepest = max(name for name in dev.spaces[space].objects if name[0].isdigit())
    async with rig_for(tmp_path, stand_in(dev), prd=stand_in(prd)) as rig:
        for name in (deepest, ""):
            asked = {"space": space, "technical_name": name, "target_environment": "PRD"}
            assert len(msgspec.json.encode(await rig.reply("plan_transport", **asked))) <= 4096
            pages = await rig.pages("plan_transport", **asked)
            order = [
                (step["space"], name) for page in pages for step in page["steps"] for name in step["objects"]
            ]
            assert len(order) == len(set(order)) == pages[0]["added"] + pages[0]["changed"]
            for home, travelling in order:
                for other in named_by(dev, home, travelling):
                    assert prd.get(*other).body == dev.get(*other).body, (travelling, other)
                present = prd.spaces[home].objects.get(travelling)
                assert not present or present.body != dev.get(home, travelling).body
                prd.put(home, dev.document(home, travelling))
            again = await rig.data("plan_transport", **asked)
            assert (again["steps"], again["complete"]) == ([], True)
        assert order
        left = await rig.data(
            "audit_space", environment="PRD", space=space, findings=["broken_reference"], limit=500
        )
        assert [item for item in left["items"] if name_in(item["id"]) in dev.spaces[space].objects] == []


def test_groups_are_the_cycles_and_come_after_what_they_need():
    rng = random.Random(0)
    for _ in range(200):
        nodes = [str(n) for n in range(rng.randint(1, 12))]
        needs = {node: rng.choices([*nodes, "outside"], k=rng.randint(0, 2)) for node in nodes}
        place = {node: at for at, group in enumerate(in_dependency_order(needs)) for node in group}
        assert place.keys() == needs.keys()
        for node in nodes:
            for other in reachable([node], needs) - {"outside"}:
                in_cycle = node in reachable([other], needs)
                assert place[other] == place[node] if in_cycle else place[other] < place[node]


async def test_nobody_is_told_to_deploy_an_er_model(pair):
    for tenant, names in ((pair.tenant, ["SAME", "NEW"]), (pair.prd, ["SAME"])):
        for name in names:
            document = {"ermodels": {name: {}}}
            tenant.content.put("DRAWN", document, object_type="er-models", name=name, status="NotDeployed")
    reply = await pair.reply("plan_transport", space="DRAWN", target_environment="PRD", refresh=True)
    assert (reply["data"]["added"], reply["data"]["unchanged"], reply["warnings"]) == (1, 1, [])
