"""The backend's settings: its environment first, then the settings file."""

from sap_backend.settings.load import load_settings, settings_file
from sap_backend.settings.model import Settings, TenantSettings

__all__ = ["Settings", "TenantSettings", "load_settings", "settings_file"]
