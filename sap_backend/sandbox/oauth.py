"""The tenant's OAuth server, with one client."""

import base64
import hashlib
import secrets
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import parse_qsl, unquote

from starlette.datastructures import URL
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import Route

from sap_backend.sandbox.behaviour import Behaviour

TOKEN_PATH = "/oauth/token"
AUTHORIZE_PATH = "/oauth/authorize"
_DEFAULT_REDIRECT = "http://localhost:8080/"


@dataclass(frozen=True)
class AccessGrant:
    technical_user: bool
    expires: float


def marked(kind: str) -> str:
    """A random credential that is easy to find wherever it leaks."""
    return f"sandbox-{kind}-{secrets.token_hex(16)}"


def new_client_id() -> str:
    return f"sb-{uuid.uuid4()}!b1042|client!b77"


class OAuthServer:
    def __init__(
        self, behaviour: Behaviour, client: Callable[[], tuple[str, str]], refresh_token: str | None
    ) -> None:
        self._behaviour = behaviour
        self._client = client
        self._authorizations: dict[str, dict[str, str]] = {}
        self.issued_tokens: list[str] = []
        self.access_grants: dict[str, AccessGrant] = {}
        self.live_refresh_tokens: set[str] = set()
        self.first_refresh_token = self.issue_refresh_token(refresh_token)
        self.routes = [
            Route(AUTHORIZE_PATH, self._authorize),
            Route(TOKEN_PATH, self._token, methods=["POST"]),
        ]

    def issue_access_token(self, *, technical_user: bool = False) -> str:
        token = marked("access")
        expires = time.monotonic() + self._behaviour.token_lifetime
        self.access_grants[token] = AccessGrant(technical_user, expires)
        self.issued_tokens.append(token)
        return token

    def issue_refresh_token(self, token: str | None = None) -> str:
        token = token or marked("refresh")
        self.live_refresh_tokens.add(token)
        self.issued_tokens.append(token)
        return token

    def grant_for(self, authorization: str) -> AccessGrant | None:
        scheme, _, token = authorization.partition(" ")
        grant = self.access_grants.get(token) if scheme.lower() == "bearer" else None
        return grant if grant and grant.expires > time.monotonic() else None

    async def _authorize(self, request: Request) -> Response:
        query = dict(request.query_params)
        # SAP's server refuses the `|` of a client id unless it is percent-encoded.
        if b"|" in request.scope["query_string"] or query.get("response_type") != "code":
            return _error(400, "invalid_request", "The authorization request is malformed.")
        if query.get("client_id") != self._client()[0]:
            return _error(401, "invalid_client", "No client has this id.")
        code = marked("code")
        self._authorizations[code] = query
        answer = {"code": code} | ({"state": query["state"]} if "state" in query else {})
        target = URL(query.get("redirect_uri", _DEFAULT_REDIRECT)).include_query_params(**answer)
        return RedirectResponse(target, 302)

    async def _token(self, request: Request) -> Response:
        form = dict(parse_qsl((await request.body()).decode(errors="replace")))
        grant_type = form.get("grant_type", "")
        if not self._is_client(request.headers.get("authorization", "")):
            return _error(401, "invalid_client", "Bad credentials")
        if grant_type in self._behaviour.refused_grants:
            return _error(401, "invalid_client", f"Unauthorized grant type: {grant_type}")
        refresh_token = None
        if grant_type == "refresh_token":
            refresh_token = form.get("refresh_token", "")
            if refresh_token not in self.live_refresh_tokens:
                # The status is reported. The wording is a guess, and unkind in quoting the token.
                return _error(401, "invalid_token", f"Invalid refresh token: {refresh_token}")
            if self._behaviour.rotate_refresh_tokens:
                self.live_refresh_tokens.remove(refresh_token)
                refresh_token = self.issue_refresh_token()
        elif grant_type == "authorization_code":
            if not self._redeem_code(form):
                return _error(400, "invalid_grant", "Invalid authorization code")
            refresh_token = self.issue_refresh_token()
        elif grant_type != "client_credentials":
            return _error(400, "unsupported_grant_type", "Unsupported grant type")
        answer = {
            "access_token": self.issue_access_token(technical_user=refresh_token is None),
            "token_type": "bearer",
            "expires_in": int(self._behaviour.token_lifetime),
            "scope": "uaa.user" if refresh_token else "uaa.resource",
            "jti": uuid.uuid4().hex,
        }
        return JSONResponse(answer | ({"refresh_token": refresh_token} if refresh_token else {}))

    def _is_client(self, authorization: str) -> bool:
        scheme, _, encoded = authorization.partition(" ")
        try:
            client_id, _, secret = base64.b64decode(encoded).decode().partition(":")
        except ValueError:
            return False
        # SAP's CLI sends both parts as they are. RFC 6749 percent-encodes them; taking that too is a guess.
        sent = ((client_id, secret), (unquote(client_id), unquote(secret)))
        return scheme.lower() == "basic" and self._client() in sent

    def _redeem_code(self, form: dict[str, str]) -> bool:
        asked = self._authorizations.pop(form.get("code", ""), None)
        if asked is None or ("redirect_uri" in asked and asked["redirect_uri"] != form.get("redirect_uri")):
            return False
        proof = form.get("code_verifier", "")
        if asked.get("code_challenge_method") == "S256":
            proof = base64.urlsafe_b64encode(hashlib.sha256(proof.encode()).digest()).rstrip(b"=").decode()
        return asked.get("code_challenge", proof) == proof


def _error(status: int, error: str, description: str) -> Response:
    return JSONResponse({"error": error, "error_description": description}, status)
