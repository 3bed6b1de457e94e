"""Installs the product as a user would, with the newest dependencies allowed, and calls it from outside the clone.

It needs the package index, so `make test` leaves it out: run `make test-install`. The arguments are the
Pythons to try, by default this one. The git URL gives the last commit, and the wheel the working tree.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def install_and_call(python, source, folder):
    subprocess.run([python, "-m", "venv", folder / "venv"], check=True)
    commands = folder / "venv" / Path(sys.executable).parent.name
    subprocess.run([commands / "pip", "install", "--quiet", source], cwd=folder, check=True)
    subprocess.run(
        [commands / "datasphere-backend", "setup"], cwd=folder, check=True, stdout=subprocess.DEVNULL
    )

    def call(words):
        sandbox = os.environ | {"DSP_MOCK_MODE": "true", "DSP_STATE_DIR": str(folder / "state")}
        command = [commands / "datasphere-mcp", "call", *words.split(), "--json"]
        return json.loads(subprocess.check_output(command, cwd=folder, env=sandbox))["data"]

    graph = call("get_dependencies environment=DEV space=BSG_BI technical_name=AM_TEST --html lineage.html")
    assert [node["technical_name"] for node in graph["nodes"]] == ["AM_TEST", "V_TEST", "T_TEST"]
    assert "V_TEST" in (folder / "lineage.html").read_text("utf-8")
    assert len(call("run_top_customers year=2026")["rows"]) == 3


with tempfile.TemporaryDirectory() as built:
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", built], cwd=ROOT, check=True
    )
    sources = {"wheel": next(Path(built).glob("*.whl")), "git URL": f"git+{ROOT.as_uri()}"}
    for python in sys.argv[1:] or [sys.executable]:
        for kind, source in sources.items():
            with tempfile.TemporaryDirectory() as scratch:
                install_and_call(python, source, Path(scratch))
            print(
                f"{subprocess.check_output([python, '--version'], text=True).strip()}: the {kind} installs and answers."
            )
