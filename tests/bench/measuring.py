"""Timing, memory and the report."""

import statistics
import time

import psutil


class Report:
    def __init__(self):
        self.met = self.missed = 0

    def figure(self, what, value, unit=""):
        print(f"  {what:70} {value:10,.{2 if isinstance(value, float) else 0}f} {unit}", flush=True)

    def at_most(self, what, value, limit, unit=""):
        self._target(what, value, unit, value <= limit, f"at most {limit}")

    def at_least(self, what, value, limit, unit=""):
        self._target(what, value, unit, value >= limit, f"at least {limit}")

    def _target(self, what, value, unit, met, target):
        self.met += met
        self.missed += not met
        self.figure(what, value, f"{unit:4} {'met' if met else 'MISSED'}: {target}")


async def milliseconds(work):
    started = time.perf_counter()
    await work
    return (time.perf_counter() - started) * 1000


async def medians(inputs, **contenders):
    """Each contender's median time over `inputs`. They take turns, so a busy moment hits all alike."""
    times = {name: [] for name in contenders}
    for given in inputs:
        for name, contender in contenders.items():
            times[name].append(await milliseconds(contender(given)))
    return {name: statistics.median(taken) for name, taken in times.items()}


def descendants(word):
    """Our child processes, at any depth, with `word` on their command line."""
    return [p for p in psutil.Process().children(recursive=True) if word in " ".join(p.cmdline())]


def megabytes(*processes):
    return sum(process.memory_info().rss for process in processes) / 2**20


def proportional_megabytes(*processes):
    """A page that several processes share counts in part for each."""
    return sum(process.memory_full_info().pss for process in processes) / 2**20
