import asyncio
from urllib.parse import urlsplit

import pytest

from sap_backend.sap.cli.gate import PlannedRequest, open_gate
from tests.sap.parts import SPACES


@pytest.fixture(scope="module")
async def gate():
    async with open_gate() as opened:
        yield opened


async def status_of(gate, gate_pass, target=SPACES, method="GET"):
    """By hand, because an HTTP client would tidy the path."""
    reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(gate.url).port)
    credential = f"Authorization: Bearer {gate_pass}\r\n" if gate_pass else ""
    writer.write(
        f"{method} {target} HTTP/1.1\r\nHost: h\r\nAccept: a/b\r\nCookie: c\r\n{credential}\r\n".encode()
    )
    line = await reader.readline()
    writer.close()
    await writer.wait_closed()
    return int(line.split()[1])


async def test_the_gate_notes_only_the_target_and_the_representation(gate):
    with gate.admit("pass", b"") as visit:
        assert await status_of(gate, "pass", f"{SPACES}?top=1") == 204

    assert visit.requests == [PlannedRequest(f"{SPACES}?top=1", {"accept": "a/b"})]


@pytest.mark.parametrize("shown", [None, "other"])
async def test_the_gate_refuses_without_the_pass_and_never_with_401(gate, shown):
    with gate.admit("pass", b"") as visit:
        assert await status_of(gate, shown) == 403

    assert not visit.requests


async def test_the_gate_refuses_a_pass_between_commands(gate):
    with gate.admit("pass", b""):
        pass

    assert await status_of(gate, "pass") == 403


@pytest.mark.parametrize(
    ("method", "target"),
    [
        *((method, SPACES) for method in ("POST", "PUT", "PATCH", "DELETE", "HEAD")),
        ("GET", "/deepsea/repository"),
        ("GET", "/oauth/token"),
        ("GET", "/dwaas-core/monitor/x"),
        ("GET", f"/{SPACES}"),
        *(("GET", f"/dwaas-core/api/v1/{up}monitor") for up in ("../", "%2e%2e/", "..%2f", "..%5c", "..;/")),
    ],
)
async def test_the_gate_refuses_all_but_gets_under_the_root_of_the_cli(gate, method, target):
    with gate.admit("pass", b"") as visit:
        assert await status_of(gate, "pass", target, method) == 403

    assert visit.refused
    assert not visit.requests
