"""The OAuth resource server's part: challenges and metadata. The backend does the verifying."""

import hashlib
import time

from cachetools import TLRUCache
from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from datasphere_api.errors import CallError
from datasphere_api.v1 import callers_pb2, errors_pb2
from mcp_frontend.call_metadata import CREDENTIAL, CallMetadata, fits_a_header
from mcp_frontend.calls import log
from mcp_frontend.link import BackendLink

METADATA = "/.well-known/oauth-protected-resource"
_IDENTIFY = callers_pb2.DESCRIPTOR.services_by_name["CallersService"].methods_by_name["IdentifyCaller"]
_CHALLENGES = {
    errors_pb2.ERROR_REASON_UNAUTHENTICATED: (401, "invalid_token"),
    errors_pb2.ERROR_REASON_PERMISSION_DENIED: (403, "insufficient_scope"),
}

# This only spares an RPC before each request. The backend verifies every call again.
_REMEMBER_SECONDS = 10
_MAX_REMEMBERED = 10_000


class AuthMiddleware:
    def __init__(
        self,
        link: BackendLink,
        security: TransportSecuritySettings,
        public_url: str | None,
        open_sandbox: bool,
    ) -> None:
        self._link = link
        self._headers = TransportSecurityMiddleware(security)
        self._public_url = public_url
        self._open_sandbox = open_sandbox
        self._admitted_until: TLRUCache[bytes, float] = TLRUCache(
            _MAX_REMEMBERED, lambda _key, until, _now: until, time.time
        )

    def routes(self, path: str, needed_scope: str, app: ASGIApp) -> list[Route]:
        """`app` behind the checks, and the metadata that tells clients where to sign in."""
        auth = self

        class Guarded:  # Starlette takes a function for a request handler, and an object for an ASGI app.
            async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
                refusal = await auth._refusal(Request(scope), path, needed_scope)
                if refusal:
                    peer = scope["client"] and scope["client"][0]
                    log.info("refused", path=path, status=refusal.status_code, peer=peer)
                elif scope["method"] != "POST":
                    # Without sessions, a GET's event stream would stay empty and hold up a drain.
                    refusal = Response(status_code=405, headers={"allow": "POST"})
                await (refusal or app)(scope, receive, send)

        async def metadata(request: Request) -> Response:
            return await self._headers.validate_request(request) or await self._metadata(
                request, path, needed_scope
            )

        # Clients that ignore the challenge look at the root, where the first endpoint answers.
        return [Route(path, Guarded()), Route(METADATA + path, metadata), Route(METADATA, metadata)]

    async def _refusal(self, request: Request, path: str, needed_scope: str) -> Response | None:
        if foreign := await self._headers.validate_request(request):
            return foreign
        if self._open_sandbox:
            request.scope[CREDENTIAL] = None
            return None

        scheme, _, credential = request.headers.get("authorization", "").partition(" ")
        credential = credential.strip() if scheme.lower() == "bearer" else ""
        try:
            # Without a credential too, since the backend's refusal says where to sign in.
            await self._admit(credential if fits_a_header(credential) else "", needed_scope)
        except CallError as error:
            if error.reason not in _CHALLENGES:
                return _try_later(error)
            return self._challenge(request, path, needed_scope, credential, error)
        request.scope[CREDENTIAL] = credential
        return None

    def _challenge(
        self, request: Request, path: str, needed_scope: str, credential: str, error: CallError
    ) -> Response:
        status, code = _CHALLENGES[error.reason]
        parts = [f'error="{code}"'] if credential else []  # RFC 6750: no error code when no token was sent.
        if "issuer" in error.facts:
            # Below the public URL, because a gateway may pass on nothing else.
            parts.append(f'resource_metadata="{self._base(request)}{METADATA}{path}"')
        parts.append(f'scope="{error.facts.get(needed_scope, needed_scope)}"')
        said = (
            error.message
            if fits_a_header(credential)
            else "The credential is too long, or is not plain ASCII."
        )
        headers = {"www-authenticate": f"Bearer {', '.join(parts)}"}
        return JSONResponse({"error": code, "error_description": said}, status, headers)

    async def _admit(self, credential: str, scope: str) -> None:
        key, now = hashlib.sha256(f"{scope} {credential}".encode()).digest(), time.time()
        if key not in self._admitted_until:
            caller = await self._link.call(
                _IDENTIFY, callers_pb2.IdentifyCallerRequest(scope=scope), CallMetadata(credential)
            )
            self._admitted_until[key] = min(now + _REMEMBER_SECONDS, caller.expires_at or float("inf"))

    async def _metadata(self, request: Request, path: str, needed_scope: str) -> Response:
        """RFC 9728. The issuer is written once, in the backend's policy, and its refusals name it."""
        facts = {}
        try:
            await self._link.call(_IDENTIFY, callers_pb2.IdentifyCallerRequest(), CallMetadata(""))
        except CallError as error:
            if error.reason != errors_pb2.ERROR_REASON_UNAUTHENTICATED:
                return _try_later(error)
            facts = error.facts
        if "issuer" not in facts:  # MCP allows no metadata without an authorization server.
            said = "There is no sign-in here. Send an API key as a Bearer credential."
            return JSONResponse({"error": "not_found", "error_description": said}, 404)
        return JSONResponse(
            {
                "resource": self._base(request) + path,
                "authorization_servers": [facts.get("authorization_server", facts["issuer"])],
                "scopes_supported": facts.get(needed_scope, needed_scope).split(),
                "bearer_methods_supported": ["header"],
            }
        )

    def _base(self, request: Request) -> str:
        return (self._public_url or str(request.base_url)).rstrip("/")


def _try_later(error: CallError) -> Response:
    status = 429 if error.reason == errors_pb2.ERROR_REASON_RATE_LIMITED else 503
    return JSONResponse(
        {"error": error.code, "error_description": error.message}, status, {"retry-after": "2"}
    )
