"""The docs are true: their commands run, their links lead somewhere, and they name every setting."""

import json
import re
import shlex
from pathlib import Path

import pytest

from sap_backend.domain.errors import SetupRequired
from sap_backend.settings import load_settings
from sap_backend.settings.load import known_settings
from tests.support.rig import MCP_COMMAND, clean_environment, environment_for, run

ROOT = Path(__file__).parents[1]
PAGES = {page: page.read_text("utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def blocks(language):
    return [
        block for text in PAGES.values() for block in re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
    ]


CALLS = [
    found[1]
    for block in blocks("sh")
    for line in block.replace("\\\n", "").splitlines()
    if (found := re.fullmatch(r"(?:DSP_MOCK_MODE=true )?(?:\.venv/bin/)?datasphere-mcp (call.*)", line))
]


@pytest.mark.parametrize("command", CALLS)
async def test_a_documented_call_succeeds_in_the_sandbox(tmp_path, command):
    sandbox = clean_environment(DSP_MOCK_MODE="true", DSP_STATE_DIR=str(tmp_path))
    code, out, err = await run(MCP_COMMAND, *shlex.split(command, comments=True), env=sandbox, cwd=tmp_path)
    assert (code, bool(out)) == (0, True), err


def test_the_examples_are_found_and_the_json_ones_parse():
    assert len(CALLS) > 4
    assert all(json.loads(block) for block in blocks("json"))


def test_every_link_leads_to_a_file():
    links = [
        page.parent / link
        for page, text in PAGES.items()
        for link in re.findall(r"\]\((?!http|#)([^)#]+)", text)
    ]
    assert [link for link in links if not link.exists()] == []
    assert {page for page in PAGES if page.parent.name == "docs"} <= {link.resolve() for link in links}


def test_every_link_to_a_section_finds_its_heading():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    links = {
        (page.parent / (name or page.name), anchor)
        for page, text in (
            PAGES | {ROOT / "CHANGELOG.md": (ROOT / "CHANGELOG.md").read_text("utf-8")}
        ).items()
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)", text)
    }
    found = {page: anchors(page) for page in {page for page, _ in links}}
    assert links
    assert {(page.name, anchor) for page, anchor in links if anchor not in found[page]} == set()


def test_the_settings_page_names_every_setting():
    names = {re.sub("_(DEV|QAS|PRD)_", "_<ENV>_", name) for name in known_settings()}
    own = {name for name in names if name.removesuffix("_FILE") not in names or not name.endswith("_FILE")}
    assert {name for name in own if f"`{name}`" not in PAGES[ROOT / "docs/settings.md"]} == set()


def test_the_example_settings_file_loads():
    assert load_settings({"DSP_ENV_FILE": str(ROOT / ".env.example")}).tenants == {}


@pytest.mark.parametrize(
    "name", [name for name in known_settings() if not name.startswith(("DSP_QAS", "DSP_PRD"))]
)
def test_a_mistyped_name_is_refused_with_the_right_one(tmp_path, name):
    mistyped = name[:-2] + name[-1] + name[-2] if name[-1] != name[-2] else name[:-1]
    with pytest.raises(SetupRequired, match=f"line 1: .*Did you mean {name}\\?"):
        load_settings(environment_for(tmp_path, {mistyped: "x"}))
