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
_MODEL = "environment=DEV space=SALES technical_name=4AM_SALES"
# Arguments that succeed in the sandbox. A tool that is missing here fails the run.
CALLS = {
    "list_environments": "",
    "list_spaces": "environment=DEV",
    "list_objects": "environment=DEV space=SALES object_type=views",
    "search_objects": "environment=DEV query=order",
    "list_task_runs": "environment=DEV space=SALES technical_name=TF_ORDER_LINE",
    "get_task_run": "environment=DEV space=INBOUND log_id=100001",
    "explain_failures": "environment=DEV space=SALES",
    "check_health": "environment=DEV",
    "describe_space": "environment=DEV space=SALES",
    "explain_column": f"{_MODEL} column=NET_AMOUNT",
    "get_impact": "environment=DEV target=VBAP",
    "find_columns": "environment=DEV query=amount",
    "list_changes": "environment=DEV space=SALES since=7d",
    "plan_transport": f"{_MODEL} target_environment=PRD",
    "audit_space": "environment=DEV space=SALES",
    "compare_environments": f"{_MODEL} target_environment=PRD",
    **dict.fromkeys(
        ["get_object", "get_dependencies", "trace_column", "describe_object", "get_freshness"], _MODEL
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
            arguments = ["--tool-arg", *CALLS[tool].split()] if CALLS[tool] else []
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
