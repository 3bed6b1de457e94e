"""Installs the built wheel with the newest dependencies allowed, and calls a tool from outside the checkout.

It needs the package index, so `make test` leaves it out: run `make test-install`.
"""

import json
import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], check=True)
    venv.create(folder / "venv", with_pip=True)
    commands = folder / "venv" / Path(sys.executable).parent.name
    subprocess.run([commands / "pip", "install", "--quiet", *folder.glob("*.whl")], check=True)
    subprocess.run([commands / "datasphere-backend", "setup"], cwd=folder, check=True)
    question = "call get_dependencies environment=DEV space=BSG_BI technical_name=AM_TEST --json"
    environment = os.environ | {"DSP_MOCK_MODE": "true", "DSP_STATE_DIR": str(folder / "state")}
    reply = subprocess.check_output(
        [commands / "datasphere-mcp", *question.split()], cwd=folder, env=environment
    )
    assert [node["technical_name"] for node in json.loads(reply)["data"]["nodes"]] == [
        "AM_TEST",
        "V_TEST",
        "T_TEST",
    ]
    print("The wheel installs and answers with the newest dependencies.")
