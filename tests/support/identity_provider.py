"""A stand-in for the company's identity provider: discovery, a key set, and tokens made to order."""

import contextlib
import secrets
import ssl
import time

import jwt
import trustme
from cryptography.hazmat.primitives.asymmetric import rsa
from starlette.responses import JSONResponse

from sap_backend.plumbing.loopback import serve_on_loopback

AUDIENCE = "https://mcp.example.com"
INSPECT, USE = "datasphere:inspect", "datasphere:use"


def new_signing_key():
    return rsa.generate_private_key(65537, 2048)


class IdentityProvider:
    def __init__(self):
        self.issuer = self.ca_pem = None
        self.is_down = False
        self.issuer_path = ""
        """As Entra and XSUAA have one. Discovery names it wherever it is asked."""
        self.key_fetches = 0
        self.rotate()

    def rotate(self, key_id=None):
        """Sign with a new key, and withdraw the old one."""
        self.key, self.key_id = new_signing_key(), key_id or secrets.token_hex(4)

    def claims(self, subject, **changed):
        """A claim given as None is left out."""
        usual = {
            "iss": self.issuer,
            "aud": AUDIENCE,
            "exp": int(time.time()) + 3600,
            "scope": f"{INSPECT} {USE}",
        }
        return {
            name: value for name, value in (usual | {"sub": subject} | changed).items() if value is not None
        }

    def token(self, subject, *, key=None, key_id=None, **changed):
        return jwt.encode(
            self.claims(subject, **changed), key or self.key, "RS256", {"kid": key_id or self.key_id}
        )

    async def app(self, scope, receive, send):
        if scope["path"] == "/keys":
            self.key_fetches += 1
            public = jwt.algorithms.RSAAlgorithm.to_jwk(self.key.public_key(), as_dict=True)
            document = {"keys": [public | {"kid": self.key_id, "use": "sig"}]}
        else:
            document = {"issuer": self.issuer + self.issuer_path, "jwks_uri": f"{self.issuer}/keys"}
        await JSONResponse(document, 503 if self.is_down else 200)(scope, receive, send)


@contextlib.asynccontextmanager
async def identity_provider():
    provider, authority = IdentityProvider(), trustme.CA()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    async with serve_on_loopback(provider.app, tls=tls) as port:
        provider.issuer, provider.ca_pem = f"https://127.0.0.1:{port}", authority.cert_pem.bytes().decode()
        yield provider
