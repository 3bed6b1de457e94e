import asyncio
import contextlib
import sys

import pytest

from sap_backend.domain.errors import RateLimited
from sap_backend.plumbing.rate_limits import in_background
from sap_backend.sap.budget import RequestBudget
from tests.sap.parts import connected_to, read
from tests.support.rig import clean_environment, run, stand_in

SPEND_TWO = """
import asyncio, sys
from sap_backend.sap.budget import RequestBudget
budget = RequestBudget(sys.argv[1], 1)
asyncio.run(budget.spend()), asyncio.run(budget.spend())
"""


async def as_background(work):
    in_background.set(True)
    return await work()


async def test_what_one_process_spends_another_cannot(tmp_path):
    code, _, err = await run(sys.executable, "-c", SPEND_TWO, tmp_path / "budget", env=clean_environment())
    assert code == 0, err

    with contextlib.closing(RequestBudget(tmp_path / "budget", 1)) as budget, pytest.raises(RateLimited):
        await budget.spend()


async def test_background_work_leaves_a_reserve_that_a_person_gets_at_once(tmp_path):
    with (
        contextlib.closing(RequestBudget(tmp_path / "budget", 16)) as indexing,
        contextlib.closing(RequestBudget(tmp_path / "budget", 16)) as asking,
    ):
        work = [asyncio.create_task(as_background(indexing.spend)) for _ in range(10)]
        done, waiting = await asyncio.wait(work, timeout=0.05)

        await asyncio.wait_for(asking.spend(), 1)

        assert len(done) == 3
        for task in waiting:
            task.cancel()


async def test_a_worker_that_background_work_asks_for_does_not_start_behind_it(tmp_path):
    async with connected_to(tmp_path, stand_in(), DSP_DEV_REQUESTS_PER_MINUTE="1") as dev:
        await read(dev)

        planned = await asyncio.wait_for(
            asyncio.create_task(as_background(lambda: dev.connection.pool.plan("spaces list", {}))), 20
        )

    assert planned.target.endswith("/spaces")


@pytest.mark.parametrize("damage", [b"", b"short", b"\xff" * 24, b"\x7f" * 24])
async def test_a_damaged_budget_file_starts_afresh(tmp_path, damage):
    (tmp_path / "budget").write_bytes(damage)

    with contextlib.closing(RequestBudget(tmp_path / "budget", 1)) as budget:
        await asyncio.wait_for(budget.spend(), 1)
