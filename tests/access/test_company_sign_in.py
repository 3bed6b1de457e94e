"""The policies in docs/sign-in.md, with tokens in each provider's shape."""

import re
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from mcp.client.auth.utils import extract_resource_metadata_from_www_auth, extract_scope_from_www_auth
from mcp.shared.auth import ProtectedResourceMetadata
from ruamel.yaml import YAML

from mcp_frontend.cli import main
from mcp_frontend.environment import FrontendSettings
from sap_backend.access.identity_provider import IdentityProvider
from sap_backend.access.policy import read_policy
from sap_backend.domain.errors import SetupRequired
from tests.support.identity_provider import INSPECT, USE
from tests.support.shared import grant, http_client, http_in_process, over_http, post

METADATA = "/.well-known/oauth-protected-resource"
PAGE = (Path(__file__).parents[2] / "docs" / "sign-in.md").read_text("utf-8")
RECIPES = {
    recipe["identity_provider"]["kind"]: recipe
    for recipe in map(YAML(typ="safe").load, re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL))
}
APP = "datasphere-mcp!t7"
MODELLERS = {"xs.rolecollections": ["Datasphere Modellers"]}
PERSON = {
    "entra": {
        "aud": "CLIENT_ID",
        "oid": "ann-oid",
        "scp": INSPECT,
        "scope": None,
        "groups": ["GROUP_OBJECT_ID"],
    },
    "xsuaa": {
        "aud": ["openid", APP, f"sb-{APP}"],
        "scope": ["openid", f"{APP}.{INSPECT}"],
        "xs.system.attributes": MODELLERS,
    },
    "ias": {"aud": "CLIENT_ID", "scope": None, "groups": "bi-modellers"},
}
SERVICE = {"sub": "SERVICE_OBJECT_ID", "oid": "SERVICE_OBJECT_ID", "scp": None, "groups": None}


@pytest.fixture
def follow(site):
    """Put a recipe in force, with the stand-in as its issuer, and return a maker of tokens."""
    before = site.policy["identity_provider"]

    def follow(kind, **changed):
        provider = RECIPES[kind]["identity_provider"]
        issuer = site.provider.issuer + urlsplit(provider["issuer"]).path
        site.policy |= {
            "identity_provider": provider | {"issuer": issuer} | changed,
            "grants": RECIPES[kind]["grants"],
        }
        site.save_policy()
        return lambda claims: site.provider.token("ann", **{"iss": issuer} | PERSON[kind] | claims)

    yield follow
    site.policy["identity_provider"] = before


@pytest.mark.parametrize(
    ("kind", "asked_for", "server_path"),
    [
        ("entra", f"https://mcp.example.com/mcp/{INSPECT}", "/TENANT_ID/v2.0"),
        ("xsuaa", f"{APP}.{INSPECT}", "/oauth/token"),
        ("ias", "openid email groups", ""),
    ],
)
async def test_a_host_learns_what_to_ask_for_and_gets_in(site, follow, kind, asked_for, server_path):
    token = follow(kind)
    challenge = await site.post(None)
    async with http_client() as http:
        answer = await http.get(extract_resource_metadata_from_www_auth(challenge))
    metadata = ProtectedResourceMetadata.model_validate_json(answer.content)
    assert extract_scope_from_www_auth(challenge) == " ".join(metadata.scopes_supported) == asked_for
    assert list(map(str, metadata.authorization_servers)) == [site.provider.issuer + server_path]

    async with site.tools(token({})) as tools:
        assert (await tools.data("list_spaces"))["items"]
    ungranted = await site.post(token({}), "/runtime/mcp")
    assert ungranted.status_code == 403
    assert extract_scope_from_www_auth(ungranted) == asked_for.replace(INSPECT, USE)
    for foreign in ({"aud": "another"}, {"aud": None}, {"iss": "https://other.example"}):
        assert (await site.post(token(foreign))).status_code == 401


@pytest.mark.parametrize(
    ("kind", "claims", "status"),
    [
        ("entra", SERVICE | {"roles": [f"{INSPECT}.all"]}, 200),
        ("entra", SERVICE | {"roles": [INSPECT]}, 200),
        ("entra", SERVICE | {"roles": [f"{USE}.all"]}, 403),
        ("entra", SERVICE, 403),
        ("entra", {"scp": "User.Read", "roles": [INSPECT]}, 403),
        ("entra", {"scp": None, "roles": [INSPECT]}, 403),  # A person's ID token.
        ("entra", {"groups": ["another"]}, 403),
        ("xsuaa", {"scope": [f"other!t7.{INSPECT}"]}, 403),
        ("xsuaa", {"scope": [f"{APP}0.{INSPECT}", f"x{APP}.{INSPECT}", INSPECT]}, 403),
        ("xsuaa", {"xs.system.attributes": "odd", "groups": ["Datasphere Modellers"]}, 403),
        ("ias", {"ias_apis": ["principal-propagation"]}, 200),
        ("ias", {"ias_apis": [INSPECT]}, 200),
        ("ias", {"ias_apis": [USE]}, 403),
        ("ias", {"aud": ["CLIENT_ID", "other"], "azp": "CLIENT_ID"}, 200),
        ("ias", {"aud": ["CLIENT_ID", "other"], "azp": "other", "ias_apis": [INSPECT]}, 200),
        ("ias", {"aud": ["CLIENT_ID", "other"], "azp": "other"}, 403),
        ("ias", {"aud": ["CLIENT_ID", "other"], "azp": "CLIENT_ID", "ias_apis": ["sales-order"]}, 403),
        ("ias", {"groups": ["others"], "ias_apis": [INSPECT]}, 403),
    ],
)
async def test_only_our_applications_rights_count(site, follow, kind, claims, status):
    assert (await site.post(follow(kind)(claims))).status_code == status


