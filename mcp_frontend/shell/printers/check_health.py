"""The morning check: each root cause with what it leaves stale, then what to run."""

from collections.abc import Sequence

from rich.console import Console

from datasphere_api.wording import counted
from mcp_frontend.shell.layout import counts, detail, heading, joined, line
from mcp_frontend.shell.printing import Row


def print_answer(out: Console, data: Row) -> None:
    checked = f"Checked {counted(data['checked'], 'object')} with runs."
    if data["problems"]:
        line(out, f"{checked} Found: {counts(data['problems'])}. Stale: {data['total_stale']}.", indent=0)
    elif data["complete"]:
        line(out, f"{checked} All is well.", indent=0)
    else:
        line(out, f"{checked} No problem in what could be judged.", indent=0)
    for item in data["items"]:
        heading(out, f"{item['problem']}: {item['id']}")
        line(
            out,
            item["detail"],
            joined(f"since {item['since']}", "log_id" in item and f"log {item['log_id']}"),
        )
        detail(out, "also", _listed(item.get("also", ()), item.get("total_also", 0)))
        stale = f"stale ({item['exposed_stale']} exposed)" if "exposed_stale" in item else "stale"
        detail(out, stale, _listed(item.get("stale", ()), item.get("total_stale", 0)))
    if data["rerun"]:
        heading(out, "Then run, in this order", len(data["rerun"]), data["total_rerun"])
        for number, node in enumerate(data["rerun"], 1):
            line(out, f"{number}. {node}")


def _listed(ids: Sequence[str], total: int) -> str:
    return ", ".join(ids) + (f" and {total - len(ids)} more" if total > len(ids) else "")
