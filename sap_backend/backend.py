"""Creates everything that a running backend holds, and closes it again."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import SecretStr

from sap_backend.index.index import Index
from sap_backend.masking import KnownSecrets
from sap_backend.runtime.chats import Chats
from sap_backend.runtime.language_model import LanguageModel
from sap_backend.runtime.projects import Projects
from sap_backend.sap.cli.gate import open_gate
from sap_backend.sap.cli.pool import PoolLimits
from sap_backend.sap.connection import Connection, Shared, connect
from sap_backend.sap.http import open_http_client
from sap_backend.settings import Settings, TenantSettings
from sap_backend.state import private_folder, scratch_folder

SANDBOX_WARNING = "Sandbox: this data is synthetic, and no real tenant was asked."
_SANDBOX_PROJECTS = Path(__file__).parent / "sandbox" / "projects"


class Tenant:
    def __init__(self, connection: Connection, index_max_age: float) -> None:
        self.name = connection.name
        self.connection = connection
        self._index_max_age = index_max_age
        self._indexes: dict[str, Index] = {}

    @property
    def index(self) -> Index:
        """The index of whoever is signed in now. Another SAP user may see less."""
        identity = self.connection.sign_in.identity()
        if identity not in self._indexes:
            self._indexes[identity] = Index(self.connection, identity, self._index_max_age)
        return self._indexes[identity]

    async def close(self) -> None:
        await asyncio.gather(*(index.close() for index in self._indexes.values()))


@dataclass(frozen=True, slots=True)
class Backend:
    settings: Settings
    tenants: dict[str, Tenant]
    known_secrets: KnownSecrets
    projects: Projects
    chats: Chats
    model: LanguageModel | None

    @property
    def warnings(self) -> list[str]:
        """What every reply says."""
        return [SANDBOX_WARNING] if self.settings.mock_mode else []


@contextlib.asynccontextmanager
async def open_backend(settings: Settings, limits: PoolLimits | None = None) -> AsyncIterator[Backend]:
    """Raises: SetupRequired"""
    if settings.mock_mode:
        own = {"state_dir": private_folder(settings.state_dir, "sandbox")}
        settings = settings.model_copy(
            update=own | {"projects_dir": settings.projects_dir or _SANDBOX_PROJECTS}
        )
    async with contextlib.AsyncExitStack() as stack:
        shared = Shared(
            settings,
            KnownSecrets(),
            await stack.enter_async_context(open_gate()),
            stack.enter_context(scratch_folder(settings.state_dir)),
            limits or PoolLimits(workers=settings.cli_workers),
        )
        if settings.token_key:
            shared.known_secrets.add(settings.token_key.get_secret_value())
        connections = [connect(name, tenant, shared) for name, tenant in settings.tenants.items()]
        if settings.mock_mode:
            connections = [_connect_to_sandbox(name, shared) for name in ("DEV", "PRD")]
        tenants = {}
        for connecting in connections:
            tenant = Tenant(await stack.enter_async_context(connecting), settings.index_max_age_seconds)
            stack.push_async_callback(tenant.close)
            tenants[tenant.name] = tenant
        model = None
        if settings.model_base_url:
            http = await stack.enter_async_context(open_http_client(settings))
            model = LanguageModel(settings, http, shared.known_secrets)
        chats = Chats(settings.state_dir, settings.chat_days)
        yield Backend(settings, tenants, shared.known_secrets, Projects(settings.projects_dir), chats, model)


@contextlib.asynccontextmanager
async def _connect_to_sandbox(name: str, shared: Shared) -> AsyncIterator[Connection]:
    from sap_backend.sandbox import SandboxTenant, company, serve_tenant  # A real backend never loads it.

    stand_in = SandboxTenant(company("DEV" if name == "DEV" else "PRD"))
    # Nobody should wait for a made-up tenant.
    stand_in.behaviour.requests_per_minute = None
    async with serve_tenant(stand_in) as served:
        settings = TenantSettings(
            base_url=served.origin,
            token_url=served.token_url,
            client_id=SecretStr(stand_in.client_id),
            client_secret=SecretStr(stand_in.client_secret),
            refresh_token=SecretStr(stand_in.refresh_token),
            requests_per_minute=60_000,
        )
        async with connect(name, settings, shared, served.ca_pem) as connection:
            yield connection
