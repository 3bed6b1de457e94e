"""How a column is made."""

from rich.console import Console

from mcp_frontend.shell.layout import detail, heading, joined, line
from mcp_frontend.shell.printing import Row


def print_answer(out: Console, data: Row) -> None:
    totals = data["totals"]
    about = joined(data.get("label"), data.get("type"), data.get("aggregation"))
    line(out, f"{data['id']}.{data['column']}", about, indent=0)
    if not totals["steps"]:
        line(out, "No formula changes it.", indent=0)
    if steps := data["steps"]:
        heading(out, "Steps", len(steps), totals["steps"])
    for step in steps:
        place = joined(step.get("flow", step["id"]), step.get("measure_type"), step.get("aggregation"))
        line(out, f"{step['column']} = {step['formula']}", joined(place, _version(step)))
        detail(out, "inputs", step.get("inputs"))
        detail(out, "rates", step.get("rates"))
    if sources := data["sources"]:
        heading(out, "Sources", sum(len(source["columns"]) for source in sources), totals["sources"])
    for source in sources:
        line(out, f"{source['id']}: {', '.join(source['columns'])}", _version(source))
    if conditions := data["conditions"]:
        heading(out, "Conditions", len(conditions), totals["conditions"])
    for condition in conditions:
        line(
            out,
            f"{_kind(condition)}: {condition['expression']}",
            joined(condition["id"], _version(condition)),
        )
    if variables := data["variables"]:
        heading(out, "Variables", len(variables), totals["variables"])
    for variable in variables:
        default = f" = {variable['default']}" if "default" in variable else ""
        line(out, variable["name"] + default, joined(variable["id"], *variable.get("effects", ())))


def _version(entry: Row) -> str:
    return f"{entry['version']} version only" if "version" in entry else ""


def _kind(condition: Row) -> str:
    kind, join_type = str(condition["kind"]), condition.get("join_type")
    if side := condition.get("side"):
        return f"{kind} on the {side} of the {join_type} join"
    return f"{join_type} {kind}" if join_type else kind
