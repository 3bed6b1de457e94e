"""The ways in which hosts and gateways write the path of one route."""

from collections.abc import Collection

from starlette.types import ASGIApp, Receive, Scope, Send

from mcp_frontend.sign_in import METADATA


class PublicPathMiddleware:
    """With the public URL https://gateway.example/sap, some gateways pass /sap on and some cut it off.

    /mcp/, /sap/mcp                                  ->  /mcp
    /.well-known/oauth-protected-resource/sap/mcp    ->  /.well-known/oauth-protected-resource/mcp

    Nothing is redirected: hosts drop the body or the credential when they follow.
    """

    def __init__(self, app: ASGIApp, prefix: str, routes: Collection[str]) -> None:
        self._app = app
        self._prefix = prefix
        self._routes = routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            scope = {**scope, "path": self._route(scope["path"].rstrip("/"))}
        await self._app(scope, receive, send)

    def _route(self, path: str) -> str:
        if path not in self._routes:
            for start in (METADATA, ""):
                if path.startswith(f"{start}{self._prefix}/"):
                    return start + path.removeprefix(start + self._prefix)
        return path or "/"
