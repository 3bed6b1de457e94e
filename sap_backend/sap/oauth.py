"""Access tokens for one tenant. They live in memory only."""

import asyncio
import base64
import contextlib
import secrets
import time
from pathlib import Path

import httpx
import msgspec
import structlog

from sap_backend.domain.errors import BackendError, RateLimited, SignInFailed, TimedOut, UpstreamError
from sap_backend.plumbing.masking import KnownSecrets
from sap_backend.plumbing.state_folder import fingerprint
from sap_backend.sap.http import HttpResponse, exchange, retry_after
from sap_backend.sap.token_store import StoredSignIn, TokenStore
from sap_backend.settings import TenantSettings

log = structlog.get_logger()

# Repeating a refused grant can lock the OAuth client.
_REFUSAL_SECONDS = 30
_OUTAGE_SECONDS = 10


class _Issued(msgspec.Struct):
    access_token: str
    expires_in: float = 3600
    refresh_token: str | None = None


class _Refusal(msgspec.Struct):
    error: str = ""


class SignIn:
    def __init__(
        self,
        name: str,
        settings: TenantSettings,
        http: httpx.AsyncClient,
        known: KnownSecrets,
        folder: Path,
        token_key: str | None,
    ) -> None:
        self._name = name
        self._settings = settings
        self._http = http
        self._known = known

        client = [settings.client_id.get_secret_value(), settings.client_secret.get_secret_value()]
        self._basic = base64.b64encode(":".join(client).encode()).decode()
        configured = settings.refresh_token.get_secret_value() if settings.refresh_token else ""
        for secret in (*client, self._basic, configured):
            known.add(secret)

        self._store = TokenStore(folder, fingerprint(configured), token_key)
        self._grant = StoredSignIn(fingerprint(configured), configured)
        self._unsaved = False
        self._revision = 0

        self._access_token = ""
        self._renew_at = 0.0
        self._expires_at = 0.0
        self._renewal: asyncio.Task[str] | None = None
        self._refusal: tuple[float, BackendError] | None = None

    def identity(self) -> str:
        """Differs whenever the SAP user may differ, as after `login` in another process."""
        if self._settings.auth_mode == "client_credentials":
            return "technical-user"
        revision = self._store.revision()
        if revision != self._revision:
            grant_id = self._store.grant_id() or self._grant.id
            if grant_id != self._grant.id:
                self._grant, self._unsaved = StoredSignIn(grant_id, ""), False
                self._renew_at = self._expires_at = 0
            self._revision, self._refusal = revision, None
        return self._grant.id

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
                async with self._store.lock:
                    self._save()
            return self._access_token
        if self._refusal and time.monotonic() < self._refusal[0]:
            if time.time() < self._expires_at and not isinstance(self._refusal[1], SignInFailed):
                return self._access_token
            raise self._refusal[1].with_traceback(None)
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

    async def redeem_code(self, code: str, verifier: str) -> None:
        """Finish a browser sign-in and store its refresh token."""
        form = {"code": code, "code_verifier": verifier}
        issued = await self._request("authorization_code", form)
        if not issued.refresh_token:
            raise SignInFailed("The tenant gave no refresh token. Use an OAuth client for Interactive Usage.")
        async with self._store.lock:
            self._store.save(StoredSignIn(secrets.token_hex(16), issued.refresh_token))

    async def close(self) -> None:
        if self._renewal:
            await asyncio.wait([self._renewal], timeout=10)
        if self._unsaved:
            async with self._store.lock:
                self._save()

    async def _renew(self) -> str:
        if self._settings.auth_mode == "client_credentials":
            return self._adopt(await self._request("client_credentials", {}))
        async with self._store.lock:
            return self._adopt(await self._refresh())

    def _adopt(self, issued: _Issued) -> str:
        self._access_token = issued.access_token
        # The wall clock, because the monotonic one stops while a laptop sleeps.
        self._expires_at = time.time() + issued.expires_in
        self._renew_at = self._expires_at - min(120, issued.expires_in / 4)
        return issued.access_token

    async def _refresh(self) -> _Issued:
        if not self._unsaved:
            self._grant = self._store.load() or self._grant
        if not self._grant.refresh_token:
            raise SignInFailed(
                f"{self._name} has no refresh token. Run `datasphere-backend login {self._name}`, "
                f"or set DSP_{self._name}_AUTH_MODE=client_credentials for a technical user."
            )
        self._known.add_issued(self._grant.refresh_token)
        issued = await self._request("refresh_token", {"refresh_token": self._grant.refresh_token})
        if issued.refresh_token and issued.refresh_token != self._grant.refresh_token:
            self._grant = StoredSignIn(self._grant.id, issued.refresh_token)
            self._save()
        return issued

    def _save(self) -> None:
        try:
            if not self._store.superseded():
                self._store.save(self._grant)
            self._unsaved = False
        except OSError as error:
            if not self._unsaved:
                log.error("refresh token kept in memory until it can be stored", cause=error.strerror)
            self._unsaved = True

    async def _request(self, grant_type: str, form: dict[str, str]) -> _Issued:
        peer = f"The token endpoint (DSP_{self._name}_TOKEN_URL)"
        answer = await exchange(
            self._http,
            peer,
            "POST",
            self._settings.token_url,
            data={"grant_type": grant_type, **form},
            headers={"authorization": f"Basic {self._basic}", "accept": "application/json"},
        )
        if answer.status == 429:
            busy = RateLimited(f"{peer} is refusing further requests for now. Try again in a minute.")
            raise self._hold_off(busy, retry_after(answer, _REFUSAL_SECONDS))
        if answer.status >= 500:
            down = UpstreamError(f"{peer} failed with HTTP {answer.status}. Try again later.")
            raise self._hold_off(down, retry_after(answer, 1))
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
            issued = msgspec.json.decode(answer.body, type=_Issued, strict=False)
            if answer.status == 200 and issued.access_token:
                self._known.add_issued(issued.access_token)
                self._known.add_issued(issued.refresh_token or "")
                return issued
        raise self._hold_off(SignInFailed(self._explain(answer, grant_type)), _REFUSAL_SECONDS)

    def _hold_off(self, error: BackendError, seconds: float) -> BackendError:
        self._refusal = (time.monotonic() + seconds, error)
        return error

    def _explain(self, answer: HttpResponse, grant_type: str) -> str:
        prefix = f"DSP_{self._name}_"
        try:
            error = msgspec.json.decode(answer.body, type=_Refusal).error
        except (msgspec.DecodeError, UnicodeDecodeError):
            error = ""
        if not error and answer.status != 401:
            return (
                f"{prefix}TOKEN_URL did not answer as a token endpoint (HTTP {answer.status}). "
                "Copy the Token URL from System > Administration > App Integration."
            )
        if error in ("invalid_grant", "invalid_token") and grant_type != "client_credentials":
            return (
                f"The sign-in for {self._name} has expired or was revoked. "
                f"Run `datasphere-backend login {self._name}`, or set a new {prefix}REFRESH_TOKEN."
            )
        # SAP answers a wrong secret and a grant that the client's purpose excludes alike.
        return (
            f"The OAuth client for {self._name} was refused. Check its purpose in App Integration: "
            f"{prefix}AUTH_MODE=refresh_token needs Interactive Usage, and client_credentials needs "
            f"Technical User. Then check {prefix}CLIENT_ID and {prefix}CLIENT_SECRET, and the client's expiry."
        )
