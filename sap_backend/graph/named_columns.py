"""The column that a person means."""

import difflib

from sap_backend.domain.errors import NotFound
from sap_backend.graph.column_matching import without_humps
from sap_backend.lineage.model import Shape
from sap_backend.plumbing.words import squeezed, words_of

# Enough to tell words apart, and few enough that "conversion" meets "converted".
_STEM_LETTERS = 5


def column_named(shape: Shape, given: str) -> str:
    """The one column with this name, else with it in another case, else with it in words or as its label.

    Empty if there is none.
    """
    wanted = squeezed(given)
    for matches in (
        [column.name for column in shape.columns if column.name == given],
        [column.name for column in shape.columns if column.name.upper() == given.upper()],
        [column.name for column in shape.columns if wanted and squeezed(column.name) == wanted],
        [column.name for column in shape.columns if wanted and squeezed(column.label) == wanted],
    ):
        if matches:
            return matches[0] if len(matches) == 1 else ""
    return ""


def no_such_column(name: str, given: str, shape: Shape) -> NotFound:
    """With the columns whose name or label comes closest."""
    scores = {
        column: max(_likeness(given, text[:200]) for text in (column.name, column.label))
        for column in shape.columns
    }
    close = sorted((column for column, score in scores.items() if score >= 0.6), key=lambda c: -scores[c])[:5]
    named = [c.name if c.label in ("", c.name) else f"{c.name} ({c.label[:60]})" for c in close]
    hint = f"Did you mean {', '.join(named)}?" if close else "See describe_object."
    return NotFound(f"{name} has no column {given}. {hint}")


def _likeness(given: str, text: str) -> float:
    """Shared words count for more than shared letters: "conversion rate" is not like CreationDate."""
    wanted, stems = _stems(given), _stems(text)
    if not wanted:
        return 0
    letters = difflib.SequenceMatcher(None, squeezed(given), squeezed(text)).ratio()
    is_inside = squeezed(given) in squeezed(text)
    return letters + 0.6 * is_inside + len(wanted & stems) / len(wanted)


def _stems(text: str) -> set[str]:
    return {word[:_STEM_LETTERS] for word in words_of(without_humps(text), variants=False)}
