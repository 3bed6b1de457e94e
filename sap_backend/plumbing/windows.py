"""Where Windows' files and programs differ. On other systems these functions do the plain thing."""

import os
import re
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

_T = TypeVar("_T")

IS_WINDOWS = sys.platform == "win32"
DEVICE_NAME = re.compile(r"(con|prn|aux|nul|com[\d¹²³]|lpt[\d¹²³])(\.|$)", re.IGNORECASE)
"""No file or folder may have a name that starts so."""

_PAUSES = (0.001, 0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.8) if IS_WINDOWS else ()
_UNLIMITED = "\\\\?\\"


def once_free(action: Callable[[], _T]) -> _T:
    """Windows refuses to replace or delete a file that is open, and to open one that is being replaced.

    Another backend, a virus scanner or the search indexer holds it only for a moment, so this tries again.
    """
    for pause in _PAUSES:
        try:
            return action()
        except PermissionError:
            time.sleep(pause)
    return action()


def of_any_length(resolved: Path) -> Path:
    """The form under which paths may pass 260 characters. Otherwise Windows says that they do not exist."""
    text = str(resolved)
    if not IS_WINDOWS or text.startswith(_UNLIMITED):
        return resolved
    return Path(_UNLIMITED + (f"UNC{text[1:]}" if text.startswith("\\\\") else text))


def as_spelled_on_disk(path: Path) -> Path:
    """An absolute path. Windows finds a file under any case, while git and our stores go by its spelling."""
    return path.resolve() if IS_WINDOWS else path.absolute()


def find_program(name: str, scripts: bool = True) -> str | None:
    """On the PATH alone. Windows looks first in the working directory, which may be a stranger's repository.

    Without `scripts`, no batch file is taken, because cmd.exe would read the arguments as commands.
    """
    if not IS_WINDOWS:
        return shutil.which(name)
    endings = (".exe", ".cmd", ".bat") if scripts else (".exe",)
    folders = (Path(entry.strip('"')) for entry in os.get_exec_path())
    places = (folder / f"{name}{ending}" for folder in folders if folder.is_absolute() for ending in endings)
    return next(filter(None, (shutil.which(str(place)) for place in places)), None)
