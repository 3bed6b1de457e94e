"""The column that a person means."""

import difflib

from sap_backend.domain.errors import NotFound
from sap_backend.lineage.model import Shape
from sap_backend.plumbing.words import squeezed


def column_named(shape: Shape, given: str) -> str:
    """The one column with this name, else with it in another case, else with this label. Empty if there is none."""
    wanted = squeezed(given)
    for matches in (
        [column.name for column in shape.columns if column.name == given],
        [column.name for column in shape.columns if column.name.upper() == given.upper()],
        [column.name for column in shape.columns if wanted and squeezed(column.label) == wanted],
    ):
        if matches:
            return matches[0] if len(matches) == 1 else ""
    return ""


def no_such_column(name: str, given: str, shape: Shape) -> NotFound:
    """With the columns whose name or label comes closest."""
    wanted = squeezed(given)
    scores = {
        column: max(_likeness(wanted, squeezed(text)) for text in (column.name, column.label))
        for column in shape.columns
    }
    close = sorted((column for column, score in scores.items() if score >= 0.6), key=lambda c: -scores[c])[:5]
    named = [c.name if c.label in ("", c.name) else f"{c.name} ({c.label[:60]})" for c in close]
    hint = f"Did you mean {', '.join(named)}?" if close else "See describe_object."
    return NotFound(f"{name} has no column {given}. {hint}")


def _likeness(wanted: str, text: str) -> float:
    if not wanted:
        return 0
    return difflib.SequenceMatcher(None, wanted, text[:200]).ratio() + 0.6 * (wanted in text)
