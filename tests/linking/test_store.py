"""Stored links, the operator's commands and the settings."""

import asyncio
import json
import os
import random

import pytest
from click.testing import CliRunner

from sap_backend.commands import main
from sap_backend.commands.doctor import examine
from sap_backend.domain.errors import SetupRequired
from sap_backend.plumbing.masking import KnownSecrets
from sap_backend.sap.links.store import Link, LinkOwner, LinkStore
from sap_backend.settings import load_settings
from tests.linking.office import Person
from tests.support.rig import environment_for
from tests.support.shared import backend_in_process

SETTINGS = {
    "DSP_DEV_BASE_URL": "https://tenant.example",
    "DSP_DEV_TOKEN_URL": "https://tenant.example/oauth/token",
    "DSP_DEV_CLIENT_ID": "own-client",
    "DSP_DEV_CLIENT_SECRET": "own-secret",
    "DSP_DEV_LINK_CLIENT_ID": "link-client",
    "DSP_DEV_LINK_CLIENT_SECRET": "link-secret",
    "DSP_LINK_URL": "https://mcp.example/sap/runtime/mcp/",
    "DSP_TOKEN_KEY": "a-long-random-key",
}
VERSION_1_PATH = "links/96375077d7de19be122d6ed1855b2677/linked/3ce9c82d476df717a14d4ff27e74b07e.json"
VERSION_1 = {
    "version": 1,
    "sealed": "WyoD6OWzvnQcI58q34rDAeIEKdTOq+APCnWhVwy6w7Q21/6bV2SyIpdi+2Xx+ABq0OP+0pw/TJV4+4C2dBivdgj9jm"
    "A7wnwXZLBQwwhKiwdt09fnMAQfwRqRuPi+uYamlQ3UXLqxQuvqrrHuAb7goi4z5oWIXKZ7vTiDon+W5rRLCiLpRPmy"
    "uBCkRnuBJJE4dZhZ4XI/GJlHwLYFzH/5FFdWNvf4jEs+cFd/lCR58NZgvxcl/UrUXgaYHx3N7gTq",
}


def file_of(office, person):
    (path,) = office.backend.settings.state_dir.glob(f"links/*/linked/{office.owner(person).id}.json")
    return path


async def links(office, *arguments):
    environment = {"DSP_ENV_FILE": office.site.environment()["DSP_ENV_FILE"]}
    return await asyncio.to_thread(CliRunner().invoke, main, ["links", *arguments], env=environment)


def test_a_link_stored_in_version_1_opens(tmp_path):
    tenant = load_settings(environment_for(tmp_path, SETTINGS)).tenants["DEV"]
    store = LinkStore(tmp_path, tenant, SETTINGS["DSP_TOKEN_KEY"])
    (tmp_path / VERSION_1_PATH).write_text(json.dumps(VERSION_1))

    owner = LinkOwner("key:ann", "k1")
    assert store.links.read(owner.id) == Link("l1", owner, "s1", "ann@example.com", 1.8e9, "stored-token")


async def test_a_file_copied_to_another_caller_or_cut_short_opens_nothing(office):
    ann, bob = office.plant_link(office.person("1000")), office.plant_link(office.person("2000"))
    anns = file_of(office, ann).read_bytes()

    for content in (anns, anns[:40], b"", b'{"version": 1}'):
        file_of(office, bob).write_bytes(content)
        assert await office.outcome(bob) == "SIGN_IN_REQUIRED"
    assert f"{office.owner(bob).id}\t-\t-\tunreadable" in (await links(office, "list")).output
    assert await office.sees(await office.link(bob)) == {"2000"}


async def test_another_key_or_an_older_release_loses_no_link(office):
    ann, first = office.plant_link(office.person("1000")), office.site.address
    async with backend_in_process(office.site, DSP_TOKEN_KEY="another-long-key"):
        assert await office.outcome(ann) == "SIGN_IN_REQUIRED"
    office.site.address = first
    assert await office.sees(ann) == {"1000"}

    file_of(office, ann).write_text('{"version": 2}')
    assert await office.outcome(ann) == "SETUP_REQUIRED"


async def test_a_rotated_token_that_cannot_be_stored_is_kept_until_it_can(office):
    office.tenant.behaviour.rotate_refresh_tokens = True
    ann = office.plant_link(office.person("1000"))
    in_the_way = file_of(office, ann).with_suffix(".json.new")
    in_the_way.mkdir()
    for _ in range(2):
        office.tenant.expire_access_tokens()
        assert await office.sees(ann) == {"1000"}

    in_the_way.rmdir()
    await office.sees(ann)
    async with backend_in_process(office.site):
        assert await office.sees(ann) == {"1000"}


async def test_an_ended_link_that_cannot_be_stored_still_asks_for_a_sign_in_and_not_sap(office):
    ann = office.plant_link(office.person("1000"))
    in_the_way = file_of(office, ann).with_suffix(".json.new")
    in_the_way.mkdir()
    office.tenant.revoke_user(ann.email)

    outcomes = [await office.outcome(ann) for _ in range(3)]
    in_the_way.rmdir()

    assert (outcomes, len(office.tenant.requests)) == (["SIGN_IN_REQUIRED"] * 3, 1)


