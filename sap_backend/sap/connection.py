"""Wires up everything that one tenant is reached through."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from sap_backend.errors import PermissionDenied
from sap_backend.masking import KnownSecrets
from sap_backend.sap.budget import RequestBudget, in_background
from sap_backend.sap.cli.gate import DISCOVERY_PATH, Gate
from sap_backend.sap.cli.pool import PoolLimits, WorkerPool
from sap_backend.sap.client import TenantClient, decode
from sap_backend.sap.consumption import Consumption
from sap_backend.sap.http import open_http_client
from sap_backend.sap.oauth import SignIn
from sap_backend.sap.odata import CatalogEntry, catalog_spaces
from sap_backend.sap.repository import EXACT_JSON, Repository
from sap_backend.sap.task_logs import TaskLogs
from sap_backend.settings import Settings, TenantSettings
from sap_backend.state import fingerprint, private_folder


@dataclass(frozen=True, slots=True)
class Connection:
    name: str
    settings: TenantSettings
    folder: Path
    """Holds what belongs to this origin and OAuth client, whatever the environment is called."""
    sign_in: SignIn
    client: TenantClient
    pool: WorkerPool
    repository: Repository
    task_logs: TaskLogs
    consumption: Consumption

    def allows(self, space: str) -> bool:
        return self.settings.spaces is None or space in self.settings.spaces

    async def list_spaces(self) -> list[CatalogEntry]:
        """From the one source that the settings name, before the allow-list."""
        if self.settings.spaces_backend == "catalog":
            return await catalog_spaces(self.client)
        return [CatalogEntry(name) for name in await self.repository.list_spaces()]


@dataclass(frozen=True, slots=True)
class Shared:
    """What all of a backend's connections have in common."""

    settings: Settings
    known_secrets: KnownSecrets
    gate: Gate
    scratch: Path
    limits: PoolLimits


@contextlib.asynccontextmanager
async def connect(
    name: str, tenant: TenantSettings, shared: Shared, sandbox_ca: str | None = None
) -> AsyncIterator[Connection]:
    settings = shared.settings
    # A sandbox has a new address each time, so nothing of it is worth keeping.
    tenants = private_folder(shared.scratch if sandbox_ca else settings.state_dir, "tenants")
    folder = private_folder(tenants, fingerprint(tenant.base_url, tenant.client_id.get_secret_value()))
    token_key = settings.token_key.get_secret_value() if settings.token_key else None

    async with contextlib.AsyncExitStack() as stack:
        http = await stack.enter_async_context(open_http_client(settings, sandbox_ca))
        budget = RequestBudget(folder / "budget", tenant.requests_per_minute)
        stack.callback(budget.close)
        sign_in = SignIn(name, tenant, http, shared.known_secrets, folder, token_key)
        stack.push_async_callback(sign_in.close)
        client = TenantClient(name, tenant.base_url, http, sign_in, budget, shared.known_secrets)

        async def fetch_discovery() -> bytes:
            # A worker starts in a task of its own and serves everyone, even if the index asked for it.
            in_background.set(False)
            what = "the CLI's list of commands"
            try:
                body = await client.get(DISCOVERY_PATH, what)
            except PermissionDenied:
                raise PermissionDenied(
                    f"The {name} tenant denied access to {what}. The OAuth client's purpose must be Interactive "
                    "Usage or Technical User, not API Access, and its user needs a Datasphere role."
                ) from None
            decode(body, what, EXACT_JSON)
            return body

        pool = WorkerPool(shared.gate, shared.scratch, settings.cli_entry, fetch_discovery, shared.limits)
        stack.push_async_callback(pool.close)
        consumption = Consumption(client)
        stack.push_async_callback(consumption.close)
        yield Connection(
            name,
            tenant,
            folder,
            sign_in,
            client,
            pool,
            Repository(pool, client),
            TaskLogs(client),
            consumption,
        )
