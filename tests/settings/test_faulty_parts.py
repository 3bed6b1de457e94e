import pytest

from sap_backend.commands.doctor import examine
from tests.support.rig import environment_for, in_process, serving, stand_in
from tests.support.shared import backend_in_process, grant, site_for

EMPTY_SECRET = {"DSP_PRD_BASE_URL": "prd.example", "DSP_PRD_TOKEN_URL": "https://prd.example/token"}
EMPTY_SECRET |= {"DSP_PRD_CLIENT_ID": "id", "DSP_PRD_CLIENT_SECRET": ""}


async def test_only_the_faulty_parts_are_down_and_list_environments_and_doctor_say_why(tmp_path, capsys):
    faulty = EMPTY_SECRET | {"DSP_PROJECTS_DIR": tmp_path / "absent", "DSP_MODEL_NAME": "small"}
    async with serving(tmp_path, DEV=stand_in()) as settings:
        async with in_process(tmp_path, settings | faulty) as rig:
            assert (await rig.data("list_spaces"))["items"]
            listed = await rig.reply("list_environments")
            refusal = await rig.error("list_spaces", environment="PRD")
        assert not await examine(environment_for(tmp_path, settings | faulty), None, None, None)
    assert [item["environment"] for item in listed["data"]["items"]] == ["DEV"]
    assert listed["warnings"] == [
        "PRD cannot be used. DSP_PRD_CLIENT_SECRET is not set.",
        "Agents cannot be used. Set both DSP_MODEL_BASE_URL and DSP_MODEL_NAME.",
        "Projects cannot be used. DSP_PROJECTS_DIR does not name a readable folder.",
    ]
    assert refusal == {"code": "SETUP_REQUIRED", "message": listed["warnings"][0]}
    assert "DSP_PRD_CLIENT_SECRET is not set" in capsys.readouterr().out


@pytest.mark.parametrize(("environment", "warnings"), [("DEV", 0), ("PRD", 1)])
async def test_only_those_who_may_read_an_environment_hear_of_its_fault(tmp_path, environment, warnings):
    async with site_for(tmp_path, **EMPTY_SECRET) as site, backend_in_process(site):
        listed = await site.rpc("ListEnvironments", site.key(grant(environments=[environment])))
    assert len(listed.warnings) == warnings
