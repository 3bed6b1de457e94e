"""Ways to hurt the processes and files that a test has set up."""

import contextlib
import random
import shutil
import subprocess

import psutil
import pytest


def started_with(environment):
    """The frontends, backends and workers below this process that use these settings."""
    found = {"frontend": [], "backend": [], "worker": []}
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if process.environ().get("DSP_ENV_FILE") == environment["DSP_ENV_FILE"]:
                is_backend = "serve" in process.cmdline()
                found["backend" if is_backend else "frontend"].append(process)
                found["worker"] += process.children() if is_backend else []
    return found


def kill(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def ended(processes):
    def runs(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return not any(map(runs, processes))


def leftovers(state):
    """What no stopped backend should leave in its state folder."""
    scratch = [path for path in state.glob("run/*") if path.name != "sweep"]
    return [*scratch, *state.rglob("*.new")]


def _truncate(path):
    with path.open("r+b") as file:
        file.truncate(path.stat().st_size // 3)


def _overwrite(path):
    with path.open("r+b") as file:
        file.write(random.Random(0).randbytes(max(path.stat().st_size, 300)))


def _zero(path):
    with path.open("r+b") as file:
        file.write(bytes(file.seek(path.stat().st_size // 2)))


DAMAGE = {"truncate": _truncate, "zero": _zero, "overwrite": _overwrite, "delete": lambda path: path.unlink()}
INDEX_FILES = (".sqlite", ".sqlite-wal", ".current")


def damage_index(state, how, ending):
    """Returns how many files were hit."""
    hit = 0
    for path in list(state.glob(f"tenants/*/index-*{ending}")):
        with contextlib.suppress(FileNotFoundError):
            DAMAGE[how](path)
            hit += 1
    return hit


@contextlib.contextmanager
def small_disk(folder):
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", folder]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("Mounting a tmpfs is not allowed here")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill(disk):
    """Take all the space that is left, and return the file that holds it."""
    ballast = disk / "ballast"
    with ballast.open("ab", buffering=0) as file, contextlib.suppress(OSError):
        while True:
            file.write(bytes(1 << 20))
    return ballast
