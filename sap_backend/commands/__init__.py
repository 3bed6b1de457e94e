"""The `datasphere-backend` command. Each subcommand imports what it needs, so that none waits for the others' code."""

import asyncio
import logging
import os
from collections.abc import Coroutine
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from datasphere_api.command_line import Commands
from datasphere_api.loading import begin_loading
from datasphere_api.plain import spellings
from datasphere_api.tools import INSPECT, USE
from datasphere_api.v1.common_pb2 import Environment
from sap_backend.domain.errors import BackendError
from sap_backend.domain.ids import TENANT_NAMES

if TYPE_CHECKING:
    from sap_backend.settings import Settings

_T = TypeVar("_T")

_ENVIRONMENT = click.Choice(list(spellings(Environment.DESCRIPTOR).values()), case_sensitive=False)


class _Commands(Commands):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BackendError as error:
            raise click.ClickException(error.message) from None


def _run_quietly(command: Coroutine[Any, Any, _T]) -> _T:
    from sap_backend.plumbing.logs import configure_logging

    configure_logging(logging.ERROR)
    return asyncio.run(command)


def _settings() -> "Settings":
    from sap_backend.settings import load_settings

    return load_settings(os.environ)


@click.group(cls=_Commands)
@click.version_option(package_name="datasphere-mcp")
def main() -> None:
    """Holds the SAP Datasphere credentials and serves read-only gRPC."""


@main.command()
@click.option("--private", is_flag=True, hidden=True, help="Serve the frontend that started this process.")
@click.option("--listen", help="HOST:PORT or unix:PATH, or several with commas. Default: DSP_LISTEN.")
def serve(private: bool, listen: str | None) -> None:
    """Serve gRPC to the callers that the policy names."""
    begin_loading()
    from sap_backend.commands import serving
    from sap_backend.plumbing.logs import configure_logging

    configure_logging()
    environ = dict(os.environ) | ({"DSP_LISTEN": listen} if listen else {})
    asyncio.run(serving.serve_privately() if private else serving.serve_shared(environ))


@main.command("api-key")
@click.argument("name")
@click.option("--environment", "environments", type=_ENVIRONMENT, multiple=True, help="May be repeated.")
@click.option("--space", "spaces", multiple=True, help="May be repeated.")
@click.option("--all-spaces", is_flag=True, help="Every space, also those made later.")
@click.option(
    "--scope",
    "scopes",
    type=click.Choice([INSPECT, USE]),
    multiple=True,
    default=[INSPECT],
    show_default=True,
)
@click.option("--access-tag", "access_tags", multiple=True, help="May be repeated.")
@click.option("--group", "groups", multiple=True, help="Give the key this group's grants. May be repeated.")
@click.option("--expires", type=click.DateTime(["%Y-%m-%d"]), help="The last day on which it works, in UTC.")
@click.option("--policy", type=click.Path(dir_okay=False, path_type=Path), help="Default: DSP_POLICY_FILE.")
def api_key(
    name: str,
    spaces: tuple[str, ...],
    all_spaces: bool,
    groups: tuple[str, ...],
    expires: datetime | None,
    policy: Path | None,
    **grant: tuple[str, ...],
) -> None:
    """Print a new API key, and add its hash and rights to the policy file."""
    from sap_backend.access.caller import EVERY
    from sap_backend.commands.api_key import add_api_key
    from sap_backend.plumbing.yaml_files import listed

    if spaces and all_spaces:
        raise click.UsageError("Give --space or --all-spaces, not both.")
    if expires and expires.date() < datetime.now(UTC).date():
        raise click.UsageError("--expires is in the past.")
    if not grant["environments"] and (grant["access_tags"] or grant["scopes"] != (INSPECT,)):
        raise click.UsageError("--scope and --access-tag belong to a grant, so they need --environment.")
    grant["spaces"] = (EVERY,) if all_spaces else tuple(name for given in spaces for name in listed(given))
    grant["access_tags"] = tuple(tag for given in grant["access_tags"] for tag in listed(given))
    if bool(grant["environments"]) != bool(grant["spaces"]) or not (grant["spaces"] or groups):
        raise click.UsageError(
            "Say what the key may read: --environment with --space or --all-spaces, or --group."
        )
    if not (policy := policy or _settings().policy_file):
        raise click.UsageError("Name the policy file with --policy or DSP_POLICY_FILE.")
    click.echo(add_api_key(policy, name, groups, expires.date() if expires else None, grant))
    click.echo(f"Added {name} to {policy}. The key is not stored, so keep it now.", err=True)


