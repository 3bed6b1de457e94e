import asyncio

import httpx
import pytest

from tests.support import faults

SPACES = "/dwaas-core/api/v1/spaces"


async def test_a_fault_spoils_only_matching_requests_and_only_so_often(client, tenant):
    tenant.inject("/views", faults.status(503, headers={"retry-after": "1"}), times=2)
    paths = [SPACES, *[f"{SPACES}/BSG_BI/views"] * 3]

    assert [(await client.get(path)).status_code for path in paths] == [200, 503, 503, 200]


async def test_a_lasting_fault_ends_when_it_is_cleared(client, tenant):
    tenant.inject("", faults.empty(), times=None)
    assert [(await client.get(SPACES)).content for _ in range(2)] == [b"", b""]
    tenant.clear_faults()
    assert "BSG_BI" in (await client.get(SPACES)).json()


async def test_ready_made_faults_answer_as_named(client, tenant):
    for fault in (
        faults.login_page(404),
        faults.redirect("/x"),
        faults.echo_authorization(),
        faults.oversized(99_999),
    ):
        tenant.inject("", fault)
    page, moved, echo, large = [await client.get(SPACES) for _ in range(4)]

    assert (page.status_code, page.text) == (404, faults.LOGIN_PAGE)
    assert moved.headers["location"] == "/x"
    assert client.headers["authorization"] in echo.text
    assert len(large.content) == 99_999 and large.json()


async def test_a_cut_body_breaks_the_connection(client, tenant):
    tenant.inject("", faults.cut_mid_body())

    with pytest.raises(httpx.RemoteProtocolError):
        await client.get(SPACES)


@pytest.mark.parametrize("fault", [faults.stall, faults.stall_mid_body])
async def test_a_stall_lasts_until_the_client_gives_up(client, tenant, fault):
    tenant.inject("", fault())

    with pytest.raises(httpx.ReadTimeout):
        await client.get(SPACES, timeout=httpx.Timeout(5, read=0.05))


async def test_a_held_request_is_answered_on_release_and_holds_up_no_other(client, tenant):
    release, reached = asyncio.Event(), asyncio.Event()
    tenant.inject("", faults.stall(release, reached=reached))
    held = asyncio.create_task(client.get(SPACES))
    await asyncio.wait_for(reached.wait(), 5)

    assert (await client.get(SPACES)).is_success and not held.done()
    release.set()
    assert (await held).is_success


async def test_the_rate_limit_counts_down_and_says_when_to_retry(client, tenant):
    tenant.behaviour.requests_per_minute = 2
    replies = [await client.get(SPACES) for _ in range(3)]

    assert [(r.status_code, r.headers["x-ratelimit-remaining"]) for r in replies] == [
        (200, "1"),
        (200, "0"),
        (429, "0"),
    ]
    assert 0 < int(replies[2].headers["retry-after"]) <= 60
