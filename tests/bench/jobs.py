"""An architect's jobs: calls, bytes and time, on real exports and on tenants generated from a new seed.

DSP_BENCH_SEED repeats a run. The real exports are s4-sales.json in DSP_SAMPLES_DIR.
"""

import json
import os
import random
import statistics
import time
from pathlib import Path

from tests.bench.distance import ROUND_TRIP_MS, serving_far_away
from tests.bench.index import fill
from tests.support.generated import generate, mutate
from tests.support.rig import environment_for, over_stdio, stand_in
from tests.support.schedules import plant_month

BRIEF_BYTES = 4096
DRAWS = 40


async def do_job(tools, tool, arguments):
    """Asks until no gap says that work is under way. Returns calls, bytes, milliseconds and the answer."""
    size, started = 0, time.perf_counter()
    for calls in range(1, 11):  # noqa: B007
        result = await tools.client.call_tool(tool, {"environment": "DEV"} | arguments)
        assert not result.is_error, result.content[0].text
        size += len(result.content[0].text.encode())
        data = result.structured_content["data"]
        if not any("ask again" in gap.get("detail", "").lower() for gap in data["gaps"]):
            break
    return calls, size, (time.perf_counter() - started) * 1000, data


async def is_total_true(tools, tool, arguments, data):
    """Against the entries of all pages."""
    pages = await tools.pages(tool, **arguments, limit=200)
    totals = data["totals"] if tool in ("describe_space", "explain_column") else {"items": data["total"]}
    if tool == "plan_transport":
        totals = {"steps": data["added"] + data["changed"], "prerequisites": data["total_prerequisites"]}
    # Sources and steps are counted by the names in them.
    inner = {("explain_column", "sources"): "columns", ("plan_transport", "steps"): "objects"}

    def listed(name):
        entries = [entry for page in pages for entry in page.get(name, ())]
        return sum(len(entry[inner[tool, name]]) if (tool, name) in inner else 1 for entry in entries)

    return totals == {name: listed(name) for name in totals}


async def measure(report, where, tools, jobs, timed=False):
    for job, (tool, questions) in jobs.items():
        calls, sizes, times, answers = zip(*[await do_job(tools, tool, q) for q in questions], strict=True)
        report.at_most(f"{where}: {job}, most calls", max(calls), 1)
        report.at_most(f"{where}: {job}, most bytes in {len(sizes)}", max(sizes), BRIEF_BYTES)
        checked = sorted(zip(questions, answers, strict=True), key=lambda pair: -pair[1]["total"])[:3]
        untrue = [not await is_total_true(tools, tool, question, answer) for question, answer in checked]
        report.at_most(f"{where}: {job}, untrue totals", sum(untrue), 0)
        median, took = statistics.median(times), f"{where}: {job}, slowest {max(times):.0f} ms, median"
        if timed:
            report.at_most(f"{took} / round trip", median / ROUND_TRIP_MS, 1, "x")
        else:
            report.figure(took, median, "ms")


def indexed_jobs(objects, words, rng):
    """`objects` are triples of space, name and column."""
    drawn = rng.sample(objects, min(DRAWS, len(objects)))
    spaces = sorted({space for space, _, _ in objects})
    return {
        "map": ("describe_space", [{}] * 5),
        "get to know a space": ("describe_space", [{"space": space} for space in spaces]),
        "explain a figure": (
            "explain_column",
            [{"space": s, "technical_name": n, "column": c} for s, n, c in drawn],
        ),
        "a field changes": ("get_impact", [{"target": f"{s}:{n}.{c}"} for s, n, c in drawn]),
        "an object changes": ("get_impact", [{"target": f"{s}:{n}"} for s, n, _ in drawn]),
        "personal data": ("find_columns", [{"query": word} for word in words]),
    }


def columns_in(definitions, rng):
    for space, name, definition in definitions:
        if names := [
            column for column, element in definition.get("elements", {}).items() if "target" not in element
        ]:
            yield space, name, rng.choice(names)


def audits(spaces):
    return {
        "clean up": ("audit_space", [{"space": s, "findings": ["unused", "duplicate"]} for s in spaces]),
        "what to persist": ("audit_space", [{"space": s, "findings": ["persist_candidate"]} for s in spaces]),
    }


