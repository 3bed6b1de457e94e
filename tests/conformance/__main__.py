"""Runs the official MCP conformance suite and MCP Inspector against the sandbox over HTTP. Needs Node 24."""

import asyncio
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from datasphere_api.tools import INSPECT, tools_for
from tests.support.rig import clean_environment, environment_for, run
from tests.support.sandbox_calls import MODELLING_CALLS
from tests.support.shared import http_process

HERE = Path(__file__).parent
NODE_NEEDED = 24

# The suite's other scenarios need its own fixture tools, or capabilities that this server does not declare.
_BOTH = (
    "tools-list",
    "resources-list",
    "prompts-list",
    "completion-complete",
    "server-sse-multiple-streams",
    "dns-rebinding-protection",
)
SCENARIOS = {
    "2025-11-25": (*_BOTH, "server-initialize", "server-session-lifecycle", "ping"),
    "2026-07-28": (
        *_BOTH,
        "server-stateless",
        "caching",
        "http-header-validation",
        "sep-2164-resource-not-found",
    ),
}


def install():
    node, npm = shutil.which("node"), shutil.which("npm")
    found = subprocess.check_output([node, "--version"], text=True).strip() if node and npm else "none"
    if found == "none" or int(found[1:].partition(".")[0]) < NODE_NEEDED:
        sys.exit(f"The conformance suite needs Node {NODE_NEEDED} or newer, with npm. The PATH has {found}.")
    installed = HERE / "node_modules/.package-lock.json"
    if not installed.exists() or installed.stat().st_mtime < (HERE / "package-lock.json").stat().st_mtime:
        subprocess.run([npm, "ci", "--ignore-scripts", "--no-audit", "--no-fund"], cwd=HERE, check=True)


def program(name):
    package = HERE / "node_modules/@modelcontextprotocol" / name
    return "node", str(
        package / next(iter(json.loads((package / "package.json").read_text("utf-8"))["bin"].values()))
    )


def checks(url):
    """Each check's name, its command, and a text that it must print."""
    for revision, scenarios in SCENARIOS.items():
        for scenario in scenarios:
            flags = ["--url", url, "--scenario", scenario, "--spec-version", revision]
            flags += ["--expected-failures", str(HERE / "expected-failures.yaml")]
            yield f"{revision} {scenario}", [*program("conformance"), "server", *flags], "Test Results"
    for era in ("legacy", "modern"):
        inspector = [
            *program("inspector"),
            "--cli",
            url,
            "--transport",
            "http",
            "--protocol-era",
            era,
            "--method",
        ]
        # Inspector takes --strict, its check of the schemas, only with tools/list.
        yield f"Inspector, {era} tools/list", [*inspector, "tools/list", "--strict"], "get_dependencies"
        for tool in tools_for(INSPECT):
            pairs = [f"{name}={value}" for name, value in MODELLING_CALLS[tool].items()]
            arguments = ["--tool-arg", *pairs] if pairs else []
            command = [*inspector, "tools/call", "--tool-name", tool, *arguments]
            yield f"Inspector, {era} {tool}", command, '"success": true'


async def main(folder):
    sandbox = environment_for(folder, {"DSP_MOCK_MODE": "true", "DSP_STATE_DIR": folder / "state"})
    # Inspector keeps files in the home folder.
    own_home = clean_environment(HOME=str(folder), USERPROFILE=str(folder))
    failed = 0
    async with http_process(folder, sandbox) as frontend:
        for name, command, wanted in checks(f"{frontend.address}/mcp"):
            code, printed, said = await asyncio.wait_for(run(*command, env=own_home, cwd=folder), 120)
            passed = code == 0 and wanted in printed + said
            failed += not passed
            verdict = "nothing to check without sessions:" if "Passed: 0/0" in printed + said else "passed "
            print(f"{verdict} {name}" if passed else f"FAILED  {name}\n{printed}{said}", flush=True)
    print(f"{failed} failed")
    return failed


install()
with tempfile.TemporaryDirectory() as scratch:
    sys.exit(bool(asyncio.run(main(Path(scratch)))))
