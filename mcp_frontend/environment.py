"""The frontend's few settings, and the secrets that it refuses to hold."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import click

from datasphere_api.addresses import is_host_and_port
from mcp_frontend.call_metadata import fits_a_header

_BACKEND_SECRET = re.compile(
    r"DSP_(\w+_(CLIENT_SECRET|REFRESH_TOKEN|ACCESS_TOKEN|SECRETS)|TOKEN_KEY|MODEL_API_KEY)", re.I
)


@dataclass(frozen=True, slots=True)
class FrontendSettings:
    backend_address: str = ""
    api_key: str = field(default="", repr=False)
    backend_ca: bytes | None = None
    client_cert: bytes | None = None
    client_key: bytes | None = field(default=None, repr=False)


def read_environment(environ: Mapping[str, str]) -> FrontendSettings:
    """Raises: click.ClickException"""
    values = {name: value.strip() for name, value in environ.items() if value.strip()}
    # A private backend inherits the paths of secret files. With a shared one they are in the wrong container.
    shared = "DSP_BACKEND_ADDRESS" in values
    if held := sorted(
        n for n in values if _BACKEND_SECRET.fullmatch(n.removesuffix("_FILE") if shared else n)
    ):
        raise click.ClickException(
            f"{', '.join(held)} must not be in the MCP server's environment. Move it to the backend's "
            "settings file (DSP_ENV_FILE; `datasphere-backend doctor` shows the default place)."
        )

    def file(name: str) -> bytes | None:
        if name not in values:
            return None
        try:
            raw = Path(values[name]).read_bytes()
            return raw.decode(json.detect_encoding(raw)).encode()
        except (OSError, UnicodeError):
            raise click.ClickException(f"{name} does not name a readable text file.") from None

    address = values.get("DSP_BACKEND_ADDRESS", "")
    if address and not (re.fullmatch("unix:.+", address) or is_host_and_port(address)):
        raise click.ClickException("DSP_BACKEND_ADDRESS must be HOST:PORT or unix:PATH.")
    api_key = values.get("DSP_API_KEY") or (file("DSP_API_KEY_FILE") or b"").decode().strip()
    if not fits_a_header(api_key):
        raise click.ClickException(
            "DSP_API_KEY must be the one line that `datasphere-backend api-key` printed."
        )
    certificate, key = file("DSP_BACKEND_CLIENT_CERT"), file("DSP_BACKEND_CLIENT_KEY")
    if bool(certificate) != bool(key):
        raise click.ClickException("Set both DSP_BACKEND_CLIENT_CERT and DSP_BACKEND_CLIENT_KEY, or neither.")
    return FrontendSettings(address, api_key, file("DSP_BACKEND_CA"), certificate, key)