@main.command()
def setup() -> None:
    """Install the pinned version of SAP's CLI, under SAP's licence."""
    from sap_backend.sap.cli.install import install_cli

    click.echo(f"SAP's CLI is at {install_cli()}")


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
    from sap_backend.commands.login import login as log_in

    _run_quietly(log_in(_settings(), environment, port, not no_browser))


@main.command()
@click.argument("environment", type=_ENVIRONMENT, required=False)
@click.option("--space", help="The space to try reads in. Default: the first that holds an object.")
@click.option(
    "--report", type=click.File("w", "utf-8"), help="Also write the results, with no secret and no name."
)
def doctor(environment: str | None, space: str | None, report: Any) -> None:
    """Check the settings, Node, SAP's CLI, the sign-in and each kind of read."""
    from sap_backend.commands.doctor import examine

    if not _run_quietly(examine(os.environ, environment, space, report)):
        raise SystemExit(1)


@main.command()
@click.argument("environment", type=_ENVIRONMENT, required=False)
@click.option("--space", "spaces", multiple=True, help="Only this space. May be repeated.")
def index(environment: str | None, spaces: tuple[str, ...]) -> None:
    """Fill or recheck the index ahead of the first question."""
    from sap_backend.commands import fill_index

    if not _run_quietly(fill_index.fill(_settings(), environment, spaces)):
        raise SystemExit(1)


@main.command()
@click.argument("environment", type=_ENVIRONMENT)
@click.argument("target", type=click.Path(path_type=Path))
@click.option("--space", "spaces", multiple=True, help="Only this space. May be repeated.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["files", "openlineage"]),
    default="files",
    show_default=True,
    help="A JSON file for each object in the folder TARGET, or OpenLineage events in the file TARGET.",
)
@click.option("--namespace", help="For OpenLineage. Default: datasphere:// and the tenant's host.")
def export(environment: str, target: Path, spaces: tuple[str, ...], form: str, namespace: str | None) -> None:
    """Write the masked definitions for git, or their lineage for a data catalog."""
    from sap_backend.commands.export_command import export_to

    as_events = form == "openlineage"
    if namespace and not as_events:
        raise click.UsageError("--namespace needs --format openlineage.")
    if target.exists() and not (target.is_file() if as_events else target.is_dir()):
        raise click.UsageError(f"With --format {form}, TARGET is a {'file' if as_events else 'folder'}.")
    if not _run_quietly(export_to(_settings(), environment, target, spaces, as_events, namespace)):
        raise SystemExit(1)


_tenant_option = click.option(
    "--environment", type=click.Choice(TENANT_NAMES, case_sensitive=False), help="Default: all."
)


@main.group()
def links() -> None:
    """List and revoke callers' linked SAP accounts."""


@links.command("list")
@_tenant_option
def list_links(environment: str | None) -> None:
    """Print each link, with tabs between its fields."""
    from sap_backend.commands.linked_accounts import print_links

    print_links(_settings(), environment)


@links.command()
@click.argument("caller", required=False)
@_tenant_option
@click.option("--all", "everyone", is_flag=True, help="Every caller's link.")
def revoke(caller: str | None, environment: str | None, everyone: bool) -> None:
    """Erase the links of CALLER, which is a caller or an SAP user as `links list` names them."""
    from sap_backend.commands.linked_accounts import revoke_links

    if bool(caller) == everyone:
        raise click.UsageError("Name a caller, or give --all.")
    revoke_links(_settings(), environment, caller)
