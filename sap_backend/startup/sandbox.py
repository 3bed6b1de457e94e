"""Mock mode's tenants, whose state lasts no longer than the process."""

import contextlib
import math
from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pydantic import SecretStr

from datasphere_api.linking import CALLBACK_PATH
from sap_backend.domain.object_types import ALL_TYPES, TYPE_BY_WORD
from sap_backend.history.store import History
from sap_backend.sandbox import Content, SandboxTenant, company, company_users, serve_tenant
from sap_backend.sandbox.company.yesterday import date_yesterdays_work
from sap_backend.sap.cli.pool import WorkerPool
from sap_backend.sap.tenant import BackendResources, Tenant, open_tenant
from sap_backend.settings import TenantSettings
from sap_backend.sources.source import Fetched, ObjectHeader, ReadState


@contextlib.asynccontextmanager
async def open_sandbox(name: str, shared: BackendResources, cli: WorkerPool | None) -> AsyncIterator[Tenant]:
    stand_in = SandboxTenant(company("DEV" if name == "DEV" else "PRD"))
    _give_a_past(name, stand_in.content, shared.scratch)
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


def _give_a_past(name: str, content: Content, state_dir: Path) -> None:
    """Tells the history what a backend would have seen a month ago."""
    now = datetime.now(UTC)
    then = (now - timedelta(days=30)).timestamp()
    history = History(state_dir, name, math.inf, clock=lambda: then)
    edited = date_yesterdays_work(content, now) if name == "DEV" else []
    before = company("PRD") if edited else content
    history.read(
        [
            Fetched(
                ObjectHeader(space, old.name, TYPE_BY_WORD[old.object_type], then), ReadState.READ, old.body
            )
            for space, edited_name in edited
            if (old := before.spaces[space].objects.get(edited_name))
        ]
    )
    for space in content.spaces.values():
        history.listed(
            space.name, ALL_TYPES, space.objects.keys() & before.spaces[space.name].objects.keys(), then
        )
