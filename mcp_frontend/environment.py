"""The frontend's few settings, and the secrets that it refuses to hold."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import click

_BACKEND_SECRET = re.compile(
    r"DSP_(\w+_(CLIENT_SECRET|REFRESH_TOKEN|ACCESS_TOKEN)|TOKEN_KEY|MODEL_API_KEY)", re.I
)


@dataclass(frozen=True, slots=True)
class FrontendSettings:
    backend_address: str = ""
    api_key: str = field(default="", repr=False)


def read_environment(environ: Mapping[str, str]) -> FrontendSettings:
    """Raises: click.ClickException"""
    values = {name: value.strip() for name, value in environ.items() if value.strip()}
    if held := sorted(name for name in values if _BACKEND_SECRET.fullmatch(name)):
        raise click.ClickException(
            f"{', '.join(held)} must not be in the MCP server's environment. Move it to the backend's settings "
            "file (DSP_ENV_FILE; `datasphere-backend doctor` shows the default place) and remove it here."
        )
    return FrontendSettings(values.get("DSP_BACKEND_ADDRESS", ""), values.get("DSP_API_KEY", ""))
