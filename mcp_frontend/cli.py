"""The `datasphere-mcp` command. Heavy imports wait until the backend has been started, so both load at once."""

import asyncio
import contextlib
import os
from collections.abc import Iterator

import click

from mcp_frontend.environment import FrontendSettings, read_environment
from mcp_frontend.private_backend import PrivateBackend


@contextlib.contextmanager
def _backend(show_log: bool = True) -> Iterator[tuple[FrontendSettings, PrivateBackend | None]]:
    settings = read_environment(os.environ)
    if settings.backend_address:
        yield settings, None
    else:
        with contextlib.closing(PrivateBackend(show_log)) as private:
            yield settings, private


@click.group(invoke_without_command=True)
@click.version_option(package_name="datasphere-mcp")
@click.pass_context
def main(context: click.Context) -> None:
    """Read-only MCP tools for SAP Datasphere. With no command, serves them over stdio."""
    if context.invoked_subcommand:
        return
    with _backend() as (settings, private):
        from mcp_frontend.server import Frontend, serve_stdio

        asyncio.run(serve_stdio(Frontend(settings, private)))


@main.command()
@click.argument("tool", required=False)
@click.argument("pairs", nargs=-1, metavar="[KEY=VALUE]...")
@click.option("--json", "as_json", is_flag=True, help="Print the reply as JSON.")
@click.option("--verbose", is_flag=True, help="Show the log.")
def call(tool: str | None, pairs: tuple[str, ...], as_json: bool, verbose: bool) -> None:
    """Call one tool. Without one, list the tools. Exits with 1 if the call fails."""
    if not tool:
        from mcp_frontend.shell.command import print_tools

        print_tools()
        return
    with _backend(verbose) as (settings, private):
        from mcp_frontend.shell.command import call_from_shell

        if not asyncio.run(call_from_shell(settings, private, tool, pairs, as_json, verbose)):
            raise SystemExit(1)
