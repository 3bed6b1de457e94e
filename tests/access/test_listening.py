import asyncio
import contextlib
import ssl
import sys
import tempfile

import grpc
import pytest
import trustme

from sap_backend.domain.errors import SetupRequired
from sap_backend.probe import is_serving
from tests.support.rig import BACKEND_COMMAND, MCP_COMMAND, clean_environment, run
from tests.support.shared import backend_in_process, call_rpc, grant, http_process, over_http, site_for

AUTHORITY = trustme.CA()


@pytest.fixture
async def site(tmp_path):
    async with site_for(tmp_path) as site:
        yield site


@pytest.fixture
def pem(tmp_path):
    """The files of an authority, and of one certificate that serves both ends."""
    issued = AUTHORITY.issue_cert("127.0.0.1")
    parts = {"ca": AUTHORITY.cert_pem, "cert": issued.cert_chain_pems[0], "key": issued.private_key_pem}
    for name, part in parts.items():
        part.write_to_path(tmp_path / f"own-{name}.pem")
    return {name: str(tmp_path / f"own-{name}.pem") for name in parts}


async def refusal(site, **settings):
    with pytest.raises(SetupRequired) as raised:
        async with backend_in_process(site, **settings):
            pass
    return raised.value.message


async def is_served(site, client=None, tls=True):
    pair = (client.private_key_pem.bytes(), client.cert_chain_pems[0].bytes()) if client else ()
    credentials = grpc.ssl_channel_credentials(AUTHORITY.cert_pem.bytes(), *pair)
    channel = (
        grpc.aio.secure_channel(site.address, credentials) if tls else grpc.aio.insecure_channel(site.address)
    )
    async with channel:
        with contextlib.suppress(grpc.aio.AioRpcError):
            return bool((await call_rpc(channel, "IdentifyCaller", site.key())).subject)
    return False


@pytest.mark.parametrize("address", ["0.0.0.0:0", "[::]:0", "127.0.0.1:0,0.0.0.0:0"])
async def test_listening_beyond_loopback_needs_tls(site, address):
    assert "needs TLS" in await refusal(site, DSP_LISTEN=address)


async def test_half_or_wrong_tls_settings_never_fall_back_to_plain_text(site, pem):
    assert "DSP_TLS_KEY" in await refusal(site, DSP_TLS_CLIENT_CA=pem["ca"])
    assert "PEM pair" in await refusal(site, DSP_TLS_CERT=pem["ca"], DSP_TLS_KEY=pem["key"])
    environment = clean_environment(DSP_BACKEND_ADDRESS="unix:none")
    code, _, said = await run(MCP_COMMAND, "--http", "--tls-key", pem["key"], env=environment)
    assert (code, said.strip()) == (1, "Error: --tls-key needs --tls-cert.")


async def test_with_tls_a_plain_client_is_not_served(site, pem):
    async with backend_in_process(site, DSP_TLS_CERT=pem["cert"], DSP_TLS_KEY=pem["key"]):
        assert await is_served(site)
        assert not await is_served(site, tls=False)


async def test_mutual_tls_admits_only_known_certificates_and_an_https_frontend_is_one(site, pem):
    async with backend_in_process(
        site, DSP_TLS_CERT=pem["cert"], DSP_TLS_KEY=pem["key"], DSP_TLS_CLIENT_CA=pem["ca"]
    ):
        assert await is_served(site, AUTHORITY.issue_cert("client"))
        assert not await is_served(site)
        assert not await is_served(site, trustme.CA().issue_cert("client"))
        environment = clean_environment(
            DSP_BACKEND_ADDRESS=site.address,
            DSP_BACKEND_CA=pem["ca"],
            DSP_BACKEND_CLIENT_CERT=pem["cert"],
            DSP_BACKEND_CLIENT_KEY=pem["key"],
        )
        trust = ssl.create_default_context(cafile=pem["ca"])
        async with (
            http_process(
                site.folder, environment, "--tls-cert", pem["cert"], "--tls-key", pem["key"]
            ) as frontend,
            over_http(f"{frontend.address}/mcp", site.key(grant()), trust) as tools,
        ):
            assert (await tools.data("list_environments"))["items"]


@pytest.mark.parametrize("kind", ["port", "socket"])
async def test_a_second_backend_cannot_take_over_the_address(site, kind):
    if kind == "socket" and sys.platform == "win32":
        pytest.skip("needs Unix sockets")
    with tempfile.TemporaryDirectory() as short:  # A socket's path is limited to about 100 characters.
        async with backend_in_process(
            site, DSP_LISTEN=f"unix:{short}/s" if kind == "socket" else "127.0.0.1:0"
        ):
            assert site.address in await refusal(site, DSP_LISTEN=site.address)
            assert await asyncio.to_thread(is_serving, site.address)
        assert not await asyncio.to_thread(is_serving, site.address)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"DSP_POLICY_FILE": ""}, "DSP_POLICY_FILE"), ({"DSP_LISTEN": "0.0.0.0:0"}, "needs TLS")],
)
async def test_serve_exits_with_1_on_bad_settings(site, settings, cause):
    code, _, said = await run(BACKEND_COMMAND, "serve", env=site.environment(**settings))
    assert code == 1
    assert cause in said
    assert "Traceback" not in said
