"""The `datasphere-backend` command."""

import asyncio
import logging
import os
from collections.abc import Coroutine
from pathlib import Path
from typing import Any, TypeVar

import click

from datasphere_api.plain import spellings
from datasphere_api.v1.common_pb2 import Environment
from sap_backend.commands import doctor as doctor_command
from sap_backend.commands import fill_index, serving
from sap_backend.commands import login as login_command
from sap_backend.errors import BackendError
from sap_backend.logs import configure_logging
from sap_backend.sap.cli.install import install_cli
from sap_backend.settings import load_settings

_T = TypeVar("_T")

_ENVIRONMENT = click.Choice(list(spellings(Environment.DESCRIPTOR).values()), case_sensitive=False)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BackendError as error:
            raise click.ClickException(error.message) from None


def _run_quietly(command: Coroutine[Any, Any, _T]) -> _T:
    configure_logging(logging.ERROR)
    return asyncio.run(command)


@click.group(cls=_Commands)
@click.version_option(package_name="datasphere-mcp")
def main() -> None:
    """Holds the SAP Datasphere credentials and serves read-only gRPC."""


@main.command()
@click.option("--private", is_flag=True, hidden=True, help="Serve the frontend that started this process.")
def serve(private: bool) -> None:
    """Serve gRPC."""
    configure_logging()
    asyncio.run(serving.serve_privately())


@main.command()
@click.option("--into", type=click.Path(path_type=Path), help="A new folder. Default: the user's cache.")
def setup(into: Path | None) -> None:
    """Install the pinned version of SAP's CLI, under SAP's licence."""
    click.echo(f"SAP's CLI is at {install_cli(into)}")


@main.command()
@click.argument("environment", type=_ENVIRONMENT, required=False)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8080,
    show_default=True,
    help="The port of the OAuth client's redirect URI.",
)
@click.option("--no-browser", is_flag=True, help="Only print the address to open.")
def login(environment: str | None, port: int, no_browser: bool) -> None:
    """Sign in to a tenant in the browser."""
    _run_quietly(login_command.login(load_settings(os.environ), environment, port, not no_browser))


@main.command()
@click.argument("environment", type=_ENVIRONMENT, required=False)
@click.option("--space", help="The space to try reads in. Default: the first that holds an object.")
@click.option(
    "--report", type=click.File("w", "utf-8"), help="Also write the results, with no secret and no name."
)
def doctor(environment: str | None, space: str | None, report: Any) -> None:
    """Check the settings, Node, SAP's CLI, the sign-in and each kind of read."""
    if not _run_quietly(doctor_command.examine(os.environ, environment, space, report)):
        raise SystemExit(1)


@main.command()
@click.argument("environment", type=_ENVIRONMENT, required=False)
@click.option("--space", "spaces", multiple=True, help="Only this space. May be repeated.")
def index(environment: str | None, spaces: tuple[str, ...]) -> None:
    """Fill or recheck the index ahead of the first question."""
    if not _run_quietly(fill_index.fill(load_settings(os.environ), environment, spaces)):
        raise SystemExit(1)
