"""The HTTP plumbing under every outbound request: TLS, the size limit, and errors in our words."""

import asyncio
import codecs
import ssl
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from http.cookiejar import CookieJar, DefaultCookiePolicy
from importlib.metadata import version
from typing import Any

import httpx

from sap_backend.domain.errors import SetupRequired, TimedOut, TooLarge, UpstreamError
from sap_backend.settings import Settings

MAX_BODY_BYTES = 25 * 1024 * 1024
MAX_CONNECTIONS = 16

# httpx times each read alone, so a trickle would never end. A whole answer gets this many time-outs.
_TIMEOUTS_PER_ANSWER = 4


class ConnectionLost(UpstreamError):
    """The peer hung up. Asking again is safe for a GET."""


@dataclass(frozen=True, slots=True)
class HttpResponse:
    status: int
    headers: Mapping[str, str]
    body: bytes


def open_http_client(settings: Settings, sandbox_ca: str | None = None) -> httpx.AsyncClient:
    """A client that verifies TLS and follows no redirect. With `sandbox_ca` it uses no proxy."""
    if sandbox_ca:
        tls = ssl.create_default_context(cadata=sandbox_ca)
    else:
        try:
            tls = httpx.create_ssl_context()
        except OSError:
            raise SetupRequired("SSL_CERT_FILE does not name a readable file of PEM certificates.") from None
        if settings.ca_bundle:
            try:
                tls.load_verify_locations(settings.ca_bundle)
            except OSError:
                raise SetupRequired(
                    f"DSP_CA_BUNDLE: {settings.ca_bundle} is not a readable file of PEM certificates."
                ) from None
    proxy = settings.https_proxy.get_secret_value() if settings.https_proxy and not sandbox_ca else None
    try:
        return httpx.AsyncClient(
            verify=tls,
            proxy=proxy,
            # A session cookie would be a second credential, and outlive a change of SAP user.
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
            trust_env=not sandbox_ca,
            timeout=httpx.Timeout(settings.call_seconds, connect=min(10, settings.call_seconds), pool=None),
            limits=httpx.Limits(
                max_connections=MAX_CONNECTIONS,
                max_keepalive_connections=MAX_CONNECTIONS,
                keepalive_expiry=55,
            ),
            headers={"user-agent": f"datasphere-mcp/{version('datasphere-mcp')}"},
        )
    except (ValueError, ImportError, httpx.InvalidURL):
        raise SetupRequired(
            "HTTPS_PROXY must be an address such as http://proxy.example:8080. "
            "If it is, check ALL_PROXY, HTTP_PROXY and NO_PROXY: SOCKS is not supported."
        ) from None


async def exchange(http: httpx.AsyncClient, peer: str, method: str, url: str, **request: Any) -> HttpResponse:
    """Send one request. `peer` names the other side in errors, such as "The DEV tenant".

    Raises:
        TimedOut, TooLarge, UpstreamError
    """
    too_large = TooLarge(f"{peer} sent more than 25 MiB, the limit for one answer. Ask for less.")
    seconds = http.timeout.read and http.timeout.read * _TIMEOUTS_PER_ANSWER
    try:
        async with asyncio.timeout(seconds), http.stream(method, url, **request) as response:
            if int(response.headers.get("content-length", 0)) > MAX_BODY_BYTES:
                raise too_large
            body = bytearray()
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    raise too_large
            return HttpResponse(
                response.status_code, response.headers, bytes(body).removeprefix(codecs.BOM_UTF8)
            )
    except (httpx.TimeoutException, TimeoutError):
        raise TimedOut(f"{peer} did not answer in time. Try again.") from None
    except (httpx.ConnectError, httpx.ProxyError) as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise UpstreamError(
                f"{peer} has a TLS certificate that is not trusted. "
                "If a company proxy signs it, name the company's CA file in DSP_CA_BUNDLE."
            ) from None
        raise UpstreamError(
            f"{peer} cannot be reached. Check its address, the network and HTTPS_PROXY."
        ) from None
    except (httpx.HTTPError, ssl.SSLError):
        raise ConnectionLost(f"{peer} broke off its answer. Try again.") from None


def retry_after(answer: HttpResponse, otherwise: float) -> float:
    """The seconds that the peer asks us to wait, up to ten minutes."""
    said = answer.headers.get("retry-after", "")
    try:
        wait = int(said) if said.isdigit() else parsedate_to_datetime(said).timestamp() - time.time()
    except ValueError:
        return otherwise
    return min(max(wait, 0), 600)
