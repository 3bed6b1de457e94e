"""Each call that the docs show with its output prints just that. A job takes one reply of at most 4 KB."""

import contextlib
import io
import re
import shlex
from pathlib import Path

import pytest

from datasphere_api.tools import TOOLS
from mcp_frontend.shell.command import _arguments
from mcp_frontend.shell.printing import print_reply
from tests.support.rig import held, in_process

ROOT = Path(__file__).parents[1]
JOBS = (ROOT / "docs/jobs.md").read_text("utf-8")
MANUAL = "".join(page.read_text("utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))])
EXAMPLES = re.findall(r"```console\n\$ datasphere-mcp call ([^\n]*)\n(.*?)```", MANUAL, re.DOTALL)


@pytest.fixture(scope="module")
async def sandbox(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jobs")
    async with held(in_process(folder, {"DSP_MOCK_MODE": "true", "DSP_STATE_DIR": folder / "state"})) as rig:
        yield rig


def test_every_example_is_found():
    assert len(EXAMPLES) == MANUAL.count("$ datasphere-mcp ") > JOBS.count("```console") > 0


@pytest.mark.parametrize(("command", "shown"), EXAMPLES, ids=[command.split()[0] for command, _ in EXAMPLES])
async def test_an_example_prints_what_the_page_shows(sandbox, command, shown):
    tool, *pairs = shlex.split(command)
    result = await sandbox.client.call_tool(tool, _arguments(TOOLS[tool]["inputSchema"]["properties"], pairs))
    with contextlib.redirect_stdout(io.StringIO()) as out:
        print_reply(result.structured_content, tool)

    pieces = [re.escape(" ".join(piece.split())) for piece in shown.split("…")]
    assert re.fullmatch(".*".join(pieces), " ".join(out.getvalue().split())), out.getvalue()
    if command in JOBS:
        assert len(result.content[0].text.encode()) <= 4096
