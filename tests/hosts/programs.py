"""Real MCP hosts, each with a scripted model that speaks its provider's protocol and notes what it is shown."""

import json
import os
import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response

from sap_backend.plumbing.loopback import serve_on_loopback
from tests.support.rig import run

_PROGRAMS = Path(__file__).parent / "node_modules/.bin"
_MANUAL = Path(__file__).parents[2] / "docs/clients.md"


@dataclass(frozen=True)
class Argument:
    name: str
    required: bool
    choices: tuple
    description: str


def arguments_in(schema):
    """Those of nested objects too."""
    for name, inner in schema.get("properties", {}).items():
        element = inner.get("items", inner)
        choices = tuple(element.get("enum", ()))
        yield Argument(name, name in schema.get("required", ()), choices, inner.get("description", ""))
        yield from arguments_in(element)


@dataclass
class Seen:
    """What reached the model."""

    tools: dict = field(default_factory=dict)
    """The description and the arguments, by server and tool."""
    results: list = field(default_factory=list)


class Host:
    """`conversation` is the model: it yields what it says, and is sent the host's next request."""

    hides_app_tools = False

    def __init__(self, home, **variables):
        self.home = home
        self.seen = Seen()
        self.environment = {"HOME": str(home), "PATH": os.environ["PATH"]} | variables

    def documented_servers(self):
        """The manual's entries for a desktop server and for a shared one."""
        section = _MANUAL.read_text("utf-8").partition(f"\n## {self.heading}\n")[2].partition("\n## ")[0]
        blocks = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)
        return [self.servers_in(block)["datasphere"] for block in blocks]

    async def ask(self, servers, calls):
        """Run the host once. Its model looks at the tools, and makes each (server, tool, arguments) in turn."""
        model = self.conversation(servers, calls)
        next(model)
        failures = []

        async def app(scope, receive, send):
            try:
                events = self.events(model.send(await Request(scope, receive).json()))
            except Exception as failure:  # A host would repeat its request for minutes after an error.
                failures.append(failure)
                events = self.events(self.last_word)
            stream = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
            await Response(stream, media_type="text/event-stream")(scope, receive, send)

        work = self.home / "work"
        work.mkdir(parents=True)
        async with serve_on_loopback(app) as port:
            program, *arguments = self.configure(servers, f"http://127.0.0.1:{port}")
            code, printed, said = await run(_PROGRAMS / program, *arguments, env=self.environment, cwd=work)
        if failures:
            raise AssertionError(said) from failures[0]
        assert (code, printed.strip(), len(self.seen.results)) == (0, "Done.", len(calls)), said
        return self.seen

    def save(self, path, text):
        (self.home / path).parent.mkdir(exist_ok=True)
        (self.home / path).write_text(text, "utf-8")


class Gemini(Host):
    heading = "Gemini CLI"
    last_word = {"text": "Done."}  # noqa: RUF012

    def servers_in(self, block):
        return json.loads(block)["mcpServers"]

    def configure(self, servers, model_url):
        settings = {
            "mcpServers": servers,
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            # After thirty turns it would ask a second model whether the first is stuck.
            "model": {"disableLoopDetection": True},
        }
        self.save(".gemini/settings.json", json.dumps(settings))
        self.save(".gemini/trustedFolders.json", json.dumps({str(self.home): "TRUST_FOLDER"}))
        self.environment |= {"GEMINI_API_KEY": "none", "GOOGLE_GEMINI_BASE_URL": model_url}
        return "gemini", "--model", "gemini-2.5-flash", "--prompt", "Go."

    def events(self, part):
        return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]

    def conversation(self, servers, calls):
        request = yield
        for tool in request["tools"][0]["functionDeclarations"]:
            if named := re.fullmatch(r"mcp_([^_]+)_(.+)", tool["name"]):
                arguments = set(arguments_in(tool["parametersJsonSchema"]))
                # Gemini CLI adds this one to every tool, and keeps its value to itself.
                ours = {argument for argument in arguments if argument.name != "wait_for_previous"}
                self.seen.tools[named.groups()] = tool["description"], ours
        for server, tool, arguments in calls:
            request = yield {"functionCall": {"name": f"mcp_{server}_{tool}", "args": arguments}}
            (part,) = request["contents"][-1]["parts"]
            (text,) = part["functionResponse"]["response"].values()
            self.seen.results.append(re.sub(r"^<untrusted_context.*>\n|\n</untrusted_context>$", "", text))
        yield self.last_word


