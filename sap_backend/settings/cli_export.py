"""Reads the output of `datasphere config secrets show`."""

from pathlib import Path

import msgspec

from sap_backend.domain.errors import SetupRequired
from sap_backend.plumbing.files import read_text
from sap_backend.settings.model import origin_of


class _Entry(msgspec.Struct):
    tenant_url: str | None = msgspec.field(name="tenantUrl", default=None)
    client_id: str | None = None
    client_secret: str | None = None
    refresh_token: str | None = None
    token_url: str | None = None
    authorization_url: str | None = None
    auth_mode: str | None = msgspec.field(name="authorization_flow", default=None)


def _same_origin(first: str, second: str) -> bool:
    try:
        return origin_of(first) == origin_of(second)
    except ValueError:
        return False


def read_cli_export(path: Path, base_url: str, prefix: str) -> dict[str, str]:
    """The tenant settings in the one entry that belongs to `base_url`."""
    setting = f"{prefix}SECRETS_FILE"
    try:
        entries = msgspec.json.decode(read_text(path, setting, secret=True), type=list[_Entry])
    except msgspec.DecodeError:
        raise SetupRequired(
            f"{setting}: {path} is not the JSON array that `datasphere config secrets show` prints. "
            "Save that output again, with nothing around it."
        ) from None
    matching = [entry for entry in entries if _same_origin(entry.tenant_url or "", base_url)]
    if len(matching) != 1:
        raise SetupRequired(
            f"{setting}: {path} needs exactly one entry whose tenantUrl is {prefix}BASE_URL, "
            f"and has {len(matching)}. Run `datasphere login` for that tenant and export again."
        )
    fields = msgspec.structs.asdict(matching[0])
    if fields["auth_mode"] != "client_credentials":
        del fields["auth_mode"]
    return {name: value for name, value in fields.items() if value and name != "tenant_url"}
