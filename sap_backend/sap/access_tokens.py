"""One SAP user's access token, renewed in time. It lives in memory only."""

import asyncio
import time
from abc import ABC, abstractmethod

from sap_backend.domain.errors import RateLimited, SignInFailed, TimedOut, UpstreamError
from sap_backend.sap.token_endpoint import Issued, TokenEndpoint

_OUTAGE_SECONDS = 10


class AccessTokens(ABC):
    """Subclasses say where the grant comes from: the backend's own sign-in, or a caller's link."""

    def __init__(self, endpoint: TokenEndpoint) -> None:
        self._endpoint = endpoint
        self._unsaved = False
        """Whether a rotated refresh token is in memory only, because the disk refused it."""
        self._access_token = ""
        self._renew_at = 0.0
        self._expires_at = 0.0
        self._renewal: asyncio.Task[str] | None = None

    @abstractmethod
    def identity(self) -> str:
        """Differs whenever the SAP user may differ. It is asked before every request."""

    @abstractmethod
    async def _issue(self) -> Issued:
        """Ask the token endpoint, and keep a rotated refresh token."""

    @abstractmethod
    async def _save_unsaved(self) -> None: ...

    async def access_token(self, rejected: str | None = None) -> str:
        """A valid token other than `rejected`.

        Raises:
            SignInFailed, SetupRequired, and the errors of `exchange`.
        """
        self.identity()
        if self._access_token == rejected:
            self._renew_at = self._expires_at = 0
        if time.time() < self._renew_at:
            if self._unsaved:
                await self._save_unsaved()
            return self._access_token
        refusal = self._endpoint.recent_refusal()
        if refusal:
            if time.time() < self._expires_at and not isinstance(refusal, SignInFailed):
                return self._access_token
            raise refusal.with_traceback(None)
        if not self._renewal or self._renewal.done():
            self._renewal = asyncio.create_task(self._renew())
            self._renewal.add_done_callback(lambda task: task.cancelled() or task.exception())
        try:
            # A cancelled caller must not abandon a refresh: the old token may be spent already.
            return await asyncio.shield(self._renewal)
        except (UpstreamError, RateLimited, TimedOut):
            # Renewal comes early, so the old token can bridge a short outage of the token endpoint.
            if time.time() >= self._expires_at:
                raise
            self._renew_at = min(time.time() + _OUTAGE_SECONDS, self._expires_at)
            return self._access_token

    async def close(self) -> None:
        if self._renewal:
            await asyncio.wait([self._renewal], timeout=10)
        if self._unsaved:
            await self._save_unsaved()

    async def _renew(self) -> str:
        issued = await self._issue()
        self._access_token = issued.access_token
        # The wall clock, because the monotonic one stops while a laptop sleeps.
        self._expires_at = time.time() + issued.expires_in
        self._renew_at = self._expires_at - min(120, issued.expires_in / 4)
        return issued.access_token
