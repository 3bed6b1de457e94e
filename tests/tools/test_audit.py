import pytest

from sap_backend.sandbox import builders as b
from tests.support.graphs import gaps, name_in, resolve

DATA = b.table("DATA", ["ID", "ORG"])
RIGHTS = b.table("RIGHTS", ["USER", "ORG"])
CONTROL = b.access_control("CONTROL", RIGHTS, user="USER", criteria=["ORG"])
GUARDED = b.view("GUARDED", b.select(DATA, "ID", "ORG"), protected_by=b.Link(CONTROL, {"ORG": "ORG"}))


def found(data, finding, section="items"):
    return {
        name_in(f["id"]): [*map(name_in, f.get("path", ()))] for f in data[section] if f["finding"] == finding
    }


async def exposure(rig, space, *documents, **statuses):
    rig.tenant.content.put_all(space, DATA, RIGHTS, CONTROL, GUARDED, *documents)
    for name, status in statuses.items():
        rig.tenant.content.change(space, name, lambda _: None, status=status)
    return await rig.data("audit_space", space=space, findings=["exposed_unprotected"])


async def test_of_three_exposed_views_only_the_open_one_is_flagged_and_the_second_shows_its_path(rig):
    data = await rig.data("audit_space", space="SALES", limit=100)
    assert found(data, "exposed_unprotected") == {
        "3VR_CUSTOMER_MARGIN": ["3VR_CUSTOMER_MARGIN", "2VR_ORDER_LINE", "2LT_ORDER_LINE"]
    }
    protected = found(data, "exposed_protected", "protected")
    assert protected["3VF_SALES_ORDER"] == ["3VF_SALES_ORDER", "DAC_SALES_ORG"]
    assert protected["3VR_REVENUE_BY_ORG"] == ["3VR_REVENUE_BY_ORG", "3VF_SALES_ORDER", "DAC_SALES_ORG"]
    assert resolve(rig.tenant.content, data["items"][0]["evidence"]) == "2LT_ORDER_LINE"
    assert data["complete"]


async def test_broken_undeployed_and_unused_objects_are_found(rig):
    reply = await rig.reply("audit_space", space="FINANCE")
    data = reply["data"]
    assert found(data, "broken_reference") == {"2VR_COST_CENTER": ["2VR_COST_CENTER", "1LT_COST_CENTER"]}
    assert "3VR_FORECAST" in found(data, "not_deployed")
    assert "1LT_BUDGET_OLD" in found(data, "unused")
    assert any("outside the tenant" in warning for warning in reply["warnings"])
    # These are used only from another space, or through their twin.
    assert (
        not {"1LT_SALES_ITEM", "1LT_SALES_ITEM_Delta"}
        & found(await rig.data("audit_space", space="INBOUND"), "unused").keys()
    )


async def test_a_column_that_its_source_has_lost_is_a_broken_reference(rig):
    rig.tenant.content.put_all(
        "LOST", b.view("V", b.select(DATA, "ID", where="ORG = 'x'")), b.table("DATA", ["ID"])
    )
    (finding,) = (await rig.data("audit_space", space="LOST", findings=["broken_reference"]))["items"]
    assert finding["detail"] == "LOST:DATA has no column ORG."


async def test_one_open_branch_or_a_copy_by_a_flow_is_unprotected(rig):
    copy = b.table("COPY", ["ID"])
    data = await exposure(
        rig,
        "BYPASS",
        b.view("BOTH", b.union(b.select(GUARDED, "ID"), b.select(DATA, "ID")), exposed=True),
        copy,
        b.data_flow("FLOW", GUARDED, copy),
        b.view("COPIED", b.select(copy, "ID"), exposed=True),
    )
    assert found(data, "exposed_unprotected") == {"BOTH": ["BOTH", "DATA"], "COPIED": ["COPIED", "COPY"]}


TOP = b.view("TOP", b.select(GUARDED, "ID"), exposed=True)


