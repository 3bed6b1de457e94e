"""The one place where a caller's credential is verified."""

import secrets

from sap_backend.access.caller import LOCAL_USER, Caller
from sap_backend.errors import Unauthenticated


class Authenticator:
    def __init__(self, local_token: str) -> None:
        self._local_token = local_token.encode()

    async def caller(self, authorization: str) -> Caller:
        """Raises: Unauthenticated"""
        scheme, _, credential = authorization.partition(" ")
        if scheme.lower() == "bearer" and secrets.compare_digest(credential.encode(), self._local_token):
            return LOCAL_USER
        raise Unauthenticated("Send a valid credential as `authorization: Bearer ...`.")
