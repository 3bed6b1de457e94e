"""The last release as its users have it, which `make test-release` unpacks from git and installs."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
OLD_BIN = ROOT / ".venv/release/bin"
OLD_SOURCE = ROOT / ".venv/release/source"


def old_text(name):
    return (OLD_SOURCE / name).read_text("utf-8")


def old_blocks(page, language):
    """The page's code blocks."""
    return re.findall(rf"```(?:{language})\n(.*?)```", old_text(page), re.DOTALL)


def fields(value, path=""):
    """Every field of a reply at any depth, with its JSON type. A null may become anything."""
    found = {(path, None)} if value is None else {(path, None), (path, type(value).__name__)}
    if isinstance(value, dict):
        found = found.union(*(fields(part, f"{path}.{name}") for name, part in value.items()))
    if isinstance(value, list):
        found = found.union(*(fields(part, f"{path}[]") for part in value))
    return found
