import ssl

import httpx
import pytest

from sap_backend.sandbox import company, serve_tenant
from tests.support.faults import FaultyTenant


@pytest.fixture
def tenant():
    return FaultyTenant(company("DEV"))


@pytest.fixture
async def client(tenant):
    """Signed in, and talking to the tenant over real TLS."""
    headers = {"authorization": f"Bearer {tenant.issue_access_token()}", "accept-language": "en"}
    async with serve_tenant(tenant) as served:
        trust = ssl.create_default_context(cadata=served.ca_pem)
        async with httpx.AsyncClient(
            base_url=served.origin, headers=headers, verify=trust, trust_env=False
        ) as http:
            yield http