async def test_a_control_that_is_not_deployed_protects_nothing(rig):
    data = await exposure(rig, "DRAFT_CONTROL", TOP, CONTROL="NotDeployed")
    assert found(data, "exposed_unprotected") == {"TOP": ["TOP", "GUARDED", "DATA"]}


@pytest.mark.parametrize("draft", ["GUARDED", "TOP"])
async def test_protection_is_a_gap_where_the_deployed_version_cannot_be_read(rig, draft):
    space, content = f"DRAFT_{draft}", rig.tenant.content
    content.put_all(space, DATA, RIGHTS, CONTROL, GUARDED, TOP)
    content.change(space, draft, lambda _: None, status="ChangesToDeploy").deployed_body = None
    data = await rig.data("audit_space", space=space, findings=["exposed_unprotected"])
    assert (data["totals"], data["protected"]) == ({"exposed_unprotected": 0, "exposed_unconfirmed": 1}, [])
    assert ("protection_unconfirmed", f"{space}:TOP") in gaps(data)


@pytest.mark.parametrize("is_deployed", [False, True])
async def test_a_control_protects_once_it_is_deployed_and_until_its_removal_is(rig, is_deployed):
    space, bare = f"VERSIONS_{is_deployed:d}", b.view("GUARDED", b.select(DATA, "ID", "ORG"))
    rig.tenant.content.put_all(space, DATA, RIGHTS, CONTROL, TOP, GUARDED if is_deployed else bare)
    rig.tenant.content.put(space, bare if is_deployed else GUARDED, status="ChangesToDeploy")
    data = await rig.data("audit_space", space=space, findings=["exposed_unprotected"])
    assert (bool(data["protected"]), bool(data["items"]), gaps(data)) == (is_deployed, not is_deployed, set())


async def test_a_column_dropped_in_two_drafts_is_no_broken_reference(rig):
    rig.tenant.content.put_all("DRAFTS", DATA, b.view("V", b.select(DATA, "ID", "ORG")))
    for draft in (b.table("DATA", ["ID"]), b.view("V", b.select(DATA, "ID"))):
        rig.tenant.content.put("DRAFTS", draft, status="ChangesToDeploy")
    assert (await rig.data("audit_space", space="DRAFTS", findings=["broken_reference"]))["items"] == []


async def test_a_source_that_cannot_be_seen_is_a_gap(rig):
    rig.tenant.content.put("SEALED", DATA)
    rig.tenant.behaviour.denied_spaces = {"SEALED"}
    data = await exposure(rig, "PEEK", b.view("TOP", b.select(b.shared("SEALED", DATA), "ID"), exposed=True))
    (item,) = data["items"]
    assert (item["finding"], item["path"][-1] in item["detail"]) == ("exposed_unconfirmed", True)
    assert ("protection_unconfirmed", "PEEK:TOP") in gaps(data)


async def test_without_the_catalog_definitions_decide_and_a_gap_says_so(rig):
    rig.tenant.behaviour.consumption_denied = True
    data = await rig.data("audit_space", space="SALES", findings=["exposed_unprotected"])
    assert list(found(data, "exposed_unprotected")) == ["3VR_CUSTOMER_MARGIN"]
    assert gaps(data) == {("protection_unconfirmed", "SALES")}


@pytest.mark.parametrize("dimension", ["GUARDED", "ABOVE"])
async def test_an_association_to_a_protected_dimension_leaves_protection_unconfirmed(rig, dimension):
    targets = {"GUARDED": GUARDED, "ABOVE": b.view("ABOVE", GUARDED)}

    def fact(name, target):
        return b.view(
            name, DATA, usage="fact", exposed=True, associations={"_D": b.Link(target, {"ID": "ID"})}
        )

    space = f"BY_{dimension}"
    data = await exposure(rig, space, targets["ABOVE"], fact("FACT", targets[dimension]), fact("OPEN", DATA))
    assert list(found(data, "exposed_unprotected")) == ["OPEN"]
    assert gaps(data) == {("protection_unconfirmed", f"{space}:FACT")}
