"""Grants with sap_membership."""

import pytest

from sap_backend.sap.links import membership
from tests.access.test_every_rpc import fields_ending, filled
from tests.linking.office import DEV, ORDERS
from tests.support import faults
from tests.support.shared import METHODS, grant

IN_SALES = {"environment": DEV, "space": "SALES", "technical_name": ORDERS}


def member_of(office, *spaces, **sap_user):
    return office.plant_link(office.person("1000", spaces=spaces, group="by-membership", **sap_user))


async def spaces_of(office, person):
    return {
        item.id for item in (await office.site.rpc("ListSpaces", person.credential, environment=DEV)).items
    }


@pytest.mark.parametrize("lists_all", [False, True])
async def test_a_grant_is_narrowed_to_the_sap_users_spaces(office, lists_all):
    office.tenant.behaviour.list_denied_spaces = lists_all
    office.tenant.content.put_space("NOTHING_EXPOSED")
    modeller = member_of(office, "FINANCE", "NOTHING_EXPOSED")
    consumer = member_of(office, "SALES", only_consumes=True)

    assert await spaces_of(office, modeller) == {"FINANCE", "NOTHING_EXPOSED"}
    assert await spaces_of(office, consumer) == {"SALES"}
    assert await office.site.outcome("DescribeObject", modeller.credential, **IN_SALES) == "PERMISSION_DENIED"
    assert await office.outcome(modeller) == "NOT_FOUND"
    assert await office.sees(consumer) == {"1000"}


async def test_membership_never_widens_a_grant(office):
    ann = office.plant_link(office.person(spaces=["SALES", "FINANCE"], group="none"))
    office.site.admit(ann.subject, grant(spaces=["FINANCE", "INBOUND"], sap_membership=True))

    assert await spaces_of(office, ann) == {"FINANCE"}


async def test_the_index_is_filled_once_and_membership_is_remembered(office):
    ann, bob = member_of(office, "SALES"), member_of(office, "SALES")
    await office.site.rpc("DescribeObject", ann.credential, **IN_SALES)
    office.tenant.requests.clear()

    for person in (ann, bob, bob):
        await office.site.rpc("DescribeObject", person.credential, **IN_SALES)

    shared = "Bearer " + await office.backend.environments["DEV"].tenant.user.sign_in.access_token()
    asked = [
        r.path.rpartition("/")[2] for r in office.tenant.requests if r.headers["authorization"] != shared
    ]
    assert asked == ["token", "spaces", "spaces"]


async def test_leaving_a_space_at_sap_counts_once_the_list_is_old(office, monkeypatch):
    ann = member_of(office, "SALES", "FINANCE")
    assert await spaces_of(office, ann) == {"SALES", "FINANCE"}

    office.tenant.users[ann.email].spaces.remove("FINANCE")
    monkeypatch.setattr(membership, "_LIST_SECONDS", 0)

    assert await spaces_of(office, ann) == {"SALES"}


async def test_leaving_a_space_that_only_a_trial_shows_counts_as_soon_and_refusals_are_not_retried(
    office, monkeypatch
):
    office.tenant.behaviour.list_denied_spaces = True
    for space in ("EMPTY_1", "EMPTY_2"):
        office.tenant.content.put_space(space)
    ann = member_of(office, "SALES", "EMPTY_1", "EMPTY_2")
    assert await spaces_of(office, ann) == {"SALES", "EMPTY_1", "EMPTY_2"}

    office.tenant.users[ann.email].spaces -= {"EMPTY_1", "EMPTY_2"}
    monkeypatch.setattr(membership, "_LIST_SECONDS", 0)
    monkeypatch.setattr(membership, "_RETRIED_WITH_EACH_LIST", 1)
    office.tenant.requests.clear()

    assert [len(await spaces_of(office, ann)) for _ in range(3)] == [2, 1, 1]
    assert len([asked for asked in office.tenant.requests if "chains" in asked.path]) == 2


