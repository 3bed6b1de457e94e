"""Set-ups that would be less safe than they look, and how refusals are recorded."""

import pytest

from sap_backend.domain.errors import SetupRequired
from sap_backend.settings import load_settings
from tests.support.rig import BACKEND_COMMAND, MCP_COMMAND, clean_environment, environment_for, run
from tests.support.shared import grant, shared_in_process


def test_an_empty_key_file_or_an_unknown_tls_setting_is_refused(tmp_path):
    (tmp_path / "key").write_text("\n")
    with pytest.raises(SetupRequired, match="DSP_TOKEN_KEY_FILE names an empty file"):
        load_settings(environment_for(tmp_path, {"DSP_TOKEN_KEY_FILE": "key"}))
    with pytest.raises(SetupRequired, match="DSP_TLS_CLIENT_CA"):
        load_settings(environment_for(tmp_path, {}) | {"DSP_TLS_CA": "ca.pem"})


@pytest.mark.parametrize(
    "flags",
    [
        "--environment PRD --space SALES --all-spaces",
        "--group readers --access-tag hr",
        "--environment PRD --space SALES --expires 2020-01-01",
    ],
)
async def test_api_key_refuses_flags_that_contradict(tmp_path, flags):
    words = ["api-key", "k", "--policy", tmp_path / "policy.yaml", *flags.split()]
    assert (await run(BACKEND_COMMAND, *words, env=clean_environment()))[:2] == (2, "")
    assert not (tmp_path / "policy.yaml").exists()


async def test_the_frontend_of_a_shared_backend_refuses_secret_files_too():
    environment = clean_environment(DSP_BACKEND_ADDRESS="unix:/none", DSP_DEV_SECRETS_FILE="secrets.json")
    code, _, err = await run(MCP_COMMAND, env=environment)
    assert (code, "DSP_DEV_SECRETS_FILE" in err) == (1, True)


async def test_a_limit_binds_in_its_own_environment_whatever_another_grant_allows(tmp_path):
    async with shared_in_process(tmp_path) as site:
        key = site.key(grant(environments=["DEV"], calls_per_minute=1), grant(environments=["PRD"]))
        outcomes = [await site.outcome("ListSpaces", key, environment="ENVIRONMENT_DEV") for _ in range(2)]
        assert outcomes == ["OK", "RATE_LIMITED"]
