"""Access tokens from one caller's link."""

import asyncio

import structlog
from msgspec.structs import replace

from sap_backend.domain.errors import SignInRequired
from sap_backend.sap.access_tokens import AccessTokens
from sap_backend.sap.connection import Connection
from sap_backend.sap.links.client import link_endpoint
from sap_backend.sap.links.store import Link, LinkStore, Unreadable
from sap_backend.sap.token_endpoint import GrantEnded, Issued

log = structlog.get_logger()


def live_link(store: LinkStore, environment: str, owner_id: str) -> Link:
    """Read from disk each time, so that a revocation in another process counts at once.

    Raises:
        SignInRequired, SetupRequired
    """
    try:
        link = store.links.read(owner_id)
    except Unreadable as error:
        log.error("linked account cannot be opened", cause=error.message)
        raise SignInRequired(environment, "Your stored link to it cannot be opened.") from None
    if not link:
        raise SignInRequired(environment)
    if not link.refresh_token:
        raise _ended(environment)
    return link


def _ended(environment: str) -> SignInRequired:
    return SignInRequired(environment, "Your sign-in has expired or was revoked.")


class LinkedSignIn(AccessTokens):
    """Serves one link only. Once that is removed or replaced, it gives no token, not even one that it holds."""

    def __init__(self, connection: Connection, store: LinkStore, link: Link) -> None:
        self._owner_id = link.owner.id
        super().__init__(link_endpoint(connection, self._owner_id))
        self._connection = connection
        self._store = store
        self._link = link

    def identity(self) -> str:
        """Raises: SignInRequired"""
        return self._stored().sap_user_id

    def _stored(self) -> Link:
        link = live_link(self._store, self._connection.name, self._owner_id)
        if link.id != self._link.id:
            raise SignInRequired(self._connection.name, "Your link changed during this call.")
        return link

    async def _issue(self) -> Issued:
        # A rotated token works once, whichever backend sends it.
        async with self._store.locked(self._owner_id):
            stored = self._stored()
            if not self._unsaved:
                self._link = stored
            token = self._link.refresh_token
            if not token:  # The disk refused the news that it has ended.
                raise _ended(self._connection.name)
            self._connection.known_secrets.add_callers(self._owner_id, token)
            try:
                issued = await self._endpoint.request("refresh_token", refresh_token=token)
            except GrantEnded:
                self._endpoint.forget_refusal()
                await self._keep("")
                raise _ended(self._connection.name) from None
            if issued.refresh_token and issued.refresh_token != token:
                await self._keep(issued.refresh_token)
            return issued

    async def _save_unsaved(self) -> None:
        async with self._store.locked(self._owner_id):
            self._stored()
            await self._keep(self._link.refresh_token)

    async def _keep(self, refresh_token: str) -> None:
        self._link = replace(self._link, refresh_token=refresh_token)
        try:
            await asyncio.to_thread(self._store.links.write, self._owner_id, self._link)
            self._unsaved = False
        except OSError as error:
            if not self._unsaved:
                log.error("linked token kept in memory until it can be stored", cause=error.strerror)
            self._unsaved = True
