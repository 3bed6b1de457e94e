"""Which tenants a command works on."""

from sap_backend.backend import Backend, Tenant
from sap_backend.errors import NotConfigured, SetupRequired


def chosen_tenants(backend: Backend, environment: str | None) -> list[Tenant]:
    """The one named, or all.

    Raises:
        NotConfigured, SetupRequired
    """
    if fault := backend.settings.faults.get(environment or ""):
        raise SetupRequired(fault)
    tenants = [tenant for name, tenant in backend.tenants.items() if environment in (None, name)]
    if not tenants:
        raise NotConfigured(
            f"{environment or 'No environment'} is {'not ' if environment else ''}set up. "
            f"Set DSP_{environment or 'DEV'}_BASE_URL, _TOKEN_URL, _CLIENT_ID and _CLIENT_SECRET in the "
            "settings file, or DSP_MOCK_MODE=true for the sandbox."
        )
    return tenants
