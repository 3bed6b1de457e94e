"""What a private backend offers its local user, known from the settings alone."""

from collections.abc import Mapping

from sap_backend.domain.errors import SetupRequired
from sap_backend.settings.load import load_settings


def offered_to_local_user(environ: Mapping[str, str]) -> list[str]:
    try:
        settings = load_settings(environ)
    except SetupRequired:
        return []  # The backend's greeting will say why.
    has_rows = settings.sandbox_rows or any(tenant.rows for tenant in settings.tenants.values())
    return ["query_data"] if has_rows else []