async def test_every_rpc_that_names_a_space_is_narrowed(office):
    member, unlinked = member_of(office, "SALES"), office.person(group="by-membership")
    outcomes = set()
    for name, field in fields_ending("space"):
        request = filled(METHODS[name].input_type) | {field: "FINANCE"}
        outcomes.add(
            tuple([await office.site.outcome(name, p.credential, **request) for p in (member, unlinked)])
        )

    assert outcomes == {("PERMISSION_DENIED", "SIGN_IN_REQUIRED")}
    assert not [asked for asked in office.tenant.requests if "FINANCE" in asked.path]


async def test_an_unlinked_caller_is_told_to_link_and_sees_nothing(office):
    ann = office.person("1000", group="by-membership")

    assert await office.site.outcome("DescribeObject", ann.credential, **IN_SALES) == "SIGN_IN_REQUIRED"
    assert await office.site.outcome("ListSpaces", ann.credential, environment=DEV) == "SIGN_IN_REQUIRED"
    assert await office.site.outcome("RunTool", ann.credential, tool="run_all") == "SIGN_IN_REQUIRED"
    assert await office.outcome(ann) == "SIGN_IN_REQUIRED"
    projects = await office.site.rpc("ListProjects", ann.credential)
    assert (list(projects.items), projects.coverage.complete) == ([], False)
    assert "link_account" in (await office.site.rpc("ListEnvironments", ann.credential)).warnings[0]
    assert not office.tenant.requests

    assert await office.sees(await office.link(ann)) == {"1000"}


async def test_a_plain_grant_holds_beside_one_that_is_withheld(office):
    ann = office.person(group="by-membership")
    office.site.admit(ann.subject, grant(spaces=["FINANCE"]))

    listed = await office.site.rpc("ListSpaces", ann.credential, environment=DEV)

    assert [item.id for item in listed.items] == ["FINANCE"]
    assert "link_account" in listed.warnings[-1]
    assert await office.site.outcome("DescribeObject", ann.credential, **IN_SALES) == "SIGN_IN_REQUIRED"


async def test_an_answer_about_all_spaces_is_not_complete_while_some_are_withheld(office):
    office.tenant.content.put_space("EMPTY_1")
    ann, search = member_of(office, "SALES"), {"environment": DEV, "query": "order"}
    office.site.admit(ann.subject, grant(spaces=["EMPTY_1"]))
    office.tenant.inject("/catalog/spaces", faults.status(500), times=None)

    everywhere = await office.site.rpc("SearchObjects", ann.credential, **search)
    in_one = await office.site.rpc("SearchObjects", ann.credential, **search, space="EMPTY_1")

    assert (everywhere.coverage.complete, in_one.coverage.complete) == (False, True)
    assert "SAP membership" in everywhere.coverage.gaps[0].detail
    office.site.admit(ann.subject, grant())
    assert not (await office.site.rpc("ListSpaces", ann.credential, environment=DEV)).warnings


async def test_while_the_tenant_cannot_say_the_grant_opens_nothing(office):
    ann = member_of(office, "SALES")
    office.tenant.inject("/catalog/spaces", faults.status(500), times=None)

    assert await office.site.outcome("DescribeObject", ann.credential, **IN_SALES) == "UPSTREAM_ERROR"


async def test_a_refusal_says_when_sap_membership_is_what_is_lacking(office):
    async def refusal(person, space):
        async with office.site.tools(person.credential) as tools:
            return (await tools.error("list_objects", space=space))["message"]

    ann = member_of(office, "SALES")
    assert "not a member of FINANCE" in await refusal(ann, "FINANCE")
    assert await refusal(ann, "NOWHERE") == (await refusal(ann, "FINANCE")).replace("FINANCE", "NOWHERE")
    assert "not a member of any space" in await refusal(member_of(office), "FINANCE")
    limited = office.person(group="none")
    office.site.admit(limited.subject, grant(spaces=["SALES"]))
    assert "policy" in await refusal(limited, "FINANCE")
