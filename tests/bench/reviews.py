"""Failures, freshness, transports and audits, on one space and on 10,000 objects, with tenants 40 ms away."""

import random
import statistics

from tests.bench.distance import serving_far_away
from tests.bench.index import fill
from tests.bench.jobs import BRIEF_BYTES, do_job
from tests.bench.measuring import medians, milliseconds
from tests.bench.peers import spawned_cli
from tests.support.generated import generate, mutate
from tests.support.rig import environment_for, over_stdio, stand_in

SPACE = "SPACE_00"


def reorder_keys(document):
    for section in document.values():
        for name, part in section.items():
            section[name] = dict(reversed(part.items()))


async def at_size(folder, report, objects):
    dev, prd = (stand_in(generate(objects + 1, objects, 1)) for _ in range(2))
    rng = random.Random(objects)
    held = dev.content.spaces[SPACE].objects
    # No two definitions are the same bytes, which would be compared at once, and a tenth differ in meaning.
    for name in list(held):
        dev.content.change(SPACE, name, reorder_keys)
    for _ in range(objects // 10):
        mutate(dev.content, rng)
    view = [name for name, stored in held.items() if stored.object_type == "views"][-1]
    run = max(dev.content.spaces[SPACE].runs.values(), key=lambda run: len(run.children))
    calls = {
        "list_task_runs": {"technical_name": run.name},
        "get_task_run": {"log_id": run.log_id},
        "explain_failures": {"since": "7d"},
        "get_freshness": {"technical_name": view},
        "compare_environments": {"target_environment": "PRD"},
        "audit_space": {},
    }
    async with (
        serving_far_away(folder, DEV=dev, PRD=prd) as settings,
        over_stdio(environment_for(folder, settings)) as tools,
    ):
        for environment in ("DEV", "PRD"):
            await tools.data("search_objects", environment=environment, query="anything")
        spawned = (await medians(range(3), cli=lambda _: spawned_cli(settings, dev, SPACE, view)))["cli"]
        for tool, arguments in calls.items():
            for tenant in (dev, prd):
                tenant.requests.clear()
            # The first call, since later ones may reuse logs.
            taken = await milliseconds(tools.data(tool, space=SPACE, **arguments))
            report.figure(f"{objects}: {tool}, {len(dev.requests) + len(prd.requests)} requests", taken, "ms")
            if objects == 1000 and tool in ("compare_environments", "audit_space"):
                report.at_most(f"{objects}: {tool} / one started CLI call", taken / spawned, 1, "x")


async def on_a_large_tenant(folder, report):
    """20 spaces, each of which reads from those before it. The index is filled first, and then the budget is on."""
    dev, prd = (stand_in(generate(1, 10_000, 20)) for _ in range(2))
    rng = random.Random(1)
    for _ in range(300):
        mutate(dev.content, rng)
    last = {"space": "SPACE_19"}
    plan = last | {"target_environment": "PRD"}
    views = [
        name for name, held in dev.content.spaces["SPACE_19"].objects.items() if held.object_type == "views"
    ]
    jobs = {
        "audit a space": ("audit_space", last, 7),
        "clean up a space": ("audit_space", last | {"findings": ["unused", "duplicate"]}, 7),
        "audit the tenant": ("audit_space", {}, 3),
        "plan a space for an empty tenant, next page": ("plan_transport", last | {"offset": 1}, 3),
        "plan a space, next page": ("plan_transport", plan | {"offset": 1}, 3),
        # These ask the tenants, so a repeat would measure how the budget refills.
        "plan a space": ("plan_transport", plan, 1),
        "plan a view, right after": ("plan_transport", plan | {"technical_name": views[-1]}, 1),
    }
    async with serving_far_away(folder, DEV=dev, PRD=prd) as settings:
        async with over_stdio(environment_for(folder, settings | {"DSP_CALL_SECONDS": "900"})) as tools:
            await tools.data("search_objects", environment="PRD", query="anything")
            await fill(tools)
        settings = {name: value for name, value in settings.items() if "REQUESTS_PER_MINUTE" not in name}
        async with over_stdio(environment_for(folder, settings)) as tools:
            for job, (tool, arguments, times) in jobs.items():
                answers = []
                for _ in range(times):
                    dev.requests.clear()
                    prd.requests.clear()
                    answers.append(await do_job(tools, tool, arguments))
                calls, sizes, taken, _ = zip(*answers, strict=True)
                requests = len(dev.requests) + len(prd.requests)
                report.figure(f"10000: {job}, {requests} requests", statistics.median(taken), "ms")
                report.at_most(f"10000: {job}, calls", max(calls), 1)
                report.at_most(f"10000: {job}, bytes", max(sizes), BRIEF_BYTES)


async def run(folder, report):
    for objects in (100, 1000):
        await at_size(folder / str(objects), report, objects)
    await on_a_large_tenant(folder / "large", report)
