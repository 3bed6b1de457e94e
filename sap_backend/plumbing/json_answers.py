"""Decodes the JSON that a tenant sent."""

from typing import Any

import msgspec

from sap_backend.domain.errors import Malformed

# Numbers with a fraction stay as the tenant wrote them; a float would round some.
EXACT_JSON = msgspec.json.Decoder(dict[str, Any], float_hook=msgspec.Raw)


def decode(body: bytes, what: str, decoder: msgspec.json.Decoder[Any]) -> Any:
    """Raises: Malformed, if `body` is not the JSON that `decoder` expects."""
    try:
        return decoder.decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise Malformed(
            f"The tenant's answer for {what} is not the expected JSON, or is nested too deeply. "
            "If that persists, run `datasphere-backend doctor`."
        ) from None
