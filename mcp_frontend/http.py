"""Streamable HTTP. It keeps no session, so any number of frontends can serve one backend."""

import contextlib
import logging
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click
import uvicorn
from mcp.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from sse_starlette.sse import AppStatus
from starlette.applications import Starlette
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from datasphere_api.addresses import is_loopback
from datasphere_api.errors import CallError
from datasphere_api.tools import INSPECT, USE
from mcp_frontend.accounts.pages import link_routes
from mcp_frontend.modelling import modelling_server
from mcp_frontend.public_paths import PublicPathMiddleware
from mcp_frontend.runtime import runtime_server
from mcp_frontend.server import Frontend
from mcp_frontend.sign_in import AuthMiddleware

_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "[::1]")
_MAX_BODY_BYTES = 256 * 1024
_DRAIN_SECONDS = 25


@dataclass(frozen=True, slots=True)
class HttpOptions:
    host: str = "127.0.0.1"
    port: int = 8000
    public_url: str | None = None
    allowed_hosts: tuple[str, ...] = ()
    allowed_origins: tuple[str, ...] = ()
    tls_cert: Path | None = None
    tls_key: Path | None = None
    behind_tls_proxy: bool = False
    project: str = ""

    @property
    def protects_credentials(self) -> bool:
        """A public https address says as well that a proxy ends TLS."""
        has_proxy = self.behind_tls_proxy or (self.public_url or "").startswith("https:")
        return bool(self.tls_cert) or is_loopback(self.host) or has_proxy


def _bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def _origin(address: str) -> str:
    """As a browser writes it: in lower case, and without a path or a default port."""
    address = "/".join(address.lower().split("/")[:3])
    return address.removesuffix(":443" if address.startswith("https:") else ":80")


def _transport_security(options: HttpOptions) -> TransportSecuritySettings:
    public = [_origin(options.public_url)] if options.public_url else []
    own = [_bracketed(options.host)] if is_loopback(options.host) else []
    names = [*_LOOPBACK_NAMES, *own, *options.allowed_hosts, *(urlsplit(url).netloc for url in public)]
    local_pages = [f"http://{name}:*" for name in _LOOPBACK_NAMES] if own else []
    return TransportSecuritySettings(
        allowed_hosts=[
            form for name in names for form in (name, f"{name}:*", name.lower(), f"{name.lower()}:*")
        ],
        allowed_origins=[*local_pages, *map(_origin, options.allowed_origins), *public],
    )


class _Endpoint:
    """Answers with an event stream only if the request asks for progress, because plain JSON is quicker."""

    def __init__(self, server: Server[Any], security: TransportSecuritySettings) -> None:
        self.streaming, self.plain = (
            StreamableHTTPSessionManager(
                server,
                stateless=True,
                json_response=plain,
                json_cancel_on_disconnect=plain,
                security_settings=security,
                max_request_body_size=_MAX_BODY_BYTES,
            )
            for plain in (False, True)
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        unread = [await receive()]
        # A body that comes in parts gets the stream, which suits every request.
        may_need_stream = unread[0].get("more_body") or b"progressToken" in unread[0].get("body", b"")

        async def from_the_start() -> Message:
            return unread.pop() if unread else await receive()

        await (self.streaming if may_need_stream else self.plain).handle_request(scope, from_the_start, send)


def http_app(frontend: Frontend, options: HttpOptions, open_sandbox: bool = False) -> Starlette:
    """With `open_sandbox`, a caller without a credential acts as the local user."""
    security = _transport_security(options)
    frontend.calls.link.only_for_sandbox = open_sandbox
    auth = AuthMiddleware(frontend.calls.link, security, options.public_url, open_sandbox)
    managers: list[StreamableHTTPSessionManager] = []
    routes = [Route("/healthz", _alive), *link_routes(frontend.calls.link, security)]
    for path, scope, server in [
        ("/mcp", INSPECT, modelling_server(frontend)),
        ("/runtime/mcp", USE, runtime_server(frontend, options.project)),
    ]:
        endpoint = _Endpoint(server, security)
        managers += [endpoint.streaming, endpoint.plain]
        routes += auth.routes(path, scope, endpoint)

    @contextlib.asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as stack:
            for manager in managers:
                await stack.enter_async_context(manager.run())
            yield

    app = Starlette(routes=routes, lifespan=lifespan)
    app.router.redirect_slashes = False  # A redirect would repeat a Host that has not been checked.
    prefix = urlsplit(options.public_url or "").path.rstrip("/")
    app.add_middleware(PublicPathMiddleware, prefix, {route.path for route in routes})
    if options.allowed_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=[origin for origin in map(_origin, options.allowed_origins) if origin != "*"],
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=["www-authenticate", "retry-after"],
        )
    return app


async def _alive(request: Request) -> PlainTextResponse:
    return PlainTextResponse("ok")


async def serve_http(frontend: Frontend, options: HttpOptions) -> None:
    """Until SIGTERM or Ctrl-C, after which calls under way may finish."""
    async with contextlib.aclosing(frontend):
        if options.tls_key and not options.tls_cert:
            raise click.ClickException("--tls-key needs --tls-cert.")
        app = http_app(frontend, options, await _is_open_sandbox(frontend, options))
        if not options.protects_credentials:
            raise click.ClickException(
                f"On {options.host}, credentials would arrive unencrypted. Give --tls-cert and --tls-key, "
                "or --behind-tls-proxy if only a proxy that ends TLS can reach this port."
            )
        logging.getLogger("mcp").setLevel(logging.CRITICAL)  # Its messages repeat headers and bodies.
        # Otherwise SIGTERM would cut every event stream at once, and with it the call that it answers.
        AppStatus.disable_automatic_graceful_drain()  # type: ignore[no-untyped-call]
        config = uvicorn.Config(
            app,
            host=options.host,
            port=options.port,
            ssl_certfile=options.tls_cert,
            ssl_keyfile=options.tls_key,
            ws="none",
            log_level="warning",
            access_log=False,
            server_header=False,
            timeout_keep_alive=75,  # Longer than a load balancer's usual 60.
            timeout_graceful_shutdown=_DRAIN_SECONDS,
        )
        try:
            config.load()
        except OSError:
            raise click.ClickException(
                "--tls-cert and --tls-key must be a PEM certificate and its key."
            ) from None
        click.echo(
            f"Serving MCP at {'https' if config.ssl else 'http'}://{_bracketed(options.host)}:{options.port}/mcp",
            err=True,
        )
        await uvicorn.Server(config).serve()


async def _is_open_sandbox(frontend: Frontend, options: HttpOptions) -> bool:
    """Refuses to start where callers could not be verified."""
    try:
        greeting = await frontend.calls.link.greeting()
    except CallError as error:
        raise click.ClickException(error.message) from None
    if not greeting:
        return False
    # A public address or further host names mean that a proxy brings callers from elsewhere.
    local = is_loopback(options.host) and not options.public_url and not options.allowed_hosts
    if not greeting.has_policy and not (greeting.sandbox and local):
        raise click.ClickException(
            "Over HTTP every caller needs a credential. Set DSP_POLICY_FILE and create a key with "
            "`datasphere-backend api-key`. Only the sandbox on loopback runs without."
        )
    return not greeting.has_policy
