"""An audit's findings, under a heading for each kind."""

from itertools import groupby

from rich.console import Console

from mcp_frontend.shell.layout import counts, detail, heading, line
from mcp_frontend.shell.printing import Row

_ORDERS = {"unused": ", in the order to delete", "persist_candidate": ", best first"}


def print_answer(out: Console, data: Row) -> None:
    line(out, counts(data["totals"]), indent=0)
    for kind, group in groupby([*data["items"], *data["protected"]], lambda item: item["finding"]):
        items = list(group)
        heading(out, kind + _ORDERS.get(kind, ""), len(items), data["totals"][kind])
        for item in items:
            line(out, f"{item['id']} [{item['object_type']}]", item["detail"])
            detail(out, "path", " → ".join(item.get("path", ())))
            detail(out, "copies", item.get("copies"))
