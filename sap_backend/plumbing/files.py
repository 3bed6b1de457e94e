"""Reading the files that people write, and writing the ones that we must not lose."""

import json
import os
from pathlib import Path

from sap_backend.domain.errors import SetupRequired
from sap_backend.plumbing.windows import once_free


def read_text(path: Path, named_by: str, *, secret: bool = False) -> str:
    """A text file in any Unicode encoding. `named_by` is the setting to blame.

    With `secret`, errors leave out the path: people paste the secret itself in its place.

    Raises:
        SetupRequired: The file cannot be read.
    """
    shown = "the file that it names" if secret else path
    try:
        raw = once_free(path.read_bytes)
        return raw.decode(json.detect_encoding(raw))
    except OSError as error:
        raise SetupRequired(f"{named_by}: cannot read {shown} ({error.strerror}).") from None
    except UnicodeDecodeError:
        raise SetupRequired(f"{named_by}: {shown} is not Unicode text. Save it as UTF-8.") from None


def replace_file(
    path: Path, content: bytes, mode: int = 0o600, durable: bool = True, draft_name: str = ""
) -> None:
    """Write all of `content` or leave the old file, if `durable` even across a power cut. The caller holds a lock."""
    draft = path.with_name(draft_name or f"{path.name}.new")
    try:
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        once_free(lambda: draft.replace(path))
    finally:
        draft.unlink(missing_ok=True)
