"""The one place that wires settings, connections, indexes and projects together."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass

from sap_backend.environments.environment import Environment, TenantEnvironment
from sap_backend.environments.files import FilesEnvironment
from sap_backend.history.store import History
from sap_backend.plumbing.masking import KnownSecrets
from sap_backend.plumbing.windows import as_spelled_on_disk
from sap_backend.projects.catalog import ProjectLoader
from sap_backend.projects.chats import Chats
from sap_backend.projects.language_model import LanguageModel
from sap_backend.sap.cli.pool import PoolLimits, WorkerPool
from sap_backend.sap.http import open_http_client
from sap_backend.sap.tenant import Tenant
from sap_backend.settings import Settings
from sap_backend.startup.tenants import OpenTenants, open_tenants

SANDBOX_WARNING = "Sandbox: this data is synthetic, and no real tenant was asked."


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
    async with open_tenants(settings, limits, cli) as tenants, backend_on(tenants) as backend:
        yield backend


@contextlib.asynccontextmanager
async def backend_on(tenants: OpenTenants) -> AsyncIterator[Backend]:
    """Raises: SetupRequired"""
    settings, known_secrets = tenants.settings, tenants.known_secrets
    async with contextlib.AsyncExitStack() as stack:
        environments: dict[str, Environment] = {}
        for name, tenant in tenants.by_name.items():
            history = _history_of(name, tenants)
            environments[name] = TenantEnvironment(tenant, history, settings.index_max_age_seconds)
            stack.push_async_callback(environments[name].close)
        if settings.files_dir:
            files = FilesEnvironment(as_spelled_on_disk(settings.files_dir), settings)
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


def _history_of(name: str, tenants: OpenTenants) -> History:
    settings = tenants.settings
    if settings.mock_mode:
        assert tenants.scratch
        return History(tenants.scratch, name, settings.history_days)
    # By the address alone, so that it outlives a new OAuth client.
    return History(settings.state_dir, settings.tenants[name].base_url, settings.history_days)
