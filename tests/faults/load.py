"""Concurrent callers on mixed live and indexed tools, with every reply judged."""

import asyncio
import contextlib
import itertools
import random
from collections import Counter
from dataclasses import dataclass

from tests.support.graphs import arrows, column_arrows, gaps, resolve
from tests.support.rig import eventually, rig_for, stand_in

_ESSENCE = {
    "list_spaces": lambda data: {item["id"] for item in data["items"]},
    "list_objects": lambda data: {item["technical_name"] for item in data["items"]},
    "get_object": lambda data: data["definition"],
    "search_objects": lambda data: {item["id"] for item in data["items"]},
    "describe_object": lambda data: [column["name"] for column in data["columns"]],
    "get_dependencies": arrows,
    "trace_column": column_arrows,
}
# No fault explains these errors: they blame the caller, or say that something is gone.
_MISTAKES = ("WRONG", "INTERNAL", "NOT_FOUND", "PERMISSION_DENIED", "INVALID_ARGUMENT", "SIGN_IN_REQUIRED")


@dataclass
class Question:
    tool: str
    arguments: dict
    expected: object

    @property
    def can_refresh(self):
        return self.tool == "get_dependencies"

    async def ask(self, tools, **more):
        reply = await tools.reply(self.tool, **self.arguments, **more)
        return self.verdict(reply), reply

    def verdict(self, reply):
        """RIGHT, PARTIAL (it names a gap), WRONG, or the error's code."""
        if not reply["success"]:
            return reply["error"]["code"]
        data = reply["data"]
        found = _ESSENCE[self.tool](data)
        if "gaps" in data and gaps(data):
            # A gap excuses what is left out, and not an object that is made up.
            invented = self.tool in ("get_dependencies", "search_objects") and found - self.expected
            return "WRONG" if invented else "PARTIAL"
        return "RIGHT" if found == self.expected else "WRONG"


async def questions_about(content, folder, objects=8):
    """Live answers are expected to be the content itself, and indexed ones those of an undisturbed backend."""
    views = {
        space: [name for name, held in within.objects.items() if held.object_type == "views"]
        for space, within in content.spaces.items()
    }
    questions = [Question("list_spaces", {}, set(views))]
    for space, names in views.items():
        listing = {"space": space, "object_type": "views", "limit": 200}
        questions.append(Question("list_objects", listing, set(names)))
    chosen = random.Random(0).sample([(space, name) for space in views for name in views[space]], objects)
    async with rig_for(folder, stand_in(content)) as undisturbed:
        for space, name in chosen:
            view = {"space": space, "technical_name": name}
            questions.append(Question("get_object", view, content.document(space, name)))
            far = view | {"max_depth": 10}
            for tool, arguments in (
                ("search_objects", {"query": name}),
                ("describe_object", view),
                ("get_dependencies", far),
                ("get_dependencies", far | {"direction": "DOWNSTREAM"}),
                ("trace_column", far | {"column": "ID"}),
            ):
                data = await undisturbed.data(tool, **arguments)
                assert not gaps(data), data["gaps"]
                for edge in data.get("edges", ()):
                    resolve(content, edge["evidence"])
                questions.append(Question(tool, arguments, _ESSENCE[tool](data)))
    return questions


class Load:
    """Asks each Question of `tools`, or each Case of the soak of its callers."""

    def __init__(self, questions):
        self.verdicts = Counter()
        self.mistakes = []
        self._questions = questions
        self._chance = random.Random(0)

    async def ask(self, tools, question, **more):
        verdict, reply = await question.ask(tools, **more)
        self.verdicts[verdict] += 1
        if verdict in _MISTAKES:
            self.mistakes.append((verdict, question, reply))
        return verdict, reply

    @contextlib.asynccontextmanager
    async def on(self, tools, callers=4, refreshing=0.05):
        """Some calls refresh, so that the index is written as well as read."""
        stop = asyncio.Event()

        async def call():
            while not stop.is_set():
                question = self._chance.choice(self._questions)
                refresh = question.can_refresh and self._chance.random() < 3 * refreshing
                await self.ask(tools, question, **({"refresh": True} if refresh else {}))

        async with asyncio.TaskGroup() as group:
            for _ in range(callers):
                group.create_task(call())
            yield
            stop.set()

    async def calls(self, count):
        """Wait until `count` more calls have been answered."""
        goal = self.verdicts.total() + count
        await eventually(lambda: self.verdicts.total() >= goal, 90)

    async def recovers(self, tools, seconds=60):
        """Every question comes to be answered rightly and completely, and no answer so far was a mistake."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + seconds
        for question in self._questions:
            for attempt in itertools.count():
                verdict, reply = await self.ask(tools, question)
                assert not self.mistakes, self.mistakes[0]
                if verdict == "RIGHT":
                    break
                assert loop.time() < deadline, (question, reply)
                await asyncio.sleep(min(attempt, 10) * 0.02)
