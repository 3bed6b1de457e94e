import io
import sys

import pytest

from sap_backend.commands.doctor import examine
from tests.support import faults
from tests.support.rig import BACKEND_COMMAND, environment_for, run, serving, stand_in


@pytest.fixture
def doctor(tmp_path, capsys):
    async def doctor(tenant, space=None, **changed):
        report = io.StringIO()
        async with serving(tmp_path, DEV=tenant) as settings:
            passed = await examine(environment_for(tmp_path, settings | changed), None, space, report)
        return passed, capsys.readouterr().out, report.getvalue()

    return doctor


async def test_doctor_passes_and_its_report_holds_no_secret_name_or_definition(tmp_path):
    tenant = stand_in(missing_object_types={"er-models"})
    async with serving(tmp_path, DEV=tenant) as settings:
        environment = environment_for(tmp_path, settings)
        code, out, _ = await run(
            BACKEND_COMMAND, "doctor", "dev", "--report", tmp_path / "r", env=environment
        )

    report = (tmp_path / "r").read_text()
    assert code == 0, out
    assert "ok    DEV read views: 1 listed, one read" in report
    assert "ok    DEV bulk read" in report
    assert "note  DEV read er-models: UNSUPPORTED_CAPABILITY" in report
    private = [tenant.client_id, tenant.client_secret, *tenant.issued_tokens, "127.0.0.1", str(tmp_path)]
    assert not [text for text in (*private, "BSG_BI", "_TEST", "cds.") if text in report]


@pytest.mark.parametrize(
    ("behaviour", "changed", "step", "fix"),
    [
        ({}, {"DSP_DEV_TOKEN_URL": ""}, "settings", "DSP_DEV_TOKEN_URL is not set"),
        ({}, {"DSP_POLICY_FILE": "absent.yaml"}, "settings", "absent.yaml"),
        ({}, {"DSP_TLS_CERT": "ca.pem"}, "settings", "TLS needs both"),
        ({}, {"DSP_CA_BUNDLE": "settings.env"}, "settings", "PEM certificates"),
        ({}, {"HTTPS_PROXY": "ftp://proxy.example"}, "settings", "HTTPS_PROXY must be"),
        ({}, {"DSP_STATE_DIR": "ca.pem"}, "settings", "DSP_STATE_DIR: cannot create"),
        ({}, {"DSP_CLI_ENTRY": "ca.pem"}, "SAP's CLI", "datasphere-backend setup"),
        ({}, {"DSP_DEV_CLIENT_SECRET": "wrong"}, "DEV access token", "DSP_DEV_CLIENT_SECRET"),
        ({}, {"DSP_DEV_REFRESH_TOKEN": ""}, "DEV access token", "datasphere-backend login DEV"),
        ({}, {"DSP_DEV_SPACES": "SALES,finance"}, "DEV list spaces", "names finance"),
        ({"api_access_client": True}, {}, "DEV CLI commands", "API Access"),
        ({}, {"DSP_DEV_AUTH_MODE": "client_credentials"}, "DEV list spaces", "SPACES_BACKEND=catalog"),
    ],
)
async def test_doctor_stops_at_the_first_failure_and_gives_its_fix(doctor, behaviour, changed, step, fix):
    passed, out, report = await doctor(stand_in(**behaviour), **changed)

    assert not passed
    assert out.splitlines()[-2].startswith(f"FAIL  {step}:")
    assert fix in out.splitlines()[-1]
    assert report.splitlines()[-1] == out.splitlines()[-2]


async def test_the_report_of_a_failed_read_names_no_object(doctor):
    tenant = stand_in()
    tenant.inject("V_TEST", faults.echo_authorization())

    passed, out, report = await doctor(tenant, "BSG_BI")

    assert not passed
    assert "V_TEST" in out
    assert report.endswith("FAIL  DEV read views: UPSTREAM_ERROR\n")
    assert "V_TEST" not in report


@pytest.mark.parametrize(
    ("variable", "failure"),
    [
        ("PATH", "Node.js is not on the PATH"),
        pytest.param(
            "XDG_CACHE_HOME",
            "SAP's CLI is not installed",
            marks=pytest.mark.skipif(sys.platform != "linux", reason="Moves the cache as Linux does"),
        ),
    ],
)
async def test_missing_node_or_cli_gives_the_fixing_command(tmp_path, variable, failure):
    async with serving(tmp_path, DEV=stand_in()) as settings:
        environment = environment_for(tmp_path, settings) | {variable: str(tmp_path)}
        code, out, _ = await run(BACKEND_COMMAND, "doctor", env=environment)

    assert code == 1
    assert failure in out
    assert "`datasphere-backend setup`" in out


async def test_a_broken_read_of_a_rarer_type_fails_the_check(doctor):
    tenant = stand_in()
    tenant.inject("/dataflows", faults.login_page())

    passed, out, _ = await doctor(tenant)

    assert not passed
    assert "web page" in out.splitlines()[-1]
