"""`api-key`: a new key, and its entries in the policy file."""

import contextlib
import io
import os
import re
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any

from filelock import FileLock
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from sap_backend.access import api_keys
from sap_backend.access.caller import KEY_SUBJECT
from sap_backend.access.policy import Policy
from sap_backend.domain.errors import SetupRequired
from sap_backend.plumbing.files import read_text, replace_file
from sap_backend.plumbing.yaml_files import parse_yaml


def add_api_key(
    path: Path, name: str, groups: Sequence[str], expires: date | None, grant: Mapping[str, Sequence[str]]
) -> str:
    """Returns the key, which is stored nowhere. The file keeps its comments."""
    path = path.resolve()
    try:
        with FileLock(path.with_name(path.name + ".lock")):
            text = read_text(path, "DSP_POLICY_FILE") if path.exists() else ""
            _check_unused(name, parse_yaml(text, Policy, str(path)), path)
            key = api_keys.new_key()
            entry = {"name": name, "sha256": api_keys.hash_of(key), "groups": groups, "expires": expires}
            additions: dict[str, dict[str, Any]] = {"api_keys": entry}
            if grant["environments"]:
                additions["grants"] = {"subjects": [KEY_SUBJECT + name], **grant}
            text = _with_entries(text, additions)
            parse_yaml(text, Policy, "The new entry is not valid")
            _rewrite(path, text)
    except OSError as error:
        raise SetupRequired(f"Cannot write {path} ({error.strerror}).") from None
    except YAMLError:
        raise SetupRequired(
            f"Cannot add to {path} as it is laid out. Write it as in docs/policy.md."
        ) from None
    return key


def _check_unused(name: str, policy: Policy, path: Path) -> None:
    if any(key.name == name for key in policy.api_keys):
        raise SetupRequired(f"{path} has a key named {name}. Remove it there, or choose another name.")
    if any(KEY_SUBJECT + name in grant.subjects for grant in policy.grants):
        raise SetupRequired(
            f"{path} still has a grant for {KEY_SUBJECT}{name}, which the new key would inherit. "
            "Remove it there, or choose another name."
        )


def _rewrite(path: Path, text: str) -> None:
    """The backend often runs as another user, who must still be able to read the file."""
    before = path.stat() if path.exists() else None
    mode = before.st_mode & 0o777 if before else 0o644  # It holds only hashes.
    replace_file(path, text.encode(), mode)
    path.chmod(mode)
    if before and hasattr(os, "chown"):
        for owner, group in ((-1, before.st_gid), (before.st_uid, -1)):
            with contextlib.suppress(PermissionError):
                os.chown(path, owner, group)


class _AllText(VersionedResolver):
    """Without this, a space called TRUE or NULL would be written back as another name."""

    @property
    def versioned_resolver(self) -> dict[str, Any]:
        return {}


def _with_entries(text: str, additions: dict[str, dict[str, Any]]) -> str:
    line_end = "\r\n" if "\r\n" in text else "\n"
    text = io.StringIO(text, newline=None).read()
    yaml = YAML()
    yaml.Resolver = _AllText
    yaml.preserve_quotes = True
    yaml.width = 4096
    yaml.indent(sequence=4, offset=2)
    # The library drops what comes before a "---".
    start = re.match(r"(\s*#.*\n)*\s*^---[ \t]*\n", text, re.MULTILINE)
    head, text = (start[0], text[start.end() :]) if start else ("", text)
    document = yaml.load(text)
    if not isinstance(document, dict):
        document = yaml.load(f"{text}\nversion: 1\n".lstrip())
    for section, entry in additions.items():
        held = document.get(section) or []
        if not isinstance(held, list):
            # One entry without its dash. A comment above it stays with the section.
            held.ca.comment, held = None, [held]
        document[section] = held
        document[section].append({key: _quoted(value) for key, value in entry.items() if value})
    written = io.StringIO()
    yaml.dump(document, written)
    return (head + written.getvalue()).replace("\n", line_end)


def _quoted(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_quoted(entry) for entry in value]
    return DoubleQuotedScalarString(value)
