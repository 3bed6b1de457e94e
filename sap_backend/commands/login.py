"""`login`: the authorization code grant, with the browser sent back to loopback."""

import asyncio
import contextlib
import secrets
import webbrowser

import click
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.routing import Route

from sap_backend.commands.choice import chosen_environments
from sap_backend.domain.errors import SetupRequired, SignInFailed
from sap_backend.plumbing.loopback import serve_on_loopback
from sap_backend.sap.tenant import Tenant
from sap_backend.sap.token_endpoint import authorization_address
from sap_backend.settings import Settings
from sap_backend.startup.backend import open_backend

_PATIENCE_SECONDS = 300


async def login(settings: Settings, environment: str | None, port: int, open_browser: bool) -> None:
    if settings.mock_mode:
        raise SetupRequired("The sandbox needs no sign-in. Unset DSP_MOCK_MODE to sign in to a tenant.")
    async with open_backend(settings) as backend:
        named = chosen_environments(backend, environment)
        chosen, *others = [held for held in named if held.has_tenant] or named
        if others or (not environment and settings.environment_faults):
            raise SetupRequired(f"Name the environment, as in `datasphere-backend login {chosen.name}`.")
        if chosen.tenant.connection.settings.auth_mode == "client_credentials":
            raise SetupRequired(f"{chosen.name} uses a technical user, which needs no browser sign-in.")
        await _sign_in(chosen.tenant, port, open_browser)
        click.echo(f"Signed in to {chosen.name}. Check it with `datasphere-backend doctor {chosen.name}`.")


async def _sign_in(tenant: Tenant, port: int, open_browser: bool) -> None:
    state, verifier = secrets.token_urlsafe(24), secrets.token_urlsafe(48)
    codes: asyncio.Queue[str] = asyncio.Queue()

    async def come_back(request: Request) -> PlainTextResponse:
        if not secrets.compare_digest(request.query_params.get("state", "").encode(), state.encode()):
            return PlainTextResponse("This is not the sign-in that is being waited for.", 400)
        codes.put_nowait(request.query_params.get("code", ""))
        return PlainTextResponse("You can close this tab and go back to the terminal.")

    async with contextlib.AsyncExitStack() as stack:
        try:
            # The browser is sent to `localhost`, and may try ::1 first.
            port = await stack.enter_async_context(
                serve_on_loopback(Starlette(routes=[Route("/", come_back)]), port=port, ipv6=True)
            )
        except OSError:
            raise SetupRequired(
                f"Port {port} is taken. Free it, or pass the OAuth client's --port."
            ) from None
        settings = tenant.connection.settings
        # As in SAP's CLI, there is no redirect_uri: the one registered on the OAuth client is used.
        address = authorization_address(settings, settings.client_id.get_secret_value(), state, verifier)
        click.echo(f"Sign in at:\n{address}\nThe OAuth client's redirect URI must be http://localhost:{port}")
        if open_browser:
            await asyncio.to_thread(webbrowser.open, address)
        try:
            code = await asyncio.wait_for(codes.get(), _PATIENCE_SECONDS)
        except TimeoutError:
            raise SignInFailed(
                "The browser did not come back. Check the OAuth client's redirect URI."
            ) from None
        if not code:
            raise SignInFailed(
                "The sign-in was refused. Check that the OAuth client is for Interactive Usage."
            )
        await tenant.sign_in.redeem_code(code, verifier)
