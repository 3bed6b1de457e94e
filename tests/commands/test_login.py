import asyncio
import contextlib
import socket
import ssl

import httpx
import pytest

from sap_backend.commands.login import login
from sap_backend.domain.errors import BackendError, SignInFailed
from sap_backend.settings import load_settings
from tests.sap.parts import connected, read
from tests.support.rig import BACKEND_COMMAND, environment_for, serving, stand_in


def has_ipv6():
    with contextlib.suppress(OSError), socket.create_server(("::1", 0), family=socket.AF_INET6):
        return True
    return False


NEEDS_IPV6 = pytest.mark.skipif(not has_ipv6(), reason="No IPv6 loopback")


@contextlib.asynccontextmanager
async def signing_in(folder, settings, host="127.0.0.1"):
    """Run `login`, and yield it, a browser, and the address that the tenant sends the browser back to."""
    pipe = asyncio.subprocess.PIPE
    arguments = ("login", "--port", "0", "--no-browser")
    process = await asyncio.create_subprocess_exec(
        BACKEND_COMMAND, *arguments, env=environment_for(folder, settings), stdout=pipe, stderr=pipe
    )
    try:
        _, address, hint = [(await process.stdout.readline()).decode().strip() for _ in range(3)]
        tls = ssl.create_default_context(cafile=settings["DSP_CA_BUNDLE"])
        async with httpx.AsyncClient(verify=tls, trust_env=False) as browser:
            back = httpx.URL((await browser.get(address)).headers["location"])
            yield process, browser, back.copy_with(host=host, port=int(hint.rpartition(":")[2]))
    finally:
        if process.returncode is None:
            process.kill()
            await process.communicate()


@pytest.mark.parametrize("host", ["127.0.0.1", pytest.param("::1", marks=NEEDS_IPV6)])
async def test_login_revives_a_running_backend_whose_sign_in_has_expired(tmp_path, host):
    tenant = stand_in()
    async with serving(tmp_path, DEV=tenant) as settings, connected(tmp_path, settings) as dev:
        tenant.revoke_tokens()
        before = dev.user.sign_in.identity()
        with pytest.raises(SignInFailed, match="datasphere-backend login DEV"):
            await read(dev)

        async with signing_in(tmp_path, settings, host) as (process, browser, back):
            assert (await browser.get(back.copy_set_param("state", "another"))).status_code == 400
            assert "close this tab" in (await browser.get(back)).text
            out, err = await process.communicate()

        assert process.returncode == 0, err
        assert b"sandbox-" not in out + err
        assert await read(dev)
        assert dev.user.sign_in.identity() != before


async def test_a_sign_in_that_the_user_refuses_stores_nothing(tmp_path):
    async with (
        serving(tmp_path, DEV=stand_in()) as settings,
        signing_in(tmp_path, settings) as (process, browser, back),
    ):
        await browser.get(back.copy_remove_param("code"))
        _, err = await process.communicate()

    assert process.returncode == 1
    assert b"refused" in err
    assert not list(tmp_path.rglob("token.json"))


@pytest.mark.parametrize(
    ("host", "family"),
    [("127.0.0.1", socket.AF_INET), pytest.param("::1", socket.AF_INET6, marks=NEEDS_IPV6)],
)
async def test_login_does_not_start_if_another_program_would_get_the_code(tmp_path, host, family):
    async with serving(tmp_path, DEV=stand_in()) as settings, asyncio.timeout(10):
        with (
            socket.create_server((host, 0), family=family) as other,
            pytest.raises(BackendError, match="is taken"),
        ):
            await login(
                load_settings(environment_for(tmp_path, settings)), None, other.getsockname()[1], False
            )


@pytest.mark.parametrize(
    ("environment", "changed", "advice"),
    [
        (None, {}, "Name the environment"),
        ("QAS", {}, "Set DSP_QAS_BASE_URL"),
        ("DEV", {"DSP_DEV_AUTH_MODE": "client_credentials"}, "technical user"),
        ("DEV", {"DSP_MOCK_MODE": "true"}, "sandbox needs no sign-in"),
    ],
)
async def test_login_says_why_it_does_not_apply(tmp_path, environment, changed, advice):
    async with serving(tmp_path, DEV=stand_in(), PRD=stand_in()) as settings:
        with pytest.raises(BackendError, match=advice):
            await login(load_settings(environment_for(tmp_path, settings | changed)), environment, 0, False)
