"""Our servers as the manual configures them, with a record of what each sends to its host."""

import contextlib
import json
import shlex
from collections import defaultdict

import platformdirs

from mcp_frontend.environment import FrontendSettings
from mcp_frontend.http import HttpOptions, http_app
from mcp_frontend.server import Frontend
from sap_backend.plumbing.loopback import serve_on_loopback
from tests.support.rig import MCP_COMMAND, environment_for


def desktop_variables(folder, settings):
    """A user whose settings, state and SAP CLI are not under HOME, so the host must pass on where they are."""
    (folder / "config/datasphere-mcp").mkdir(parents=True)
    environment_for(folder / "config/datasphere-mcp", settings, ".env")
    return {
        "XDG_CONFIG_HOME": str(folder / "config"),
        "XDG_STATE_HOME": str(folder / "state"),
        "XDG_CACHE_HOME": platformdirs.user_cache_dir(),
    }


def recorded_command(record):
    """`datasphere-mcp`, with a copy of its output in the file `record`."""
    script = record.with_suffix(".sh")
    script.write_text(f'#!/bin/sh\n{shlex.quote(MCP_COMMAND)} "$@" | tee -a {shlex.quote(str(record))}\n')
    script.chmod(0o700)
    return str(script)


@contextlib.asynccontextmanager
async def recorded_http(backend_address):
    """Yield a frontend's origin, and its output by path."""
    output = defaultdict(bytes)
    async with contextlib.aclosing(Frontend(FrontendSettings(backend_address), None)) as frontend:
        app = http_app(frontend, HttpOptions())

        async def recording(scope, receive, send):
            async def note(message):
                output[scope["path"]] += message.get("body", b"") + b"\n" * (not message.get("more_body"))
                await send(message)

            await app(scope, receive, note)

        async with app.router.lifespan_context(recording), serve_on_loopback(recording) as port:
            yield f"http://127.0.0.1:{port}", output


def with_address(entry, url):
    return json.loads(json.dumps(entry).replace("https://mcp.example.com/mcp", url))


def tools_and_replies(output):
    """The tools that a server listed, by name, and the text of each of its results."""
    lines = [line.removeprefix(b"data: ") for line in output.splitlines()]
    results = [json.loads(line).get("result", {}) for line in lines if line.startswith(b"{")]
    tools = {tool["name"]: tool for result in results for tool in result.get("tools", ())}
    return tools, [result["content"][0]["text"] for result in results if "content" in result]
