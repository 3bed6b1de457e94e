"""The linked accounts of one tenant, each as the SAP user that it reads as."""

import asyncio
import contextlib
import math
import secrets
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from cachetools import TTLCache

from sap_backend.domain.errors import BackendError
from sap_backend.plumbing.concurrency import BackgroundTasks
from sap_backend.sap.budget import RequestBudget
from sap_backend.sap.connection import Connection
from sap_backend.sap.links.client import link_client
from sap_backend.sap.links.linking import Linking
from sap_backend.sap.links.membership import Membership
from sap_backend.sap.links.sign_in import LinkedSignIn, live_link
from sap_backend.sap.links.store import Link, LinkOwner, LinkStore
from sap_backend.sap.user import SapUser, new_user
from sap_backend.settings import Settings

_IDLE_SECONDS = 3600
_ERASING_SECONDS = 60


@dataclass(frozen=True, slots=True)
class LinkedAccount:
    link: Link
    user: SapUser
    membership: Membership


class LinkedAccounts:
    def __init__(self, connection: Connection, store: LinkStore, linking: Linking) -> None:
        self.linking = linking
        self.store = store
        self._connection = connection
        self._in_use: TTLCache[str, LinkedAccount] = TTLCache(math.inf, _IDLE_SECONDS)

    def of(self, owner: LinkOwner) -> LinkedAccount:
        """A new link starts with empty caches. Raises: SignInRequired, SetupRequired"""
        connection, owner_id = self._connection, owner.id
        link = live_link(self.store, connection.name, owner_id)
        account = self._in_use.get(owner_id)
        if not account or account.link.id != link.id:
            # There may be more callers than a process can have open files.
            budget = RequestBudget(
                self.store.budget_file(link), connection.settings.requests_per_minute, keep_open=False
            )
            user = new_user(connection, LinkedSignIn(connection, self.store, link), budget)
            account = LinkedAccount(link, user, Membership(user))
        self._in_use[owner_id] = account
        return account

    async def close(self) -> None:
        for account in list(self._in_use.values()):
            await account.user.consumption.close()
            with contextlib.suppress(BackendError):  # It has been unlinked, and has nothing to save.
                await account.user.sign_in.close()


@contextlib.asynccontextmanager
async def open_accounts(
    connection: Connection, settings: Settings, state_dir: Path
) -> AsyncIterator[LinkedAccounts]:
    """For a tenant whose settings turn linking on."""
    assert settings.link_url
    # Only the sandbox has no key, and its links end with it.
    key = settings.token_key.get_secret_value() if settings.token_key else secrets.token_hex()
    known, client = connection.known_secrets, link_client(connection)
    known.add(client.secret)
    known.add(client.basic)
    store = LinkStore(state_dir, connection.settings, key)
    for owner_id, link in store.all_links():
        if link:
            known.add_callers(owner_id, link.refresh_token)
    linking = Linking(connection, store, settings.link_url, settings.link_email_check)
    accounts, tasks = LinkedAccounts(connection, store, linking), BackgroundTasks()
    tasks.start(_keep_erasing(linking))
    try:
        yield accounts
    finally:
        await tasks.cancel()
        await accounts.close()


async def _keep_erasing(linking: Linking) -> None:
    while True:
        with contextlib.suppress(OSError):
            await asyncio.to_thread(linking.erase_expired)
        await asyncio.sleep(_ERASING_SECONDS)
