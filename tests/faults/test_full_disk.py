"""The disk under the state folder has no space left."""

from tests.faults.harm import ended, fill, kill, leftovers, started_with
from tests.support.rig import environment_for, eventually, over_stdio, serving


async def test_a_first_start_on_a_full_disk_names_the_cause_and_recovers(
    tmp_path, disk, tenant, load, questions
):
    async with serving(tmp_path, DEV=tenant) as settings:
        ballast = fill(disk)
        async with over_stdio(environment_for(tmp_path, settings | {"DSP_STATE_DIR": disk})) as tools:
            for tool in ("list_spaces", "search_objects"):
                verdict, reply = await load.ask(tools, next(q for q in questions if q.tool == tool))
                assert verdict == "SETUP_REQUIRED", reply
                assert "DSP_STATE_DIR" in reply["error"]["message"]

            ballast.unlink()

            await load.recovers(tools)


async def test_a_token_that_rotates_on_a_full_disk_survives_a_kill(tmp_path, disk, tenant, load):
    async with serving(tmp_path, DEV=tenant) as settings:
        environment = environment_for(tmp_path, settings | {"DSP_STATE_DIR": disk})
        async with over_stdio(environment) as tools:
            await tools.data("list_spaces")
            async with load.on(tools):
                await load.calls(5)
                fill(disk)
                await load.calls(20)
            for _ in range(3):
                ballast = fill(disk)
                tenant.expire_access_tokens()
                await tools.data("list_spaces")
            backend = started_with(environment)["backend"]
            kill(backend)
            await eventually(lambda: ended(backend))
            ballast.unlink()

            await load.recovers(tools, 20)

    assert not leftovers(disk)
