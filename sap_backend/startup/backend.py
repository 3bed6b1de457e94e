"""The one place that wires settings, connections, indexes and projects together."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import SecretStr

from datasphere_api.linking import CALLBACK_PATH
from sap_backend.environments.environment import Environment, TenantEnvironment
from sap_backend.environments.files import FilesEnvironment
from sap_backend.history.store import History
from sap_backend.plumbing.masking import KnownSecrets
from sap_backend.plumbing.state_folder import private_folder, scratch_folder
from sap_backend.projects.catalog import ProjectLoader
from sap_backend.projects.chats import Chats
from sap_backend.projects.language_model import LanguageModel
from sap_backend.sap.cli.gate import open_gate
from sap_backend.sap.cli.pool import PoolLimits, WorkerPool
from sap_backend.sap.http import open_http_client
from sap_backend.sap.tenant import BackendResources, Tenant, open_tenant
from sap_backend.settings import Settings, TenantSettings

SANDBOX_WARNING = "Sandbox: this data is synthetic, and no real tenant was asked."
_SANDBOX_PROJECTS = Path(__file__).parents[1] / "sandbox" / "projects"


@dataclass(frozen=True, slots=True)
class Backend:
    settings: Settings
    environments: dict[str, Environment]
    known_secrets: KnownSecrets
    projects: ProjectLoader
    chats: Chats
    model: LanguageModel | None

    @property
    def tenants(self) -> dict[str, Tenant]:
        return {name: held.tenant for name, held in self.environments.items() if held.has_tenant}

    @property
    def warnings(self) -> list[str]:
        """What every reply says."""
        return [SANDBOX_WARNING] if self.settings.mock_mode else []


@contextlib.asynccontextmanager
async def open_backend(
    settings: Settings, limits: PoolLimits | None = None, cli: WorkerPool | None = None
) -> AsyncIterator[Backend]:
    """With `cli`, it starts no CLI workers of its own. Raises: SetupRequired"""
    if settings.mock_mode:
        own = {"state_dir": private_folder(settings.state_dir, "sandbox")}
        settings = settings.model_copy(
            update=own | {"projects_dir": settings.projects_dir or _SANDBOX_PROJECTS}
        )
    async with contextlib.AsyncExitStack() as stack:
        known_secrets = KnownSecrets()
        if settings.token_key:
            known_secrets.add(settings.token_key.get_secret_value())
        environments: dict[str, Environment] = {}
        if settings.mock_mode or settings.tenants:
            shared = BackendResources(
                settings,
                known_secrets,
                await stack.enter_async_context(open_gate()),
                stack.enter_context(scratch_folder(settings.state_dir)),
                limits or PoolLimits(workers=settings.cli_workers),
            )
            environments |= await _open_tenants(stack, shared, cli)
        if settings.files_dir:
            files = FilesEnvironment(settings.files_dir.absolute(), settings)
            stack.push_async_callback(files.close)
            environments[files.name] = files
        model = None
        if settings.model_base_url:
            http = await stack.enter_async_context(open_http_client(settings))
            model = LanguageModel(settings, http, known_secrets)
        chats = Chats(settings.state_dir, settings.chat_days)
        yield Backend(
            settings, environments, known_secrets, ProjectLoader(settings.projects_dir), chats, model
        )


async def _open_tenants(
    stack: contextlib.AsyncExitStack, shared: BackendResources, cli: WorkerPool | None
) -> dict[str, Environment]:
    settings = shared.settings
    environments: dict[str, Environment] = {}
    for name in ("DEV", "PRD") if settings.mock_mode else settings.tenants:
        if settings.mock_mode:
            history = History(shared.scratch, name, settings.history_days)
            tenant = await stack.enter_async_context(_open_sandbox(name, shared, cli))
            cli = tenant.connection.pool  # Both sandboxes have the same commands.
        else:
            # By the address alone, so that it outlives a new OAuth client.
            history = History(settings.state_dir, settings.tenants[name].base_url, settings.history_days)
            tenant = await stack.enter_async_context(
                open_tenant(name, settings.tenants[name], shared, cli=cli)
            )
        environments[name] = TenantEnvironment(tenant, history, settings.index_max_age_seconds)
        stack.push_async_callback(environments[name].close)
    return environments


@contextlib.asynccontextmanager
async def _open_sandbox(name: str, shared: BackendResources, cli: WorkerPool | None) -> AsyncIterator[Tenant]:
    # A real backend never loads it.
    from sap_backend.sandbox import SandboxTenant, company, company_users, serve_tenant
    from sap_backend.startup.sandbox_history import give_a_past

    stand_in = SandboxTenant(company("DEV" if name == "DEV" else "PRD"))
    give_a_past(name, stand_in.content, shared.scratch)
    # Nobody should wait for a made-up tenant.
    stand_in.behaviour.requests_per_minute = None
    stand_in.add_users(*company_users())
    link_client, link_url = stand_in.link_client, shared.settings.link_url
    link_client.redirect_uri = f"{link_url}{CALLBACK_PATH}"
    async with serve_tenant(stand_in) as served:
        settings = TenantSettings(
            base_url=served.origin,
            token_url=served.token_url,
            client_id=SecretStr(stand_in.client_id),
            client_secret=SecretStr(stand_in.client_secret),
            refresh_token=SecretStr(stand_in.refresh_token),
            requests_per_minute=60_000,
            rows=name in shared.settings.sandbox_rows,
            link_client_id=link_client.id if link_url else None,
            link_client_secret=SecretStr(link_client.secret),
        )
        async with open_tenant(name, settings, shared, served.ca_pem, cli) as tenant:
            yield tenant
