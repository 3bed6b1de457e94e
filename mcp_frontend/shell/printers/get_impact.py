"""What a change hits."""

from rich.console import Console

from datasphere_api.wording import counted
from mcp_frontend.shell.layout import counts, detail, heading, joined, line
from mcp_frontend.shell.printing import Row


def print_answer(out: Console, data: Row) -> None:
    if "changed" not in data:
        for candidate in data.get("candidates", ()):
            line(out, candidate, indent=0)
        return
    changed = ", ".join(data["changed"]) + (f".{data['column']}" if "column" in data else "")
    line(out, changed, "exposed" if "changed_is_exposed" in data else "", indent=0)
    line(out, f"Hits {counted(data['total'], 'object')}, {data['exposed']} exposed.", indent=0)
    for key in ("by_type", "by_space"):
        if key in data:
            line(out, counts(data[key]))
    exposed = [item for item in data["items"] if item.get("exposed")]
    others = [item for item in data["items"] if not item.get("exposed")]
    for title, items, total in (
        ("Exposed", exposed, data["exposed"]),
        ("Others", others, data["total"] - data["exposed"]),
    ):
        if items:
            heading(out, title, len(items), total)
        for item in items:
            line(out, item["id"], joined(*item["how"], f"via {item['via']}"))
            detail(out, "columns", item.get("columns"))
            detail(out, "shapes", item.get("shaped"))
            for cause in item.get("because", ()):
                line(out, cause, indent=6)