@pytest.mark.parametrize(
    "claims",
    [{"scope": None}, {"scope": f"{APP}.{INSPECT}"}, {"scope": None, "roles": [INSPECT], "idtyp": "app"}],
)
async def test_without_a_kind_no_providers_habits_count(site, claims):
    assert (await site.post(site.token(grant(), **claims))).status_code == 403


async def test_hosts_can_be_sent_elsewhere_than_to_the_issuer(site, follow):
    server = site.provider.issuer
    token = follow("xsuaa", authorization_server=server)
    async with http_client() as http:
        assert (await http.get(f"{site.url}{METADATA}/mcp")).json()["authorization_servers"] == [server]
    assert (await site.post(token({}))).status_code == 200


@pytest.mark.parametrize(("kind", "claim"), [("entra", "upn"), ("xsuaa", "email"), ("ias", "mail")])
def test_the_address_is_found_where_each_provider_puts_it(kind, claim):
    provider = IdentityProvider.model_validate(RECIPES[kind]["identity_provider"])
    assert provider.email({claim: "ann@example.com"}) == "ann@example.com"


async def test_groups_that_became_a_link_are_named_as_the_cause(site, follow):
    overflowing = {"groups": None, "_claim_names": {"groups": "src1"}, "roles": ["GROUP_OBJECT_ID"]}
    refusal = await site.post(follow("entra")(overflowing))
    assert (refusal.status_code, "too many groups" in refusal.json()["error_description"]) == (403, True)
    assert (await site.post(follow("entra", groups_claim="roles")(overflowing))).status_code == 200


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("kind: XSUAA", "needs application: the xsappname"),
        ("kind: entra", "needs application: the Application ID URI"),
        ("application: app", "only for the kinds"),
        ("kind: okta", "kind .*'oidc', 'entra', 'xsuaa' or 'ias'"),
        ("kind: xsuaa\n  application: 'a\"b'", "application"),
    ],
)
def test_a_provider_that_does_not_fit_its_kind_is_refused(tmp_path, lines, cause):
    path = tmp_path / "policy.yaml"
    path.write_text(f"identity_provider:\n  issuer: https://a.example\n  audience: b\n  {lines}\n")
    with pytest.raises(SetupRequired, match=cause):
        read_policy(path)


async def test_with_api_keys_alone_no_host_is_sent_to_sign_in(site, follow):
    site.policy["identity_provider"] = ""
    key = site.key(grant())
    assert (await site.post(None)).headers["www-authenticate"] == f'Bearer scope="{INSPECT}"'
    async with http_client() as http:
        assert (await http.get(f"{site.url}{METADATA}/mcp")).status_code == 404
    assert (await site.post(key)).status_code == 200


async def test_a_gateway_may_pass_its_path_on_or_cut_it_off(site):
    public, key = "https://gateway.example/SAP/dsp", site.key(grant())
    async with http_in_process(FrontendSettings(site.address), public_url=public) as origin:
        for path in ("/mcp", "/mcp/", "/SAP/dsp/mcp", "/SAP/dsp/mcp/"):
            answer = await post(origin + path, key, host="gateway.example", origin="https://gateway.example")
            assert answer.status_code == 200, path
            challenge = await post(origin + path, None)
            assert extract_resource_metadata_from_www_auth(challenge) == f"{public}{METADATA}/mcp"
        async with over_http(f"{origin}/SAP/dsp/mcp/", key) as tools:
            assert (await tools.data("list_spaces"))["items"]
        assert (await post(f"{origin}/SAP/dsp/runtime/mcp/", key)).status_code == 403
        assert (await post(f"{origin}/SAP/dspx/mcp", key)).status_code == 404
        async with http_client() as http:
            for path in (f"{METADATA}/mcp", f"/SAP/dsp{METADATA}/mcp", f"{METADATA}/SAP/dsp/mcp/"):
                assert (await http.get(origin + path)).json()["resource"] == f"{public}/mcp"


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("https://a.example/sap/", "https://a.example/sap"),
        ("https://a.example/sap/mcp/", "https://a.example/sap"),
        ("https://a.example/runtime/mcp", "https://a.example"),
        ("http://mcp", "http://mcp"),
    ],
)
def test_the_public_url_may_be_that_of_an_endpoint(given, meant):
    assert main.make_context("datasphere-mcp", ["--public-url", given]).params["public_url"] == meant
