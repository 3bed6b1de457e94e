"""The OAuth client with which callers sign in. It is not the backend's own: it has another redirect URI."""

from functools import partial

from sap_backend.sap.connection import Connection
from sap_backend.sap.token_endpoint import OAuthClient, TokenEndpoint


def link_client(connection: Connection) -> OAuthClient:
    settings, prefix = connection.settings, f"DSP_{connection.name}_LINK_CLIENT_"
    assert settings.link_client_id and settings.link_client_secret
    return OAuthClient(
        settings.link_client_id,
        settings.link_client_secret.get_secret_value(),
        f"The backend's operator should check {prefix}ID and {prefix}SECRET, and that its purpose is "
        "Interactive Usage.",
    )


def link_endpoint(connection: Connection, link_holder: str) -> TokenEndpoint:
    """The tokens that it issues are masked as those of `link_holder`."""
    return TokenEndpoint(
        connection.name,
        connection.settings.token_url,
        link_client(connection),
        connection.http,
        partial(connection.known_secrets.add_callers, link_holder),
        "SAP did not accept this sign-in. Ask your assistant for a new link.",
    )
