"""The state folder, which several backends may share."""

import contextlib
import hashlib
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from sap_backend.errors import SetupRequired


def fingerprint(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32]


def private_folder(parent: Path, name: str) -> Path:
    """Create a folder that only its owner can enter. `parent` keeps its mode if it exists."""
    folder = parent / name
    try:
        parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        folder.chmod(0o700)
    except OSError as error:
        raise SetupRequired(f"DSP_STATE_DIR: cannot create {folder} ({error.strerror}).") from None
    return folder


@contextlib.contextmanager
def scratch_folder(state_dir: Path) -> Iterator[Path]:
    """A folder that lasts as long as this process. Those of killed processes are swept first."""
    runs = private_folder(state_dir, "run")
    name = secrets.token_hex(8)
    alive = FileLock(runs / f"{name}.lock")
    with FileLock(runs / "sweep"):
        for mark in runs.glob("*.lock"):
            with contextlib.suppress(Timeout):
                with FileLock(mark, timeout=0):
                    shutil.rmtree(mark.with_suffix(""), ignore_errors=True)
                mark.unlink(missing_ok=True)
        alive.acquire()
    try:
        yield private_folder(runs, name)
    finally:
        shutil.rmtree(runs / name, ignore_errors=True)
        alive.release()
        Path(alive.lock_file).unlink(missing_ok=True)
