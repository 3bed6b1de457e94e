import asyncio

import psutil
import pytest

from mcp_frontend.environment import FrontendSettings
from tests.support import faults
from tests.support.identity_provider import INSPECT
from tests.support.rig import MCP_COMMAND, clean_environment, environment_for, eventually, run
from tests.support.shared import (
    ERAS,
    grant,
    http_client,
    http_in_process,
    http_process,
    over_http,
    post,
    shared_in_process,
)

METADATA = "/.well-known/oauth-protected-resource/mcp"


async def test_a_challenge_leads_to_metadata_that_names_the_issuer(site):
    pointer = f'resource_metadata="{site.url}{METADATA}", scope="{INSPECT}"'
    challenges = [
        (await site.post(given)).headers["www-authenticate"] for given in (None, "wrong", site.key())
    ]
    assert challenges == [
        f"Bearer {pointer}",
        f'Bearer error="invalid_token", {pointer}',
        f'Bearer error="insufficient_scope", {pointer}',
    ]
    async with http_client() as http:
        document = (await http.get(site.url + METADATA)).json()
        assert (await http.get(site.url + METADATA, headers={"host": "other.example"})).status_code == 421
    assert document["resource"] == f"{site.url}/mcp"
    assert document["authorization_servers"] == [site.provider.issuer]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost"}, 200),
        ({"origin": "http://localhost:6274"}, 200),
        ({"host": "other.example"}, 421),
        ({"host": "localhost.other.example"}, 421),
        ({"origin": "https://other.example"}, 403),
        ({"origin": "null"}, 403),
    ],
)
async def test_host_and_origin_are_checked_on_loopback(site, headers, status):
    assert (await site.post(site.key(grant()), **headers)).status_code == status


async def test_a_wildcard_bind_accepts_only_the_hosts_and_origins_that_it_was_given(site, tmp_path):
    key, page = site.key(grant()), "https://app.example"
    flags = [
        "--host",
        "0.0.0.0",
        "--public-url",
        "https://MCP.example:443",
        "--allow-host",
        "mcp",
        "--allow-origin",
        page,
    ]
    async with http_process(
        tmp_path, clean_environment(DSP_BACKEND_ADDRESS=site.address), *flags
    ) as frontend:
        url = f"{frontend.address}/mcp"
        for headers, status in [
            ({"host": "mcp.example", "origin": "https://mcp.example"}, 200),
            ({"host": "mcp:8000"}, 200),
            ({"host": "other.example"}, 421),
            ({"origin": "https://other.example"}, 403),
            ({"origin": "http://localhost:6274"}, 403),
        ]:
            assert (await post(url, key, **headers)).status_code == status, headers
        async with http_client() as http:
            preflight = await http.options(
                url, headers={"origin": page, "access-control-request-method": "POST"}
            )
        assert preflight.headers["access-control-allow-origin"] == page


async def test_a_frontends_own_key_is_never_lent_to_http_callers(site):
    async with http_in_process(FrontendSettings(site.address, site.key(grant()))) as origin:
        assert (await post(f"{origin}/mcp", None)).status_code == 401
        async with over_http(f"{origin}/mcp", site.key(grant(spaces=["SALES"]))) as tools:
            assert [space["id"] for space in (await tools.data("list_spaces"))["items"]] == ["SALES"]


@pytest.mark.parametrize("era", ERAS)
async def test_progress_arrives_while_a_call_waits(tmp_path, era):
    reported = asyncio.Event()

    async def on_progress(*progress):
        reported.set()

    async with shared_in_process(tmp_path) as site, site.tools(site.key(grant()), mode=era) as tools:
        site.tenant.inject("BSG_BI/views", faults.stall(reported), None)
        search = {"environment": "DEV", "space": "BSG_BI", "query": "test"}
        await asyncio.wait_for(
            tools.client.call_tool("search_objects", search, progress_callback=on_progress), 20
        )
    assert reported.is_set()


async def test_no_idle_event_stream_can_be_opened(site):
    headers = {"authorization": f"Bearer {site.key(grant())}", "accept": "text/event-stream"}
    async with http_client() as http, http.stream("GET", f"{site.url}/mcp", headers=headers) as answer:
        assert answer.status_code == 405


@pytest.mark.parametrize(
    ("mock", "flags"),
    [("false", []), ("true", ["--host", "0.0.0.0"]), ("true", ["--public-url", "https://mcp.example"])],
)
async def test_http_without_a_policy_does_not_start(tmp_path, mock, flags):
    environment = environment_for(tmp_path, {"DSP_MOCK_MODE": mock, "DSP_STATE_DIR": tmp_path / "state"})
    code, _, said = await run(MCP_COMMAND, "--http", *flags, env=environment)
    assert code == 1
    assert "every caller needs a credential" in said


async def test_the_sandbox_on_loopback_is_open_only_while_it_is_the_sandbox(tmp_path):
    settings = {"DSP_STATE_DIR": tmp_path / "state"}
    async with http_process(
        tmp_path, environment_for(tmp_path, settings | {"DSP_MOCK_MODE": "true"})
    ) as frontend:
        url = f"{frontend.address}/mcp"
        async with over_http(url) as tools:
            assert (await tools.data("list_environments"))["items"]
        assert (await post(url, None, host="other.example")).status_code == 421

        environment_for(tmp_path, settings)
        (backend,) = psutil.Process(frontend.process.pid).children()
        backend.terminate()
        await eventually(lambda: not backend.is_running() or backend.status() == psutil.STATUS_ZOMBIE)
        async with over_http(url) as tools:
            assert (await tools.error("list_environments"))["code"] == "UNAUTHENTICATED"


async def test_plain_http_beyond_loopback_starts_only_behind_a_proxy_that_ends_tls(site, tmp_path):
    environment = clean_environment(DSP_BACKEND_ADDRESS=site.address)
    for flags in ([], ["--public-url", "http://mcp.example"]):
        code, _, said = await run(MCP_COMMAND, "--http", "--host", "0.0.0.0", *flags, env=environment)
        assert (code, "--behind-tls-proxy" in said) == (1, True)
    for flags in (["--behind-tls-proxy"], ["--public-url", "https://mcp.example"]):
        async with http_process(tmp_path, environment, "--host", "0.0.0.0", *flags) as frontend:
            assert (await post(f"{frontend.address}/mcp", None)).status_code == 401
