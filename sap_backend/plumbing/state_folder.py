"""The state folder, which several backends may share."""

import contextlib
import errno
import hashlib
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from sap_backend.domain.errors import SetupRequired

_NO_SPACE = "The disk under DSP_STATE_DIR is full. Free some space, and try again."


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def named_if_disk_full(error: BaseException) -> BaseException:
    """Any write can meet a full disk, even that of a lock file, and the backend writes nowhere else."""
    return SetupRequired(_NO_SPACE) if is_disk_full(error) else error


def blame_full_disk(folder: Path) -> None:
    """For a failure whose cause is hidden. Raises: SetupRequired, if `folder` has next to no space."""
    if shutil.disk_usage(folder).free < 1 << 20:
        raise SetupRequired(_NO_SPACE)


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
    try:
        with FileLock(runs / "sweep"):
            # A folder can outlast its mark: Windows keeps it while a worker is still ending in it.
            for mark in {path.with_suffix(".lock") for path in runs.iterdir() if path.name != "sweep"}:
                with contextlib.suppress(Timeout, PermissionError):
                    with FileLock(mark, timeout=0):
                        shutil.rmtree(mark.with_suffix(""), ignore_errors=True)
                    mark.unlink(missing_ok=True)
            alive.acquire()
    except OSError as error:
        raise SetupRequired(f"DSP_STATE_DIR: cannot write in {runs} ({error.strerror}).") from None
    try:
        yield private_folder(runs, name)
    finally:
        shutil.rmtree(runs / name, ignore_errors=True)
        alive.release()
        with contextlib.suppress(OSError):  # Windows keeps it while another backend's sweep has it open.
            Path(alive.lock_file).unlink()
