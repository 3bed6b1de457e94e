"""Verifies JWTs from the company's identity provider."""

import asyncio
import time
from typing import Any

import httpx
import jwt
import msgspec
import structlog

from sap_backend.access.policy import IdentityProvider
from sap_backend.errors import BackendError, Unauthenticated, UpstreamError
from sap_backend.sap.http import exchange
from sap_backend.settings.model import https_url

log = structlog.get_logger()

# Never HS256, whose key would be the public one, and never "none".
_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]
_CLOCK_SKEW_SECONDS = 5
_KEYS_FRESH_SECONDS = 600
_KEYS_USABLE_SECONDS = 24 * 3600
_FETCH_PAUSE_SECONDS = 5  # So that made-up key ids cannot turn us against the provider.


class TokenVerifier:
    def __init__(self, provider: IdentityProvider, http: httpx.AsyncClient) -> None:
        self.provider = provider
        self._http = http
        self._keys: list[jwt.PyJWK] = []
        self._fetched = self._tried = float("-inf")
        self._fetching = asyncio.Lock()

    async def claims(self, token: str) -> dict[str, Any]:
        """Raises: Unauthenticated, or UpstreamError if the provider's keys cannot be had."""
        try:
            key = await self._key(jwt.get_unverified_header(token).get("kid"))
            return jwt.decode(
                token,
                key.key,
                _ALGORITHMS,
                options={"require": ["exp", "iss", "aud"]},
                audience=self.provider.audience,
                issuer=self.provider.issuer,
                leeway=_CLOCK_SKEW_SECONDS,
            )
        except jwt.ExpiredSignatureError:
            raise Unauthenticated("The token has expired. Sign in again.") from None
        except (jwt.InvalidAudienceError, jwt.InvalidIssuerError):
            raise Unauthenticated("The token is for another service or from another issuer.") from None
        except (
            jwt.PyJWTError,
            TypeError,
            ValueError,
        ):  # The last two: an algorithm that the key does not fit.
            raise Unauthenticated("The token is not valid. Sign in again.") from None

    async def _key(self, key_id: str | None) -> jwt.PyJWK:
        known = self._find(key_id)
        # While one caller fetches, those with a known key need not wait.
        if not known or (
            time.monotonic() - self._fetched > _KEYS_FRESH_SECONDS and not self._fetching.locked()
        ):
            async with self._fetching:
                if time.monotonic() - self._tried > _FETCH_PAUSE_SECONDS:
                    await self._fetch_keys()
                    self._tried = time.monotonic()
        if time.monotonic() - self._fetched > _KEYS_USABLE_SECONDS:
            raise UpstreamError("The identity provider's keys cannot be fetched. The backend's log says why.")
        if key := self._find(key_id):
            return key
        raise jwt.InvalidKeyError

    def _find(self, key_id: str | None) -> jwt.PyJWK | None:
        return next(
            (key for key in self._keys if key.key_id == key_id or (not key_id and len(self._keys) == 1)), None
        )

    async def _fetch_keys(self) -> None:
        try:
            async with asyncio.timeout(10):
                discovery = f"{self.provider.issuer.rstrip('/')}/.well-known/openid-configuration"
                address = self.provider.jwks_url or https_url((await self._get(discovery))["jwks_uri"])
                keys = jwt.PyJWKSet.from_dict(await self._get(address)).keys
        except (BackendError, TimeoutError, LookupError, TypeError, ValueError, jwt.PyJWTError) as error:
            cause = error.message if isinstance(error, BackendError) else "Its answer is not a key set."
            log.error("identity provider's keys not fetched", cause=cause)
        else:
            self._keys = [
                key for key in keys if key.key_type != "oct" and key.public_key_use in (None, "sig")
            ]
            self._fetched = time.monotonic()

    async def _get(self, address: str) -> Any:
        answer = await exchange(self._http, "The identity provider", "GET", address)
        if answer.status != 200:
            raise UpstreamError(f"It answered HTTP {answer.status}. Check issuer and jwks_url in the policy.")
        return msgspec.json.decode(answer.body, type=dict[str, Any])
