"""A first indexing that outlasts a call ends in our own answer, and not in a host's time-out."""

import asyncio
import json

from tests.hosts.programs import HOSTS
from tests.hosts.servers import desktop_variables
from tests.support import faults
from tests.support.rig import MCP_COMMAND, serving, stand_in
from tests.support.sandbox_calls import MODELLING_CALLS


async def test_a_call_that_waits_its_whole_time_gives_the_model_a_gap(tmp_path):
    async def answer_under(kind):
        folder, tenant = tmp_path / kind.__name__, stand_in()
        tenant.inject("/views", faults.stall(), times=None)
        async with serving(folder, DEV=tenant) as settings:
            host = kind(folder / "home", **desktop_variables(folder, settings))
            servers = {"datasphere": host.documented_servers()[0] | {"command": MCP_COMMAND}}
            seen = await host.ask(
                servers, [("datasphere", "describe_space", MODELLING_CALLS["describe_space"])]
            )
        return seen.results[0]

    # All at once, because each waits for most of a minute.
    for kind, shown in zip(HOSTS, await asyncio.gather(*map(answer_under, HOSTS)), strict=True):
        assert shown.startswith('{"success":true'), (kind, shown)
        data = json.loads(shown)["data"]
        assert not data["complete"]
        assert "indexing" in {gap["reason"] for gap in data["gaps"]}, (kind, shown)
