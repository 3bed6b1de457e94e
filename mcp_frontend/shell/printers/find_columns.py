"""Where matching columns begin, and where they go."""

from rich.console import Console

from mcp_frontend.shell.layout import counts, detail, joined, line
from mcp_frontend.shell.printing import Row


def print_answer(out: Console, data: Row) -> None:
    line(out, f"Matching columns: {counts(data['matches'])}", indent=0)
    line(out, f"Exposed objects that hold them: {counts(data['exposed']) or 'none'}", indent=0)
    for origin in data["items"]:
        out.print()
        line(out, f"{origin['id']}.{origin['column']}", origin.get("label", ""))
        detail(out, "also named", origin.get("also_named"))
        detail(out, "held in", origin.get("held_in"))
        for exposed in origin["exposed"]:
            line(out, f"{exposed['protection']}: {exposed['id']}", joined(*exposed["columns"]), indent=6)
        detail(out, "more exposed objects", origin.get("more_exposed"))
        detail(out, "associated with", origin.get("associated"))
        detail(out, "sent to", origin.get("sent_to"))
