"""The two addresses that a browser visits while its user links an SAP account.

SAP's authorization code passes through here. It is worth nothing without the OAuth client's secret and the PKCE
verifier, and neither ever leaves the backend.
"""

from html import escape
from typing import Any

from google.protobuf.message import Message
from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from datasphere_api.errors import CallError
from datasphere_api.linking import CALLBACK_PATH, LINK_PATH
from datasphere_api.v1 import accounts_pb2 as pb
from datasphere_api.v1 import errors_pb2 as reasons
from mcp_frontend.call_metadata import CallMetadata
from mcp_frontend.link import BackendLink

_METHODS = pb.DESCRIPTOR.services_by_name["BrowserService"].methods_by_name
_HEADERS = {
    "cache-control": "no-store",
    "referrer-policy": "no-referrer",
    "content-security-policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'",
    # A page that opened this one keeps no handle on it.
    "cross-origin-opener-policy": "same-origin",
    "x-content-type-options": "nosniff",
}
_STATUS = {
    reasons.ERROR_REASON_INVALID_ARGUMENT: 400,
    reasons.ERROR_REASON_AUTHENTICATION_FAILED: 400,
    reasons.ERROR_REASON_PERMISSION_DENIED: 403,
    reasons.ERROR_REASON_UNAUTHENTICATED: 404,
}
_STYLE = (
    ":root{color-scheme:light dark}"
    "body{font:1.1rem/1.5 system-ui,sans-serif;max-width:36rem;margin:12vh auto;padding:0 1rem}"
    "#code{font:700 2.4rem ui-monospace,monospace;letter-spacing:.1em;user-select:all}"
)


def link_routes(link: BackendLink, security: TransportSecuritySettings) -> list[Route]:
    headers = TransportSecurityMiddleware(security)

    async def ask(method: str, request: Message) -> Any:
        return await link.call(_METHODS[method], request, CallMetadata(""))

    async def open_link(request: Request) -> Response:
        if foreign := await headers.validate_request(request):
            return foreign
        try:
            opened = await ask("OpenLink", pb.OpenLinkRequest(state=request.path_params["state"]))
        except CallError as error:
            return _failure(error)
        return RedirectResponse(opened.address, 302, _HEADERS)

    async def come_back(request: Request) -> Response:
        if foreign := await headers.validate_request(request):
            return foreign
        query = request.query_params
        try:
            returned = pb.FinishSignInRequest(state=query.get("state", ""), code=query.get("code", ""))
            return _confirmation(await ask("FinishSignIn", returned))
        except CallError as error:
            return _failure(error)

    return [Route(CALLBACK_PATH, come_back), Route(LINK_PATH + "{state}", open_link)]


def _confirmation(signed_in: pb.FinishSignInResponse) -> Response:
    caller, environment = escape(signed_in.caller), escape(signed_in.environment)
    sap_user = f" as <b>{escape(signed_in.sap_user)}</b>" if signed_in.sap_user else ""
    return _page(
        "One more step",
        f"<p>You have signed in to SAP Datasphere{sap_user}. The code below will let <b>{caller}</b> read "
        f"{environment} with your rights."
        "<p><b>If that is not you, or if someone sent you this link, close this page.</b> Nothing is linked "
        "without the code. Give it to nobody, not even to IT support: they could read your data."
        "<p>If you asked for the link yourself, enter the code in the assistant that gave it to you:"
        f'<p id="code">{escape(signed_in.confirmation_code)}',
    )


def _failure(error: CallError) -> Response:
    return _page("Nothing was linked", f"<p>{escape(error.message)}", _STATUS.get(error.reason, 503))


def _page(title: str, body: str, status: int = 200) -> Response:
    return HTMLResponse(
        '<!DOCTYPE html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f'<link rel="icon" href="data:,"><title>{title}</title><style>{_STYLE}</style><h1>{title}</h1>{body}',
        status,
        _HEADERS,
    )
