"""check_health on a new month of logs, with the default request budget and a tenant 40 ms away."""

import secrets

from sap_backend.sandbox import Content
from tests.bench.distance import serving_far_away
from tests.bench.measuring import milliseconds
from tests.support.rig import environment_for, over_stdio, stand_in
from tests.support.schedules import expose_log_view, plant_month

LOADS = 120


async def one_call(report, what, tools, tenant):
    """Returns how many requests for logs it took."""
    tenant.requests.clear()
    taken = await milliseconds(tools.data("check_health", limit=200))
    requests = sum("/tasks/logs/" in r.path or "/consumption/" in r.path for r in tenant.requests)
    report.figure(f"{what}, {requests} requests", taken, "ms")
    return requests


async def judged(report, what, tools, planted):
    items = (await tools.data("check_health", limit=200))["items"]
    found = {item["id"]: item["problem"] for item in items}
    report.at_most(f"{what}: faults missed, of {len(planted)}", len(planted.items() - found.items()), 0)
    report.at_most(f"{what}: false alarms, of {LOADS - len(planted)}", len(found.keys() - planted.keys()), 0)


async def run(folder, report):
    content, seed = Content(), secrets.randbelow(10**6)
    planted = plant_month(content, seed, [f"SPACE_{number}" for number in range(4)], LOADS)
    view = expose_log_view(content, "ADMIN")
    runs = sum(len(space.runs) for space in content.spaces.values())
    report.figure(f"Seed {seed}: runs of {LOADS} loads", runs)
    tenant = stand_in(content, data_page_size=100_000)  # As many rows as fit into SAP's 20 MB.
    async with serving_far_away(folder, DEV=tenant) as settings:
        async with over_stdio(environment_for(folder, settings)) as tools:
            await tools.data("search_objects", query="anything")
        del settings["DSP_DEV_REQUESTS_PER_MINUTE"]

        async with over_stdio(environment_for(folder, settings | {"DSP_DEV_TASK_LOG_VIEW": view})) as tools:
            await one_call(report, "With a log view: first call", tools, tenant)
            again = await one_call(report, "With a log view: next call", tools, tenant)
            report.at_most("With a log view: requests of the next call", again, 1)
            await judged(report, "With a log view", tools, planted)
        async with over_stdio(environment_for(folder, settings)) as tools:
            await one_call(report, "Object by object: first call", tools, tenant)
            await judged(report, "Object by object", tools, planted)
        async with over_stdio(environment_for(folder, settings)) as tools:
            await one_call(report, "Object by object: a new process", tools, tenant)
