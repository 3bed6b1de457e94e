"""`--fail-on`, `--markdown`, and the two recipes that the docs give."""

import os
from pathlib import Path

import click
import pytest
from markdown_it import MarkdownIt

from datasphere_api.tools import INSPECT, tools_for
from mcp_frontend.environment import FrontendSettings
from mcp_frontend.shell.command import CallOptions, call_from_shell
from sap_backend.sandbox import builders as b
from tests.files.test_changes import MODEL, TABLE, WITHOUT_COST, view
from tests.support.files import GIT_SETTINGS, commit, edit, git, save
from tests.support.rig import BIN, MCP_COMMAND, clean_environment, in_process, run

EXAMPLES = Path(__file__).parents[2] / "docs/examples"


@pytest.fixture
def shell(capsys):
    async def call(rig, words, *fail_on):
        tool, *pairs = words.split()
        options = CallOptions(None, False, True, None, fail_on, "", False)
        code = await call_from_shell(FrontendSettings(rig.address, rig.token), None, tool, pairs, options)
        return code, capsys.readouterr().out

    return call


def without_a_tenant(tmp_path, **added):
    places = {
        "HOME": str(tmp_path),
        "XDG_CONFIG_HOME": str(tmp_path),
        "DSP_STATE_DIR": str(tmp_path / "state"),
    }
    return clean_environment(PATH=f"{BIN}{os.pathsep}{os.environ['PATH']}", **places, **GIT_SETTINGS) | added


async def test_the_pull_request_recipe_fails_a_branch_that_drops_a_used_column(tmp_path):
    clone = tmp_path / "clone"
    save(clone / "models/SALES/T.json", TABLE)
    save(clone / "models/SALES/V.json", view(), MODEL)
    commit(clone)
    git(clone, "switch", "-c", "work")
    save(clone / "models/SALES/T.json", WITHOUT_COST)
    commit(clone)
    code, out, err = await run(
        "sh", EXAMPLES / "gate.sh", "models", "main", env=without_a_tenant(tmp_path), cwd=clone
    )
    assert (code, err) == (3, "The gate fails on breaks (1).\n")
    assert "- `SALES:V` uses the removed column `COST`" in out
    assert "**Exposed models**\n\n- `SALES:AM`: `NET`, `MARGIN`" in out


async def test_the_nightly_recipe_commits_the_tenant_with_its_changes(tmp_path):
    clone = tmp_path / "clone"
    save(tmp_path / "source/SALES/all.json", TABLE, view())
    (clone / "notes").mkdir(parents=True)
    commit(clone)
    # Any environment can be exported, and this one needs no CLI to be started.
    environment = without_a_tenant(tmp_path, DSP_FILES_DIR=str(tmp_path / "source"))
    for _ in range(2):
        code, _, err = await run(
            "sh", EXAMPLES / "nightly-export.sh", "FILES", "models", env=environment, cwd=clone
        )
        assert code == 0, err
    assert git(clone, "rev-list", "--count", "HEAD") == "2"
    assert "SALES:V added" in git(clone, "log", "-1", "--format=%B")
    assert "models/SALES/views/V.json" in git(clone, "ls-files")


async def test_one_command_traces_and_draws_an_export_with_nothing_but_python(tmp_path):
    export = save(tmp_path / "My model (1).json", TABLE, view(), MODEL)
    words = ["call", "trace_column", "technical_name=AM", "column=MARGIN", "--html", tmp_path / "a.html"]
    code, out, err = await run(
        MCP_COMMAND, "--files", export, *words, env=without_a_tenant(tmp_path, PATH="")
    )
    assert (code, "LOCAL:T.COST" in out) == (0, True), err
    assert "LOCAL:T" in (tmp_path / "a.html").read_text("utf-8")


async def test_a_change_of_layout_passes_and_a_damaged_file_does_not(files, shell):
    save(files.root / "SALES/all.json", TABLE, view())
    commit(files.root)
    edit(files.root / "SALES/all.json", lambda d: d["editorSettings"]["V"].update(uiModel='{"x": 5}'))
    question = "list_changes environment=FILES since=main"
    code, out = await shell(files.rig, question, "breaks,gaps")
    assert (code, "Changes: 0. Breaking: 0. Same in meaning: 1." in out) == (0, True)
    (files.root / "SALES/all.json").write_text("{")
    assert [(await shell(files.rig, question, on))[0] for on in ("malformed", "gaps", "denied")] == [3, 3, 0]
    assert (await shell(files.rig, f"{question}x", "breaks"))[0] == 1


async def test_the_gate_reads_every_page(rig, shell):
    audit = "audit_space environment=DEV space=SALES limit=1 findings=exposed_protected"
    assert (await shell(rig, audit, "findings"))[0] == 0
    code, out = await shell(rig, f"{audit},exposed_unprotected offset=1", "findings")
    assert (code, "SALES:3VR_CUSTOMER_MARGIN" in out, "SALES:3VR_REVENUE_BY_ORG" in out) == (3, True, True)


@pytest.mark.parametrize(
    ("tool", "condition"), [("audit_space", "breaks"), ("list_spaces", "gaps"), ("audit_space", "all")]
)
async def test_a_gate_that_could_never_fail_is_refused(rig, shell, tool, condition):
    with pytest.raises(click.UsageError):
        await shell(rig, f"{tool} environment=DEV", condition)


async def test_text_from_a_tenant_stays_text(files, shell):
    label = "[x](https://a.example) <img src=x> @team #1 a|b `c` **d** \\| www.a.example\n# e"
    save(files.root / "T.json", b.table("T", {"a|`b": b.string(5, label)}, label=label))
    _, out = await shell(files.rig, "describe_object environment=FILES space=LOCAL technical_name=T")
    blocks = MarkdownIt().enable("table").parse(out)
    pieces = [piece for block in blocks for piece in block.children or ()]
    assert not {piece.type for piece in pieces} & {"link_open", "html_inline", "image"}
    assert not [piece for piece in pieces if piece.type == "text" and set(piece.content) & set("@#|`*<")]
    assert {"a|`b", "a|b", "@team"} <= {piece.content for piece in pieces if piece.type == "code_inline"}


_ARGUMENTS = {
    "environment": "DEV",
    "target_environment": "PRD",
    "space": "SALES",
    "technical_name": "2LT_ORDER_LINE",
    "column": "NET_AMOUNT",
    "target": "SALES:2LT_ORDER_LINE",
    "query": "amount",
    "since": "7d",
}


async def test_every_tool_has_markdown_whose_tables_are_whole(tmp_path, shell):
    async with in_process(tmp_path, {"DSP_MOCK_MODE": "true", "DSP_STATE_DIR": tmp_path}) as rig:
        runs = await rig.data("list_task_runs", space="SALES", technical_name="TC_SALES_NIGHTLY")
        arguments = _ARGUMENTS | {"log_id": runs["items"][0]["log_id"]}
        for tool, described in tools_for(INSPECT).items():
            names = described["inputSchema"].get("required", ())
            code, out = await shell(rig, " ".join([tool, *(f"{name}={arguments[name]}" for name in names)]))
            blocks = MarkdownIt().enable("table").parse(out)
            assert (code, blocks[0].tag, "{'" in out) == (0, "h2", False), out
            assert sum(block.type == "table_open" for block in blocks) == out.count("\n| --- ")
