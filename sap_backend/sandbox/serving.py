"""Serve a stand-in tenant over TLS on loopback."""

import contextlib
import ssl
from collections.abc import AsyncIterator
from dataclasses import dataclass

import trustme

from sap_backend.plumbing.loopback import serve_on_loopback
from sap_backend.sandbox.oauth import AUTHORIZE_PATH, TOKEN_PATH
from sap_backend.sandbox.tenant import SandboxTenant


@dataclass(frozen=True)
class ServedTenant:
    port: int
    ca_pem: str
    """The certificate of an authority made for this server alone."""

    @property
    def origin(self) -> str:
        return f"https://127.0.0.1:{self.port}"

    @property
    def token_url(self) -> str:
        return self.origin + TOKEN_PATH

    @property
    def authorization_url(self) -> str:
        return self.origin + AUTHORIZE_PATH


@contextlib.asynccontextmanager
async def serve_tenant(tenant: SandboxTenant, *, port: int = 0) -> AsyncIterator[ServedTenant]:
    authority = trustme.CA()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1", "localhost").configure_cert(tls)
    async with serve_on_loopback(tenant.app, tls=tls, port=port) as bound:
        yield ServedTenant(bound, authority.cert_pem.bytes().decode())
