"""A transport plan as a checklist: prepare, import, and what would break."""

from rich.console import Console

from datasphere_api.wording import counted
from mcp_frontend.shell.layout import heading, joined, line
from mcp_frontend.shell.printing import Row

_NEEDS = {
    "space": "The space {space} must exist, and the backend's user must be a member",
    "connection": "Connections in {space}: {names}",
    "share": "Share to {space}: {names}",
    "database_object": "Database objects for {space}: {names}",
    "task": "Tasks outside the repository, for {space}: {names}",
}


def print_answer(out: Console, data: Row) -> None:
    same = f"{counted(data['unchanged'], 'object')} already the same"
    if data["total_steps"]:
        steps = counted(data["total_steps"], "step")
        line(out, f"{data['added']} new and {data['changed']} changed, in {steps}; {same}.", indent=0)
    else:
        line(out, f"Nothing to transport; {same}.", indent=0)
    if data["prerequisites"]:
        heading(out, "Needed in the target", len(data["prerequisites"]), data["total_prerequisites"])
    for needed in data["prerequisites"]:
        text = _NEEDS[needed["kind"]].format(space=needed["space"], names=", ".join(needed.get("names", ())))
        line(out, text, "in use there" if needed.get("in_place") else "")
    for step in data["steps"]:
        heading(out, f"Step {step['step']}: import into {step['space']}")
        for name in step["objects"]:
            line(out, name, "overwrites" if name in step.get("overwrites", ()) else "")
    if data["breaks"]:
        heading(out, "Would break", len(data["breaks"]), data["total_breaks"])
    for item in data["breaks"]:
        line(out, item["id"], joined(item["cause"], item.get("column"), f"with {item['caused_by']}"))
