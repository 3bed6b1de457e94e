"""`doctor`: each step that a read depends on, in order, stopping at the first that fails."""

import asyncio
import contextlib
import platform
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from typing import TextIO

import click
import msgspec

from datasphere_api.plain import spellings
from datasphere_api.tools import USE
from datasphere_api.v1.common_pb2 import ObjectType
from sap_backend.access.authenticator import open_authenticator
from sap_backend.access.caller import LOCAL_USER
from sap_backend.commands.choice import chosen_environments
from sap_backend.domain.errors import (
    BackendError,
    NotFound,
    PermissionDenied,
    Rejected,
    SetupRequired,
    TimedOut,
    TooLarge,
    Unsupported,
)
from sap_backend.environments.files import FilesEnvironment
from sap_backend.projects.checks import project_problems
from sap_backend.rpc.handler import new_call
from sap_backend.rpc.listening import server_tls
from sap_backend.sap.catalog import catalog_spaces
from sap_backend.sap.cli.install import find_cli, find_node
from sap_backend.sap.client import decode
from sap_backend.sap.repository import EXACT_JSON, Repository
from sap_backend.sap.tenant import Tenant
from sap_backend.settings import load_settings, settings_file
from sap_backend.sources.folder import FolderSource
from sap_backend.startup.backend import Backend, open_backend

_SPACES_TRIED = 5
_PROJECT_PATIENCE_SECONDS = 600
_WITHHELD = (Unsupported, PermissionDenied, NotFound, Rejected, TooLarge)


class _Stop(Exception):
    """A step that the later ones depend on has failed."""


@dataclass
class _Check:
    finding: str = ""
    """Goes into the report, so it holds versions and counts but no name."""
    aside: str = ""
    """For the terminal only."""


class _Checklist:
    def __init__(self) -> None:
        self.failed = False
        self.report = [
            f"datasphere-mcp {version('datasphere-mcp')}, Python {platform.python_version()}, {platform.system()}"
        ]

    @contextlib.contextmanager
    def check(self, title: str, without_it: str = "") -> Iterator[_Check]:
        """With `without_it`, the tenant may withhold this, and that text says what it costs."""
        check, started = _Check(), time.monotonic()
        try:
            yield check
        except (BackendError, TimeoutError) as raised:
            error = (
                raised if isinstance(raised, BackendError) else TimedOut("The tenant did not answer in time.")
            )
            tolerated = bool(without_it) and isinstance(error, _WITHHELD)
            line = f"{'note' if tolerated else 'FAIL'}  {title}: {error.code}"
            self.report.append(line)
            click.secho(line, fg="yellow" if tolerated else "red")
            click.echo(f"      {error.message} {without_it if tolerated else ''}".rstrip())
            if not tolerated:
                self.failed = True
                raise _Stop from None
        else:
            line = f"ok    {title}" + (f": {check.finding}" if check.finding else "")
            self.report.append(f"{line} ({(time.monotonic() - started) * 1000:.0f} ms)")
            click.echo(line + (f" ({check.aside})" if check.aside else ""))


async def examine(
    environ: Mapping[str, str], environment: str | None, space: str | None, report: TextIO | None
) -> bool:
    """Whether every necessary step passed."""
    checks = _Checklist()
    path = settings_file(environ)
    click.echo(f"Settings file: {path}" + ("" if path.exists() else " (not there)"))
    try:
        async with contextlib.AsyncExitStack() as stack:
            with checks.check("settings") as check:
                backend = await stack.enter_async_context(open_backend(load_settings(environ)))
                await stack.enter_async_context(open_authenticator(backend.settings))
                server_tls(backend.settings)
                environments = chosen_environments(backend, environment)
                check.finding = ", ".join(chosen.name for chosen in environments)
                check.finding += " in the sandbox" if backend.settings.mock_mode else ""
            for part, fault in backend.settings.faults.items() if not environment else ():
                with contextlib.suppress(_Stop), checks.check(f"{part} settings"):
                    raise SetupRequired(fault)
            if any(chosen.has_tenant for chosen in environments):
                await _examine_cli(checks, backend)
            for chosen in environments:
                with contextlib.suppress(_Stop):
                    if isinstance(chosen, FilesEnvironment):
                        await _examine_files(checks, chosen.source)
                    else:
                        await _examine_tenant(checks, chosen.tenant, space)
            if backend.settings.projects_dir and not environment and not checks.failed:
                await _examine_projects(checks, backend)
    except _Stop:
        return False
    finally:
        if report:
            report.write("\n".join(checks.report) + "\n")
    if not checks.failed:
        click.secho("Everything that is needed works.", fg="green")
    return not checks.failed


