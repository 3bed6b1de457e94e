import json

import pytest

from sap_backend.sandbox import builders as b
from tests.support.rig import MCP_COMMAND, clean_environment, run


@pytest.fixture
def call(rig):
    environment = clean_environment(DSP_BACKEND_ADDRESS=rig.address, DSP_API_KEY=rig.token)
    return lambda words: run(MCP_COMMAND, "call", *words.split(), env=environment)


async def test_lineage_prints_as_a_tree(call):
    code, out, _ = await call(
        "get_dependencies environment=dev space=BSG_BI technical_name=AM_TEST max_depth=5"
    )
    assert code == 0
    assert out.splitlines() == [
        "BSG_BI:AM_TEST [analytic-models]",
        "└── → BSG_BI:V_TEST [views]",
        "    └── → BSG_BI:T_TEST [local-tables]",
    ]


async def test_json_is_the_envelope_and_a_name_of_digits_stays_text(rig, call):
    rig.tenant.content.put("007", b.table("0123"))
    code, out, _ = await call("get_object environment=DEV space=007 technical_name=0123 --json")
    assert (code, json.loads(out)["data"]["technical_name"]) == (0, "0123")


async def test_labels_do_not_act_on_the_terminal(rig, call):
    rig.tenant.content.put("LOUD", b.table("T", label="\x1b[2J[bold]:smile: 매출"))
    _, out, _ = await call("list_objects environment=DEV space=LOUD object_type=local-tables")
    assert "\\x1b[2J[bold]:smile: 매출" in out


async def test_a_failure_exits_with_one_and_says_why(call):
    code, out, err = await call("list_spaces environment=DEV limit=many")
    assert (code, out) == (1, "")
    assert "INVALID_ARGUMENT: limit must be a whole number" in err


STARTER = "environment=DEV space=BSG_BI technical_name=AM_TEST"


async def test_html_saves_the_picture_and_keeps_stdout_for_the_reply(call, tmp_path):
    code, out, err = await call(f"get_dependencies {STARTER} limit=1 --json --html {tmp_path}/a.html")
    assert (code, json.loads(out)["data"]["next_offset"]) == (0, 1)
    assert "Objects: 3. Links: 2." in err
    assert "BSG_BI:T_TEST" in (tmp_path / "a.html").read_text("utf-8")


async def test_html_says_why_it_saved_nothing(call, tmp_path):
    code, _, err = await call(f"list_spaces environment=DEV --html {tmp_path}/a.html")
    assert (code, "--html draws get_dependencies or trace_column" in err) == (2, True)
    code, _, err = await call(f"trace_column {STARTER} --html {tmp_path}/missing/a.html")
    assert (code, "Could not open file" in err) == (1, True)
    assert not list(tmp_path.iterdir())


async def test_a_published_tool_takes_typed_inputs_and_prints_its_rows(tmp_path):
    sandbox = clean_environment(DSP_MOCK_MODE="true", DSP_STATE_DIR=str(tmp_path))
    words = ["call", "run_top_customers", "year=2026", "count=2", "--project", "sales"]
    code, out, _ = await run(MCP_COMMAND, *words, env=sandbox)
    heading, *rows = (line for line in out.splitlines() if ": " not in line)
    assert (code, heading.split(), len(rows)) == (0, ["CUSTOMER_NAME", "NET_AMOUNT"], 2)


async def test_a_project_named_before_the_command_is_not_dropped():
    code, _, err = await run(MCP_COMMAND, "--project", "a", "call", "list_projects", env=clean_environment())
    assert (code, "Put --project after `call`" in err) == (2, True)


async def test_an_agent_without_a_model_names_the_setting(call):
    code, out, err = await call("ask_clerk message=Hello")
    assert (code, "DSP_MODEL_BASE_URL" in out + err) == (1, True)
