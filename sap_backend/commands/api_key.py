"""`api-key`: a new key, and its entries in the policy file."""

import io
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any

from filelock import FileLock
from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from sap_backend.access import api_keys
from sap_backend.access.policy import KEY_SUBJECT, Policy
from sap_backend.errors import SetupRequired
from sap_backend.files import read_text, replace_file
from sap_backend.yaml_files import parse_yaml


def add_api_key(
    path: Path, name: str, groups: Sequence[str], expires: date | None, grant: Mapping[str, Sequence[str]]
) -> str:
    """Returns the key, which is stored nowhere. The file keeps its comments."""
    path = path.resolve()
    try:
        with FileLock(path.with_name(path.name + ".lock")):
            text = read_text(path, "DSP_POLICY_FILE") if path.exists() else ""
            if any(key.name == name for key in parse_yaml(text, Policy, str(path)).api_keys):
                raise SetupRequired(
                    f"{path} has a key named {name}. Remove it there, or choose another name."
                )
            key = api_keys.new_key()
            entry = {"name": name, "sha256": api_keys.hash_of(key), "groups": groups, "expires": expires}
            additions: dict[str, dict[str, Any]] = {"api_keys": entry}
            if grant["environments"]:
                additions["grants"] = {"subjects": [KEY_SUBJECT + name], **grant}
            text = _with_entries(text, additions)
            parse_yaml(text, Policy, "The new entry is not valid")
            # It holds only hashes, and a container's user must be able to read it.
            replace_file(path, text.encode(), path.stat().st_mode & 0o777 if path.exists() else 0o644)
    except OSError as error:
        raise SetupRequired(f"Cannot write {path} ({error.strerror}).") from None
    return key


def _with_entries(text: str, additions: dict[str, dict[str, Any]]) -> str:
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.indent(sequence=4, offset=2)
    document = yaml.load(text) or yaml.load(f"{text}\nversion: 1\n")
    for section, entry in additions.items():
        held = document.get(section) or []
        document[section] = held if isinstance(held, list) else [held]
        document[section].append({key: _quoted(value) for key, value in entry.items() if value})
    written = io.StringIO()
    yaml.dump(document, written)
    return written.getvalue()


def _quoted(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_quoted(entry) for entry in value]
    return DoubleQuotedScalarString(value)
