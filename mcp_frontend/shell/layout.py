"""The pieces that the printers of whole answers are made of."""

from collections.abc import Mapping

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from mcp_frontend.shell.printing import cell_text, inert


def heading(out: Console, title: str, shown: int = 0, total: int = 0) -> None:
    out.print()
    out.print(inert(f"{title} ({shown} of {total})" if shown < total else title), style="bold")


def line(out: Console, text: str, note: str = "", indent: int = 2) -> None:
    """Where it wraps, it stays indented."""
    words = Text(inert(text), overflow="fold").append(inert(f"  {note}" if note else ""), "dim")
    out.print(Padding(words, (0, 0, 0, indent), expand=False))


def detail(out: Console, name: str, value: object) -> None:
    """Nothing for an empty value."""
    if value:
        line(out, f"{name}: {cell_text(value)}", indent=6)


def counts(numbers: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {number:,}" for name, number in numbers.items())


def joined(*parts: object) -> str:
    return ", ".join(str(part) for part in parts if part)
