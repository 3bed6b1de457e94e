"""A space, or the map of all spaces."""

from rich.console import Console

from datasphere_api.wording import counted
from mcp_frontend.shell.layout import counts, detail, heading, joined, line
from mcp_frontend.shell.printing import Row


def print_answer(out: Console, data: Row) -> None:
    states = [f"{data[state]} {state}" for state in ("exposed", "undeployed") if state in data]
    line(out, joined(counted(data["objects"], "object"), *states), counts(data["by_type"]), indent=0)
    sections = {
        "models": _model,
        "layers": _layer,
        "spaces": _space,
        "connections": _connection,
        "hubs": _hub,
    }
    for name, print_entry in sections.items():
        if entries := data.get(name):
            heading(out, name.capitalize(), len(entries), data["totals"][name])
            for entry in entries:
                print_entry(out, entry)


def _model(out: Console, model: Row) -> None:
    measures = model.get("measures") and counted(model["measures"], "measure")
    about = joined(model.get("label"), model["object_type"], model["exposed"] and "exposed", measures)
    line(out, model["id"], joined(about, f"{model['upstream']} upstream"))
    detail(out, "rests on", model["rests_on"])


def _layer(out: Console, layer: Row) -> None:
    line(out, f"{layer['level']}: {counted(layer['objects'], 'object')}", ", ".join(layer["named"]))


def _space(out: Console, space: Row) -> None:
    sizes = [
        counted(space[f"{noun}s"], noun.replace("_", " "))
        for noun in ("object", "analytic_model")
        if f"{noun}s" in space
    ]
    line(out, space["space"], joined(*sizes))
    detail(out, "uses objects of", counts(space.get("uses", {})))
    detail(out, "provides", space.get("provides"))
    detail(out, "takes", space.get("takes"))


def _connection(out: Console, connection: Row) -> None:
    line(out, connection["connection"], connection.get("space", ""))
    detail(out, "reads", connection.get("reads"))
    detail(out, "writes", connection.get("writes"))


def _hub(out: Console, hub: Row) -> None:
    line(out, hub["id"], f"used by {hub['used_by']}")
