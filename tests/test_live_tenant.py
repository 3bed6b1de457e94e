"""Reads a real DEV tenant with the user's own settings. It runs only with DSP_RUN_DEV_INTEGRATION=true."""

import os

import pytest

from tests.support.rig import over_stdio


@pytest.mark.skipif(os.environ.get("DSP_RUN_DEV_INTEGRATION") != "true", reason="needs a real tenant")
async def test_the_basic_tools_work_on_the_dev_tenant():
    async with over_stdio(dict(os.environ)) as tools:
        reply = await tools.reply("list_environments")
        assert not any("synthetic" in warning for warning in reply["warnings"]), "mock mode proves nothing"
        for space in [item["id"] for item in (await tools.data("list_spaces"))["items"]]:
            listed = await tools.reply("list_objects", space=space, object_type="views", limit=1)
            if listed["success"] and listed["data"]["items"]:
                break
        else:
            pytest.fail("no readable space holds a view")
        asked = {"space": space, "technical_name": listed["data"]["items"][0]["technical_name"]}
        assert "definitions" in (await tools.data("get_object", object_type="views", **asked))["definition"]
        graph = await tools.data("get_dependencies", **asked)
        assert (graph["nodes"][0]["object_type"], graph["nodes"][0]["resolved"]) == ("views", True)
