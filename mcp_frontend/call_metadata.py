"""What travels with a call besides its arguments."""

import secrets
from dataclasses import dataclass, field

CREDENTIAL = "datasphere.credential"
"""Where an HTTP request's scope holds the caller's credential, once AuthMiddleware has let it in."""

_MAX_CREDENTIAL_LENGTH = 24_000  # A token that lists many groups is long.


@dataclass(frozen=True, slots=True)
class CallMetadata:
    credential: str | None = field(default=None, repr=False)
    """None stands for the frontend's own: its API key, or the token of its private backend."""
    project: str = ""
    """The pinned project, if any."""
    request_id: str = field(default_factory=lambda: secrets.token_hex(8))


def fits_a_header(text: str) -> bool:
    return len(text) <= _MAX_CREDENTIAL_LENGTH and text.isascii() and text.isprintable()