async def _examine_cli(checks: _Checklist, backend: Backend) -> None:
    with checks.check("Node.js") as check:
        check.finding = ".".join(map(str, (await asyncio.to_thread(find_node)).version))
    with checks.check("SAP's CLI") as check:
        package = find_cli(backend.settings.cli_entry).with_name("package.json")
        check.finding = msgspec.json.decode(package.read_bytes()).get("version", "")


async def _examine_files(checks: _Checklist, folder: FolderSource) -> None:
    with checks.check("FILES") as check:
        await folder.rescan()
        spaces = folder.catalog.spaces.values()
        objects = [found for space in spaces for found in space.objects.values()]
        check.finding = f"{len(objects)} objects in {len(spaces)} spaces"
        faults = [problem.detail for space in spaces for problem in space.problems]
        faults += [f"{found.definition.name}: {found.conflict.detail}" for found in objects if found.conflict]
        if faults:
            raise SetupRequired(" ".join(faults))


async def _examine_tenant(checks: _Checklist, tenant: Tenant, space: str | None) -> None:
    connection, user = tenant.connection, tenant.user
    name, repository = connection.name, user.repository
    with checks.check(f"{name} access token") as check:
        await user.sign_in.access_token()
        check.finding = connection.settings.auth_mode
    with checks.check(f"{name} CLI commands"):
        await connection.pool.plan("objects views read", {"--space": "S", "--technical-name": "V"})
    with checks.check(f"{name} list spaces") as check:
        spaces = [entry.name for entry in await tenant.list_spaces() if connection.allows(entry.name)]
        check.finding = f"{len(spaces)} by {connection.settings.spaces_backend}"
        unlisted = sorted((connection.settings.spaces or set()) - set(spaces))
        if unlisted and connection.settings.spaces_backend == "cli":
            raise NotFound(
                f"DSP_{name}_SPACES names {', '.join(unlisted)}, which the SAP user does not see. "
                "Space ids are case-sensitive."
            )
        spaces = [space] if space else spaces or sorted(connection.settings.spaces or ())
        if not spaces:
            raise NotFound("The SAP user sees no space. Give it a scoped role for the spaces to read.")
        if not connection.allows(spaces[0]):
            raise PermissionDenied(f"DSP_{name}_SPACES does not allow {space}.")
    with checks.check(f"{name} list objects") as check:
        check.aside = space = await _space_with_objects(repository, spaces)

    example = None
    for kind, words in spellings(ObjectType.DESCRIPTOR).items():
        object_type = ObjectType.ValueType(kind)
        essential = words in ("views", "local-tables")
        with checks.check(
            f"{name} read {words}", "" if essential else f"Answers will not cover {words}."
        ) as check:
            listed = await repository.list_objects(space, object_type)
            check.finding = f"{len(listed)} listed"
            if listed:
                decode(
                    await repository.read_object(space, object_type, listed[0].technical_name),
                    words,
                    EXACT_JSON,
                )
                check.finding += ", one read" + ("" if listed[0].changed_on else ", no changedOn")
                example = listed[0].technical_name if essential else example
    if example:
        with checks.check(f"{name} bulk read", "The index will read objects one by one, which takes longer."):
            if example not in decode(await repository.read_many(space, [example]), space, EXACT_JSON).get(
                "definitions", ()
            ):
                raise Unsupported("The export lacks the object.")
    with checks.check(f"{name} consumption catalog", "Exposure and rows cannot be read.") as check:
        check.finding = f"{len(await catalog_spaces(user.client))} spaces"


async def _examine_projects(checks: _Checklist, backend: Backend) -> None:
    catalog = await backend.projects.load_whole()
    projects = catalog.projects.values()
    if any(project.agents for project in projects):
        with checks.check("language model", "No ask_ tool is listed.") as check:
            if not backend.model:
                raise Unsupported("DSP_MODEL_BASE_URL and DSP_MODEL_NAME are not set.")
            await backend.model.complete([{"role": "user", "content": "Reply with the word OK."}], [])
    with checks.check("projects") as check:
        call = new_call(backend, LOCAL_USER, USE, time.monotonic() + _PROJECT_PATIENCE_SECONDS)
        if found := [problem async for problem in project_problems(call, catalog)]:
            raise SetupRequired("\n      ".join(found))
        check.finding = str(len(projects))


async def _space_with_objects(repository: Repository, spaces: list[str]) -> str:
    denials = []
    readable = []
    for space in spaces[:_SPACES_TRIED]:
        try:
            if await repository.list_objects(space, ObjectType.OBJECT_TYPE_VIEWS):
                return space
            readable.append(space)
        except PermissionDenied as denial:
            denials.append(denial)
    if not readable:
        raise denials[0]
    return readable[0]
