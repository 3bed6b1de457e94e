"""A working day on a large tenant that moves, at the default budget and on a clock that skips each wait.

DSP_BENCH_SPACES sets the size, at 100 objects a space. The targets are for the default of 100.
"""

import asyncio
import bisect
import math
import os
import random
import statistics
import time

from sap_backend.index.tables import IndexTables
from sap_backend.sources.source import ReadState
from tests.support.fast_clock import fast_backend, run_fast
from tests.support.moving_tenant import MovingTenant, as_of, readers_in
from tests.support.rig import stand_in

SPACES = int(os.environ.get("DSP_BENCH_SPACES", "100"))
BUSY_SPACES = min(15, SPACES // 2)
MINUTE, HOUR = 60, 3600
WORKING_HOURS = 8


class Day:
    def __init__(self):
        self.chance = random.Random(1)
        self.model = MovingTenant(self.chance, SPACES)
        self.tenant = stand_in(self.model.content, bulk_read_refused=True, requests_per_minute=300)
        self.busy = self.chance.sample(self.model.spaces, BUSY_SPACES)
        self.quiet = [space for space in self.model.spaces if space not in self.busy]
        self.sent, self.reads = [], 0
        self.filled_at = self.oldest_answer = 0
        self.unseen = {}
        """The time and kind of each edit that the index does not show yet."""
        self.delays = {"own": [0], "busy": [0], "other": [0]}
        self.waits, self.complete, self.wrong = [], 0, 0
        self.tools = None
        for space in self.busy * 3:  # They were being worked in yesterday too.
            self.model.edit(space)

    def note_request(self, scope):
        self.sent.append(time.time())
        depth = scope["path"].count("/") if "/dwaas-core/" in scope["path"] else 0
        self.reads += depth == 7

    def requests_between(self, start, end):
        return bisect.bisect(self.sent, end) - bisect.bisect(self.sent, start)

    async def edit_until(self, end):
        """An edit a minute in the busy spaces. Each hour, one elsewhere or a first object of a type."""
        minutes = 0
        while time.time() < end:
            await asyncio.sleep(self.chance.uniform(0, 2 * MINUTE))
            edits = [(self.model.edit(self.chance.choice(self.busy)), "busy")]
            if (minutes := minutes + 1) % 120 == 10:
                edits.append((self.model.edit(self.chance.choice(self.quiet)), "other"))
            elif minutes % 120 == 70:
                edits.append((self.model.add_first_of_a_type(self.chance.choice(self.model.spaces)), "other"))
            for node, kind in edits:
                self.unseen.setdefault(node, (time.time(), kind))

    async def peek(self, look):
        """At the stored index, which unlike a question causes no check."""
        return await self.tools.backend.environments["DEV"].index._database.read(
            lambda db: look(IndexTables(db))
        )

    async def knows(self, nodes):
        return nodes <= await self.peek(lambda tables: set(tables.stored_entries(list(nodes))))

    def shown(self, tables, node):
        entry = tables.stored_entries([node]).get(node)
        if not entry or entry.state != ReadState.READ:
            return None
        return frozenset(link.referenced for link in tables.links("id", [node]) if link.dependent == node)

    async def watch_edits(self):
        while True:
            await asyncio.sleep(10)
            await self.note_seen()

    async def note_seen(self):
        shown = await self.peek(lambda tables: {node: self.shown(tables, node) for node in self.unseen})
        for node, reads in shown.items():
            edited_at, kind = self.unseen[node]
            if reads in self.model.states(node, edited_at, time.time()):
                self.delays[kind].append(time.time() - max(edited_at, self.filled_at))
                del self.unseen[node]

    async def ask(self):
        """Seven questions in ten are about a busy space. Half go downstream, so they rest on every space."""
        model, which = self.model, self.chance.random()
        space = self.chance.choice(self.busy if self.chance.random() < 0.7 else model.spaces)
        asked_at, view = time.time(), self.chance.choice(model.names(space, "V"))
        if which < 0.5:
            source = model.a_table(space)
            named = {"space": space, "technical_name": source.partition(":")[2], "max_depth": 20}
            data = await self.tools.data("get_dependencies", **named, direction="DOWNSTREAM", limit=500)
            direct = {"edges": [edge for edge in data["edges"] if edge["referenced"] == source]}
            readers = readers_in(direct)
            lately = model.wrong_readers(source, readers, asked_at - MINUTE, time.time())
            is_wrong = model.wrong_readers(source, readers, as_of(data), time.time()) or any(
                node.startswith(space) for node in lately
            )
            await self.note_seen()
            own = [
                at for node, (at, _) in self.unseen.items() if node.startswith(space) and ":ER_" not in node
            ]
            self.delays["own"] += [asked_at - at for at in own]
        elif which < 0.8:
            data = await self.tools.data("get_dependencies", space=space, technical_name=view, max_depth=20)
            reads = {edge["referenced"] for edge in data["edges"] if edge["dependent"] == f"{space}:{view}"}
            since = max(as_of(data), asked_at - MINUTE)
            is_wrong = reads not in model.states(f"{space}:{view}", since, time.time())
        else:
            node = self.chance.choice(model.new_views)
            data = await self.tools.data("search_objects", query=node.partition(":")[2])
            existed = {reads is not None for reads in model.states(node, as_of(data), time.time())}
            is_wrong = (node in {item["id"] for item in data["items"]}) not in existed
        self.oldest_answer = max(self.oldest_answer, asked_at - as_of(data))
        self.waits.append(time.time() - asked_at)
        self.complete += data["complete"]
        if not data["complete"]:
            print(f"  (incomplete after {self.waits[-1]:.1f} s: {data['gaps'][0]})")
        self.wrong += bool(data["complete"] and is_wrong)

    async def ask_until(self, end):
        while (asked_at := time.time()) < end:
            await self.ask()
            await asyncio.sleep(asked_at + MINUTE - time.time())


async def first_fill(day, report):
    started, names_at, silent_gaps, estimates = time.time(), None, 0, []
    originals = day.model.ids()
    editing = asyncio.create_task(day.edit_until(math.inf))
    while not (data := await day.tools.data("search_objects", query="label", limit=1))["complete"]:
        details = [gap["detail"] for gap in data["gaps"] if gap["reason"] != "more_gaps"]
        silent_gaps += sum(" more. " not in detail for detail in details)
        if not names_at and data["total"] == 25 * SPACES and await day.knows(originals & day.model.ids()):
            names_at = time.time()
            estimates.append(details[0])
            await live_tools(day, report)
        await asyncio.sleep(max(20, SPACES // 3))
    editing.cancel()
    day.filled_at = time.time()
    seconds = day.filled_at - started
    report.figure("fill: its time", seconds / MINUTE, "min")
    print(f"  fill: with {(day.filled_at - names_at) / MINUTE:.0f} minutes left, a gap said: {estimates[0]}")
    report.at_most(
        "fill: share of that until every name and label is found", (names_at - started) / seconds, 0.2
    )
    report.at_most("fill: gaps that do not say how long is left", silent_gaps, 0)
    report.at_most("fill: requests an object", len(day.sent) / len(originals), 1.2)
    shown = await day.peek(lambda tables: {node: day.shown(tables, node) for node in day.unseen})
    wrong = sum(reads not in day.model.states(node, started, time.time()) for node, reads in shown.items())
    report.at_most(f"fill: objects shown as they never were, of {len(shown)} edited meanwhile", wrong, 0)


async def live_tools(day, report):
    space, asked_at = day.quiet[-1], time.time()
    await day.tools.data("get_object", space=space, technical_name="T_0")
    report.at_most("fill: get_object meanwhile", time.time() - asked_at, 4, "s")
    asked_at = time.time()
    while not (await day.tools.data("explain_failures", space=space))["complete"]:
        await asyncio.sleep(10)
    report.at_most(
        "fill: explain_failures of an unread space, until complete", time.time() - asked_at, 120, "s"
    )


async def working_hours(day, report):
    started = time.time()
    end = started + WORKING_HOURS * HOUR
    watching = asyncio.create_task(day.watch_edits())
    await asyncio.gather(day.ask_until(end), day.edit_until(end))
    watching.cancel()
    for edited_at, kind in day.unseen.values():
        day.delays[kind].append(end - max(edited_at, started))
    report.at_least("answers that are complete", 100 * day.complete / len(day.waits), 99, "%")
    report.at_most("complete answers that were wrong as of their as_of", day.wrong, 0)
    report.at_most("oldest unseen edit in a question's own space", float(max(day.delays["own"])), 60, "s")
    for kind, what, limit in (
        ("busy", "edit in a busy space", 30),
        ("other", "other edit or first of a type", 240),
    ):
        longest = max(day.delays[kind]) / MINUTE
        report.at_most(
            f"longest until an {what} is seen, of {len(day.delays[kind]) - 1}", longest, limit, "min"
        )
    report.at_most("the oldest as_of of any answer", day.oldest_answer / MINUTE, 240, "min")
    hours = [day.requests_between(at, at + HOUR) for at in range(int(started), int(end - HOUR) + 1, MINUTE)]
    report.figure("requests an hour, on average", round(day.requests_between(started, end) / WORKING_HOURS))
    report.at_most("requests in the busiest hour", max(hours), 1200)
    report.at_most("a person's wait, median", statistics.median(day.waits), 1.5, "s")
    report.at_most("a person's wait, 95th percentile", statistics.quantiles(day.waits, n=20)[-1], 4, "s")


async def night_and_morning(day, report):
    question = {"space": day.busy[0], "technical_name": "T_1", "direction": "DOWNSTREAM", "max_depth": 20}
    await day.tools.data("get_dependencies", **question)
    before, times = len(day.sent), []
    for _ in range(21):
        started = time.time()
        await day.tools.data("get_dependencies", **question)
        times.append((time.time() - started) * 1000)
    report.at_most("a repeated downstream question, inside the backend", statistics.median(times), 10, "ms")
    report.at_most("its requests", len(day.sent) - before, 0)

    evening = time.time()
    day.model.edit(day.busy[0])
    await asyncio.sleep((24 - WORKING_HOURS) * HOUR)
    morning = time.time()
    report.at_most("requests after 30 idle minutes", day.requests_between(evening + 30 * MINUTE, morning), 0)
    data = await day.tools.data("get_dependencies", **question)
    report.at_most("the next morning's first question", time.time() - morning, 4, "s")
    report.at_most("its gaps", len(data["gaps"]), 0)
    day.waits, day.complete, day.wrong = [], 0, 0
    await asyncio.gather(day.ask_until(morning + HOUR), day.edit_until(morning + HOUR))
    report.at_least(
        "answers that are complete in that first hour", 100 * day.complete / len(day.waits), 99, "%"
    )
    report.at_most("complete answers that were wrong in that hour", day.wrong, 0)
    report.at_most("requests in that hour", day.requests_between(morning, morning + HOUR), 1200)


async def play(folder, report):
    day = Day()
    async with fast_backend(folder, day.tenant, on_request=day.note_request) as day.tools:
        await first_fill(day, report)
        await working_hours(day, report)
        await night_and_morning(day, report)
        if SPACES > 100:
            return  # What follows would double the time, and does not depend on the size.
        while not (await day.tools.data("search_objects", query="label", refresh=True))["complete"]:
            await asyncio.sleep(MINUTE)
    day.tenant.issue_refresh_token()
    reads = day.reads
    async with fast_backend(folder, day.tenant, on_request=day.note_request) as day.tools:
        while not (await day.tools.data("search_objects", query="label"))["complete"]:
            await asyncio.sleep(MINUTE)
    report.at_most("definitions read after a new sign-in", day.reads - reads, 0)


async def run(folder, report):
    report.figure("spaces", SPACES)
    await asyncio.to_thread(run_fast, play(folder, report), counts_computing=True)
