"""10,000 mixed calls over stdio, with faults switching on and off."""

import asyncio
import itertools
import statistics
import time
from functools import partial

from tests.bench.measuring import megabytes
from tests.faults.harm import DAMAGE, INDEX_FILES, damage_index, ended, kill, leftovers, started_with
from tests.faults.load import Load, questions_about
from tests.support import faults
from tests.support.generated import generate
from tests.support.rig import environment_for, eventually, over_stdio, serving, stand_in

CALLS = 10_000
MAX_SECONDS = 240
_CALLS_A_PHASE = 200


def _harms(tenant, environment, state):
    """The backend itself is spared, since a new one would hide a leak."""

    def spoil(fault, times):
        return partial(tenant.inject, "/dwaas-core", fault, times)

    outside = [
        spoil(faults.cut_mid_body(), 40),
        spoil(faults.status(429, headers={"retry-after": "0"}), 60),
        lambda: kill(started_with(environment)["worker"]),
        spoil(faults.stall_mid_body(), 2),
        spoil(faults.status(500), 10),
        tenant.expire_access_tokens,
        spoil(faults.login_page(), 10),
        spoil(faults.empty(), 10),
    ]
    inside = [partial(damage_index, state, how, ending) for ending in INDEX_FILES for how in DAMAGE]
    return itertools.chain.from_iterable(zip(itertools.cycle(outside), itertools.cycle(inside)))


async def run(folder, report):
    content = generate(11, 90, 3)
    load = Load(await questions_about(content, folder / "undisturbed", objects=16))
    tenant = stand_in(content, rotate_refresh_tokens=True)
    memory, handles, seen = {"frontend": [], "backend": []}, [], set()
    async with serving(folder, DEV=tenant) as settings:
        environment = environment_for(folder, settings | {"DSP_CALL_SECONDS": 3})
        async with over_stdio(environment) as tools:
            await load.recovers(tools)
            started = time.monotonic()
            async with load.on(tools, callers=6, refreshing=0.01):
                for harm in _harms(tenant, environment, folder / "state"):
                    if load.verdicts.total() >= CALLS or time.monotonic() - started > MAX_SECONDS:
                        break
                    harm()
                    await load.calls(_CALLS_A_PHASE * 3 // 4)
                    tenant.clear_faults()
                    await load.calls(_CALLS_A_PHASE // 4)
                    running = await asyncio.to_thread(started_with, environment)
                    seen.update(*running.values())
                    for role, samples in memory.items():
                        samples.append(megabytes(*running[role]))
                    handles.append(len(running["backend"][0].open_files()))
            report.at_least("calls", load.verdicts.total(), CALLS)
            report.figure("taken", time.monotonic() - started, "s")
            for verdict, count in load.verdicts.most_common():
                report.figure(f"  {verdict}", count)
            report.at_most("wrong answers and unnamed errors", len(load.mistakes), 0)
            # A read that failed several times in a row is left alone for up to a minute.
            await load.recovers(tools, 90)
    await eventually(lambda: ended(seen))
    report.at_most("temporary files left", len(leftovers(folder / "state")), 0)
    for role, samples in memory.items():
        report.figure(f"{role} memory at the end", samples[-1], "MB")
        report.at_most(f"{role} memory, last quarter over second", _growth(samples), 1.1, "x")
    report.at_most("backend's open files, last quarter over second", _growth(handles), 1.5, "x")


def _growth(samples):
    """The first quarter is left out, because caches fill then."""
    quarter = len(samples) // 4
    return statistics.median(samples[-quarter:]) / statistics.median(samples[quarter : 2 * quarter])