class _Codex(Host):
    heading = "Codex CLI"
    hides_app_tools = True
    last_word = {  # noqa: RUF012
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": "Done."}],
    }

    def servers_in(self, block):
        return tomllib.loads(block)["mcp_servers"]

    def configure(self, servers, model_url):
        tables = {
            "analytics": {"enabled": False},
            "features": {"plugins": False},  # They are fetched from the internet.
            "model_providers.scripted": {"name": "scripted", "base_url": f"{model_url}/v1"},
            **{f"mcp_servers.{name}": entry for name, entry in servers.items()},
        }
        lines = ['model_provider = "scripted"', "check_for_update_on_startup = false"]
        for name, table in tables.items():
            lines += [f"[{name}]", *(f"{key} = {json.dumps(value)}" for key, value in table.items())]
        self.save(".codex/config.toml", "\n".join(lines))
        return "codex", "exec", "--strict-config", "--skip-git-repo-check", *self.model_flags, "Go."

    def events(self, item):
        return [
            {"type": "response.output_item.done", "item": item | {"call_id": os.urandom(8).hex()}},
            {"type": "response.completed", "response": {"id": os.urandom(8).hex()}},
        ]


class CodexWithScripts(_Codex):
    """Its default model, which reads tools as TypeScript and calls them from JavaScript."""

    model_flags = ()

    def conversation(self, servers, calls):
        yield
        for server in servers:
            prefix = f"mcp__{server}__"
            listed = yield from self._printed(f"ALL_TOOLS.filter(tool => tool.name.startsWith('{prefix}'))")
            for tool in json.loads(listed):
                description, _, declaration = tool["description"].partition("```ts")
                name = tool["name"].removeprefix(prefix)
                self.seen.tools[server, name] = description, set(_declared_arguments(declaration))
        for server, tool, arguments in calls:
            call = f"await tools.mcp__{server}__{tool}({json.dumps(arguments)})"
            self.seen.results.append((yield from self._printed(f"({call}).content[0].text")))
        yield self.last_word

    def _printed(self, expression):
        request = yield {"type": "custom_tool_call", "name": "exec", "input": f"text({expression})"}
        while cell := re.search(r"Script running with cell ID (\w+)", str(request["input"][-1]["output"])):
            arguments = json.dumps({"cell_id": cell[1]})
            request = yield {"type": "function_call", "name": "wait", "arguments": arguments}
        _status, printed = request["input"][-1]["output"]
        return printed["text"]


def _declared_arguments(typescript):
    for comment, name, optional, kind in re.findall(r"(?:// (.*)\n)?\s*\b(\w+)(\??): ([^;{\n]*)", typescript):
        if name not in ("tools", "args", "key"):
            yield Argument(name, not optional, tuple(re.findall(r'"(.*?)"', kind)), comment)


class CodexWithFunctions(_Codex):
    """An older model, which searches for tools and calls them as functions."""

    model_flags = ("--model", "gpt-5.5")

    def conversation(self, servers, calls):
        yield
        search = {"query": " ".join(servers), "limit": 100}
        request = yield {"type": "tool_search_call", "execution": "client", "arguments": search}
        for namespace in request["input"][-1]["tools"]:
            if (server := namespace["name"].removeprefix("mcp__")) in servers:
                for tool in namespace["tools"]:
                    arguments = set(arguments_in(tool["parameters"]))
                    self.seen.tools[server, tool["name"]] = tool["description"], arguments
        for server, tool, arguments in calls:
            call = {"namespace": f"mcp__{server}", "name": tool, "arguments": json.dumps(arguments)}
            request = yield {"type": "function_call", **call}
            output = request["input"][-1]["output"]
            text = output if isinstance(output, str) else "".join(part["text"] for part in output)
            self.seen.results.append(text.partition("Output:")[2].lstrip())
        yield self.last_word


HOSTS = (Gemini, CodexWithScripts, CodexWithFunctions)
