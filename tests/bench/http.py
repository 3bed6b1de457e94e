"""Signed-in Streamable HTTP on indexed tools: against stdio, and under load. Both services are real processes."""

import asyncio
import itertools
import statistics
import time

import psutil

from tests.bench.index import questions
from tests.bench.measuring import medians, megabytes, milliseconds
from tests.support.generated import generate
from tests.support.rig import clean_environment, over_stdio, stand_in
from tests.support.shared import ERAS, backend_process, grant, http_process, site_for

CLIENTS = 100
LOAD_SECONDS = 60


async def against_stdio(site, asked, report):
    for era in ERAS:
        async with (
            over_stdio(site.environment(), mode=era) as stdio,
            site.tools(site.token(grant()), mode=era) as http,
        ):
            await stdio.data("search_objects", query="anything")
            times = await medians(
                [root for root, _, _ in asked] * 3,
                stdio=lambda root: stdio.data("get_dependencies", **root),
                http=lambda root: http.data("get_dependencies", **root),
            )
            revision = http.client.protocol_version
        report.figure(f"{revision}: get_dependencies over stdio", times["stdio"], "ms")
        report.figure(f"{revision}: get_dependencies over HTTP with a JWT", times["http"], "ms")
        report.at_most(f"{revision}: HTTP / stdio", times["http"] / times["stdio"], 1.5, "x")


async def under_load(site, asked, services, report):
    calls = itertools.cycle(
        call
        for root, column, word in asked
        for call in [
            ("get_dependencies", root),
            ("trace_column", root | {"column": column}),
            ("describe_object", root),
            ("search_objects", {"query": word}),
        ]
    )
    tokens = [site.token(grant()) for _ in range(CLIENTS)]
    times, memory, ends = [], [], time.monotonic() + LOAD_SECONDS

    async def client(token, era):
        async with site.tools(token, mode=era) as tools:
            while time.monotonic() < ends:
                tool, arguments = next(calls)
                times.append(await milliseconds(tools.data(tool, **arguments)))

    clients = asyncio.gather(*map(client, tokens, itertools.cycle(ERAS)), return_exceptions=True)
    while not clients.done():
        memory.append({name: megabytes(process) for name, process in services.items()})
        await asyncio.wait([clients], timeout=0.5)
    report.at_most(
        f"clients of {CLIENTS} that met an error in {LOAD_SECONDS} s", sum(map(bool, clients.result())), 0
    )
    report.figure("calls a second", len(times) / LOAD_SECONDS)
    report.figure("median call", statistics.median(times), "ms")
    report.figure("99th percentile", statistics.quantiles(times, n=100)[-1], "ms")
    for name in services:
        # The first third warms caches up.
        warm, last = (memory[at][name] for at in (len(memory) // 3, -1))
        report.figure(f"the {name}'s memory", last, "MB")
        report.at_most(f"the {name}'s memory, at the end / after a third", last / warm, 1.1, "x")


async def run(folder, report):
    tenant = stand_in(generate(1_000, 1_000, 20))
    asked = list(questions(tenant.content, 7))
    async with (
        site_for(folder, tenant, DSP_CALL_SECONDS="900") as site,
        backend_process(site) as backend,
        http_process(folder, clean_environment(DSP_BACKEND_ADDRESS=site.address)) as frontend,
    ):
        site.url = frontend.address
        await site.rpc("SearchObjects", site.key(grant()), environment="ENVIRONMENT_DEV", query="anything")
        await against_stdio(site, asked, report)
        services = {
            "frontend": psutil.Process(frontend.process.pid),
            "backend": psutil.Process(backend.process.pid),
        }
        await under_load(site, asked, services, report)