async def on_real_exports(folder, report, rng):
    path = Path(os.environ.get("DSP_SAMPLES_DIR", "")) / "s4-sales.json"
    if not path.exists():
        print("  Skipped the real exports: DSP_SAMPLES_DIR has no s4-sales.json.")
        return
    definitions = json.loads(path.read_bytes())["definitions"]
    settings = {"DSP_FILES_DIR": path, "DSP_STATE_DIR": folder / "files"}
    async with over_stdio(environment_for(folder, settings)) as tools:
        listed = await tools.data(
            "describe_space", environment="FILES", space="LOCAL", graph=True, limit=1000
        )
        names = [node["technical_name"] for node in listed["nodes"] if node["space"] == "LOCAL"]
        objects = list(columns_in([("LOCAL", name, definitions[name]) for name in names], rng))
        jobs = indexed_jobs(objects, ["name street phone", "customer", "amount"], rng) | audits(["LOCAL"])
        model = {"space": "LOCAL", "technical_name": names[0]}
        measures = (await tools.data("describe_object", environment="FILES", **model))["measures"]
        jobs["explain a figure"] = ("explain_column", [model | {"column": name} for name in measures])
        in_files = {
            job: (tool, [q | {"environment": "FILES"} for q in asked]) for job, (tool, asked) in jobs.items()
        }
        await measure(report, "real", tools, in_files)


async def on_a_large_tenant(folder, report, rng):
    content = generate(rng.random(), 10_000, 20)
    objects = [
        (space.name, name, content.document(space.name, name)["definitions"][name])
        for space in content.spaces.values()
        for name in rng.sample(
            [n for n, o in space.objects.items() if o.object_type in ("views", "local-tables")], 5
        )
    ]
    # Each generated column name is in a third of all objects, which no real word for personal data is.
    # So some tables get labels that are rare.
    words = ["E-Mail", "Salary", "Birthday", "Street", "Telephone"]
    for space in content.spaces.values():
        tables = [name for name, stored in space.objects.items() if stored.object_type == "local-tables"]
        for word, name in zip(words, rng.sample(tables, len(words)), strict=True):
            document = content.document(space.name, name)
            list(document["definitions"][name]["elements"].values())[1]["@EndUserText.label"] = word
            content.put(space.name, document)
    async with (
        serving_far_away(folder / "large", DEV=stand_in(content)) as settings,
        over_stdio(environment_for(folder, settings | {"DSP_CALL_SECONDS": "900"})) as tools,
    ):
        await tools.data("list_spaces")
        await fill(tools)
        jobs = indexed_jobs(list(columns_in(objects, rng)), words, rng)
        # The first question about a space rechecks it, which is no indexed answer.
        for tool, questions in jobs.values():
            for question in questions:
                await do_job(tools, tool, question)
        await measure(report, "10000", tools, jobs, timed=True)
        await measure(
            report,
            "10000",
            tools,
            {"a word in a third of all objects": ("find_columns", [{"query": "VENDOR_NAME"}])},
        )


async def on_two_tenants(folder, report, rng):
    seed = rng.random()
    development, production = generate(seed, 400, 4), generate(seed, 400, 4)
    spaces = list(development.spaces)
    for _ in range(80):
        mutate(development, rng)
    plant_month(development, seed, spaces, 36)
    async with (
        serving_far_away(folder / "two", DEV=stand_in(development), PRD=stand_in(production)) as settings,
        over_stdio(environment_for(folder, settings)) as tools,
    ):
        jobs = {
            "morning check": ("check_health", [{}]),
            "plan a transport": (
                "plan_transport",
                [{"space": s, "target_environment": "PRD"} for s in spaces],
            ),
        }
        await measure(report, "550, cold", tools, jobs | audits(spaces))


async def run(folder, report):
    seed = int(os.environ.get("DSP_BENCH_SEED", random.randrange(10**6)))
    print(f"  seed {seed}")
    for part in (on_real_exports, on_two_tenants, on_a_large_tenant):
        await part(folder, report, random.Random(seed))
