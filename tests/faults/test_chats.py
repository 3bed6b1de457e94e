"""Chats are the users' data: unlike the index, they cannot be rebuilt."""

import asyncio

from tests.faults.harm import fill, kill, started_with
from tests.support import faults
from tests.support.rig import environment_for, over_stdio
from tests.support.scripted_model import scripted_model


async def test_a_chat_keeps_every_answered_turn_through_a_kill_and_a_full_disk(tmp_path, disk):
    async with scripted_model() as model:
        environment = environment_for(tmp_path, model.settings | {"DSP_STATE_DIR": disk})
        environment["DSP_MOCK_MODE"] = "true"
        async with over_stdio(environment, "--runtime", "--project", "sales") as tools:

            async def say(message, **chat):
                result = await tools.client.call_tool("ask_sales_assistant", {"message": message, **chat})
                return result.structured_content

            chat = (await say("First"))["data"]["chat_id"]

            thinking = asyncio.Event()
            model.will(faults.stall(reached=thinking)(model.app))
            interrupted = asyncio.create_task(say("Interrupted", chat_id=chat))
            await thinking.wait()
            kill(started_with(environment)["backend"])
            assert (await interrupted)["error"]["code"] == "BACKEND_UNAVAILABLE"
            assert (await say("Second", chat_id=chat))["success"]

            ballast = fill(disk)
            assert (await say("Not stored", chat_id=chat))["error"]["code"] == "SETUP_REQUIRED"
            ballast.unlink()

            assert (await say("Third", chat_id=chat))["success"]
            assert model.said_by("user") == ["First", "Second", "Third"]
