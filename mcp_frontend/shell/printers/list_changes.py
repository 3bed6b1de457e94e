"""What changed, who did it, and what it breaks and moves."""

from rich.console import Console

from datasphere_api.wording import counted
from mcp_frontend.shell.layout import heading, joined, line
from mcp_frontend.shell.printing import Row


def print_answer(out: Console, data: Row) -> None:
    summary = f"{counted(data['total'], 'change')} since {data['since']}, {data['breaking']} breaking."
    line(
        out,
        summary,
        f"{data['same_meaning']} more without meaning" if "same_meaning" in data else "",
        indent=0,
    )
    for item in data["items"]:
        heading(out, f"{item['id']} {item['change']}")
        noticed = item.get("noticed_on") and f"noticed {item['noticed_on']}"
        line(out, joined(item["object_type"], item["changed_by"], item["changed_on"], noticed))
        for detail in item["details"]:
            values = " → ".join(detail[side] for side in ("before", "after") if side in detail)
            line(
                out, " ".join(filter(None, (detail["aspect"], detail.get("name"), detail["change"]))), values
            )
        for broken in item["breaks"]:
            line(out, f"breaks: {broken['id']}", joined(broken["cause"], broken.get("column")))
        for affected in item["affects"]:
            more = affected.get("more_figures") and f"+{affected['more_figures']} more"
            line(out, f"affects: {affected['id']}", joined(*affected.get("figures", ()), more))
        if left_out := [f"{item[key]} {key.replace('_', ' ')}" for key in item if key.startswith("more_")]:
            line(out, "", f"{joined(*left_out)}: give a limit to see them")
