"""Installs and finds Node and SAP's CLI. The CLI's licence bars shipping it, so users install it."""

import hashlib
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import platformdirs
from filelock import FileLock

from sap_backend.domain.errors import SetupRequired
from sap_backend.plumbing.windows import find_program, once_free
from sap_backend.settings.model import APP_NAME

_HERE = Path(__file__).resolve().parent
_ENTRY = Path("node_modules", "@sap", "datasphere-cli", "terminal.js")
_GET_NODE = (
    "Install Node.js 20 to 24 with npm (`winget install OpenJS.NodeJS.LTS`, `brew install node` or "
    "`apt install nodejs npm`), then run `datasphere-backend setup`."
)

WORKER_SCRIPT = _HERE / "worker.mjs"


@dataclass(frozen=True, slots=True)
class Node:
    path: str
    version: tuple[int, int]


def find_node() -> Node:
    """Raises: SetupRequired"""
    path = find_program("node")
    if not path:
        raise SetupRequired(f"Node.js is not on the PATH. {_GET_NODE}")
    # A version manager's shim needs the user's environment, which workers do not get.
    command = [path, "-p", "process.version+process.execPath"]
    try:
        printed = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        raise SetupRequired(f"{path} does not run. {_GET_NODE}") from None
    numbers = re.search(r"^v(\d+)\.(\d+)\.\d+(.+)", printed.decode(errors="replace"), re.MULTILINE)
    # The CLI uses import.meta.dirname, which came with 20.11.
    if not numbers or (version := (int(numbers[1]), int(numbers[2]))) < (20, 11):
        raise SetupRequired(f"SAP's CLI needs Node.js 20.11 or later. {_GET_NODE}")
    return Node(numbers[3].strip(), version)


def _pinned_folder() -> Path:
    pin = hashlib.sha256((_HERE / "package-lock.json").read_bytes()).hexdigest()[:12]
    return platformdirs.user_cache_path(APP_NAME, appauthor=False) / f"cli-{pin}"


def find_cli(configured: Path | None) -> Path:
    """The path of the CLI's terminal.js.

    Raises:
        SetupRequired
    """
    entry = (configured or _pinned_folder() / _ENTRY).resolve()
    if entry.is_file() and all(entry.with_name(name).is_file() for name in ("module.js", "package.json")):
        return entry
    if configured:
        raise SetupRequired(
            f"DSP_CLI_ENTRY: {configured} is not the terminal.js of @sap/datasphere-cli. "
            "Correct it, or unset it and run `datasphere-backend setup`."
        )
    raise SetupRequired("SAP's CLI is not installed. Run `datasphere-backend setup`.")


def install_cli() -> Path:
    """Install the pinned CLI, unless it is there, and return its terminal.js."""
    folder = _pinned_folder()
    find_node()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_name(folder.name + ".lock")):
        if (folder / _ENTRY).is_file():
            return folder / _ENTRY
        npm = find_program("npm")
        if not npm:
            raise SetupRequired(f"npm is not on the PATH. {_GET_NODE}")
        # Installed beside its place and then moved, so that a broken install is never found.
        draft = folder.with_name(folder.name + ".new")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        try:
            for name in ("package.json", "package-lock.json"):
                shutil.copy(_HERE / name, draft)
            command = [npm, "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
            if subprocess.run(command, cwd=draft, stdin=subprocess.DEVNULL).returncode:
                raise SetupRequired(
                    "npm could not install SAP's CLI. Mend what it reports, and run this again."
                )
            shutil.rmtree(folder, ignore_errors=True)
            once_free(lambda: draft.rename(folder))
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return folder / _ENTRY