@pytest.mark.parametrize("change", [{"issuer": "https://other.example"}, {"subject_claim": "number"}])
async def test_the_same_subject_from_another_identity_provider_does_not_inherit_a_link(office, change):
    ann, site = await office.link(office.person("1000")), office.site
    trusted = site.policy["identity_provider"]
    changed = trusted | {"jwks_url": f"{trusted['issuer']}/keys"} | change
    token = site.provider.token(ann.subject, iss=changed["issuer"], number=ann.subject, groups=["staff"])
    site.policy["identity_provider"] = changed
    site.save_policy()
    try:
        assert await office.outcome(Person("", ann.subject, token)) == "SIGN_IN_REQUIRED"
        assert (
            "provider changed" in (await links(office, "list")).output.partition(ann.email)[2].splitlines()[0]
        )
    finally:
        site.policy["identity_provider"] = trusted
        site.save_policy()
    assert await office.sees(ann) == {"1000"}


async def test_budgets_that_nobody_uses_are_erased(office):
    ann, bob = office.plant_link(office.person("1000")), office.plant_link(office.person("2000"))
    await asyncio.gather(office.sees(ann), office.sees(bob))
    anns, bobs = (office.store.budget_file(office.store.links.read(office.owner(p).id)) for p in (ann, bob))
    os.utime(anns, (0, 0))

    office.backend.environments["DEV"].tenant.accounts.linking.erase_expired()

    assert (anns.exists(), bobs.exists()) == (False, True)
    assert await office.sees(ann) == {"1000"}


async def test_the_operator_lists_links_and_a_revocation_counts_at_once(office):
    ann, bob, cat, ended = (office.plant_link(office.person("1000")) for _ in range(4))
    await office.link(office.key_holder(name="left"))
    office.site.policy["api_keys"].clear()
    office.site.save_policy()
    office.tenant.revoke_user(ended.email)
    await asyncio.gather(office.sees(ann), office.outcome(ended))

    listed = (await links(office, "list")).output
    states = {
        fields[1]: (fields[2], fields[4]) for line in listed.splitlines() if (fields := line.split("\t"))
    }
    assert states[ann.subject] == (ann.email, "linked")
    assert (states[ended.subject][1], states["key:left"][1]) == ("ended at SAP", "key removed")

    assert (await links(office, "revoke", ann.subject)).output == "Revoked 1 link.\n"
    assert (await office.outcome(ann), await office.outcome(bob)) == ("SIGN_IN_REQUIRED", "OK")
    assert (await links(office, "revoke", cat.email.upper())).output == "Revoked 1 link.\n"
    assert await office.outcome(cat) == "SIGN_IN_REQUIRED"
    assert (await links(office, "revoke", ann.subject)).exit_code == 1
    assert (await links(office, "revoke")).exit_code == 2
    await links(office, "revoke", "--all", "--environment", "dev")
    assert await office.outcome(bob) == "SIGN_IN_REQUIRED"


@pytest.mark.parametrize(
    ("changed", "named"),
    [
        ({"DSP_TOKEN_KEY": ""}, "needs DSP_TOKEN_KEY"),
        ({"DSP_LINK_URL": ""}, "needs DSP_LINK_URL"),
        ({"DSP_LINK_URL": "http://mcp.example"}, "DSP_LINK_URL must be an https"),
        ({"DSP_DEV_LINK_CLIENT_SECRET": ""}, "Set both"),
        ({"DSP_DEV_LINK_CLIENT_ID": "own-client"}, "of its own"),
    ],
)
def test_linking_that_is_half_set_up_is_refused(tmp_path, changed, named):
    assert load_settings(environment_for(tmp_path, SETTINGS)).link_url == "https://mcp.example/sap"
    with pytest.raises(SetupRequired, match=named):
        load_settings(environment_for(tmp_path, SETTINGS | changed))


def test_any_of_thousands_of_tokens_is_masked_wherever_it_lies():
    dice, known = random.Random(15), KnownSecrets()
    ends = ("", "-the-same-long-ending")
    tokens = [
        dice.randbytes(dice.randint(8, 60)).hex()[dice.randint(0, 2) :] + ends[n % 50 == 0]
        for n in range(5000)
    ]
    for number, token in enumerate(tokens):
        known.add_callers(f"caller {number}", token)
    for number in range(100):  # A busy caller pushes out only their own, and never the one in use.
        known.add_callers("caller 0", f"access-{number}-the-same-long-ending")
        known.add_callers("caller 0", tokens[0])

    for token in tokens:
        before, after = b"<" * dice.randint(0, 17), b">" * dice.randint(0, 9)
        assert known.scrub(before + token.encode() + after) == before + b"*" * len(token) + after
    assert known.scrub(b"access-1-the-same-long-ending") == b"access-1-the-same-long-ending"


async def test_doctor_tries_the_link_client_without_a_sign_in(office, capsys):
    await office.backend.environments["DEV"].tenant.accounts.linking.check_client()

    environment = office.site.environment(DSP_DEV_LINK_CLIENT_SECRET="not-the-secret")
    assert not await examine(environment, "DEV", None, None)
    assert "DSP_DEV_LINK_CLIENT_SECRET" in capsys.readouterr().out
