"""Gathers settings from the environment, the settings file and the secret files that they name."""

import difflib
import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

import platformdirs
from dotenv.parser import parse_stream
from pydantic import BaseModel, SecretStr, TypeAdapter, ValidationError

from sap_backend.domain.errors import SetupRequired
from sap_backend.domain.ids import TENANT_NAMES
from sap_backend.plumbing.files import read_text
from sap_backend.settings.cli_export import read_cli_export
from sap_backend.settings.model import AGENTS, APP_NAME, Settings, TenantSettings

_Model = TypeVar("_Model", bound=BaseModel)

_PROXY = "HTTPS_PROXY"
_MODEL_PREFIX = "DSP_MODEL_"
# A private backend inherits the frontend's environment, and so can name a slip in these too.
_NEVER_IN_THE_FILE = (
    "DSP_ENV_FILE",
    "DSP_API_KEY",
    "DSP_API_KEY_FILE",
    "DSP_BACKEND_ADDRESS",
    "DSP_BACKEND_CA",
    "DSP_BACKEND_CLIENT_CERT",
    "DSP_BACKEND_CLIENT_KEY",
)


def _holds(model: type[BaseModel], field: str, kind: type) -> bool:
    annotation = model.model_fields[field].annotation
    return kind is annotation or kind in get_args(annotation)


def _settable(model: type[BaseModel], prefix: str) -> dict[str, str]:
    return {prefix + name.upper(): name for name, field in model.model_fields.items() if not field.exclude}


def known_settings() -> dict[str, bool]:
    """Every setting's name, and whether its value is a path."""
    known = {}
    sections: list[tuple[type[BaseModel], str]] = [(Settings, "DSP_")]
    for model, prefix in sections + [(TenantSettings, f"DSP_{name}_") for name in TENANT_NAMES]:
        for key, field in _settable(model, prefix).items():
            known[key] = _holds(model, field, Path)
            if _holds(model, field, SecretStr):
                known[f"{key}_FILE"] = True
    return known


_KNOWN = known_settings()


def settings_file(environ: Mapping[str, str]) -> Path:
    """Never in the working directory, which may be a stranger's repository."""
    named = environ.get("DSP_ENV_FILE", "").strip()
    return _expanded(named) if named else platformdirs.user_config_path(APP_NAME, False) / ".env"


def load_settings(environ: Mapping[str, str]) -> Settings:
    """A fault in one environment or in the language model goes into `faults`, and spares the rest.

    Raises:
        SetupRequired: It names the setting at fault, and never its value.
    """
    own = _from_environment(environ)
    path = settings_file(environ)
    wanted = environ.get("DSP_ENV_FILE", "").strip() or (not _is_mock(own) and path.exists())
    stored = _from_file(path) if wanted else {}
    # A secret and its _FILE form are one setting, so either in the environment hides both in the file.
    values = {
        k: v for k, v in stored.items() if k.removesuffix("_FILE") not in own and f"{k}_FILE" not in own
    }
    values |= own

    faults: dict[str, str] = {}
    try:
        _check_language_model(values)
    except SetupRequired as fault:
        faults[AGENTS] = fault.message
        values = {key: value for key, value in values.items() if not key.startswith(_MODEL_PREFIX)}
    if _is_mock(values):
        harmless = {key: value for key, value in values.items() if not key.startswith("DSP_TOKEN_KEY")}
        rows = {name for name in TENANT_NAMES if _is_on(values, f"DSP_{name}_ROWS")}
        fields = _fields(Settings, "DSP_", harmless) | {"faults": faults, "sandbox_rows": rows}
        return _build(Settings, "DSP_", fields)
    tenants, tenant_faults = _tenants(values)
    proxy = None if environ.get(_PROXY) or environ.get(_PROXY.lower()) else stored.get(_PROXY)
    derived = {"tenants": tenants, "https_proxy": proxy, "faults": tenant_faults | faults}
    return _build(Settings, "DSP_", _fields(Settings, "DSP_", values) | derived)


def _check_language_model(values: Mapping[str, str]) -> None:
    own = {key: value for key, value in values.items() if key.startswith(_MODEL_PREFIX)}
    settings = _build(Settings, "DSP_", _fields(Settings, "DSP_", own))
    if bool(settings.model_base_url) != bool(settings.model_name):
        raise SetupRequired("Set both DSP_MODEL_BASE_URL and DSP_MODEL_NAME.")
    client = [settings.model_token_url, settings.model_client_id, settings.model_client_secret]
    if any(client) and not all(client):
        raise SetupRequired(
            "Set all of DSP_MODEL_TOKEN_URL, DSP_MODEL_CLIENT_ID and DSP_MODEL_CLIENT_SECRET."
        )
    if any(client) and settings.model_api_key:
        raise SetupRequired("Set DSP_MODEL_API_KEY or DSP_MODEL_TOKEN_URL, not both.")


def _tenants(values: Mapping[str, str]) -> tuple[dict[str, TenantSettings], dict[str, str]]:
    """The usable environments, and the fault of each other one. Raises: SetupRequired, if none is usable."""
    tenants, faults = {}, {}
    for name in TENANT_NAMES:
        if any(key.startswith(f"DSP_{name}_") for key in values):
            try:
                tenants[name] = _tenant(f"DSP_{name}_", values)
            except SetupRequired as fault:
                faults[name] = fault.message
    if faults and not tenants and "DSP_FILES_DIR" not in values:
        raise SetupRequired(" ".join(faults.values()))
    return tenants, faults


def _is_mock(values: Mapping[str, str]) -> bool:
    return _is_on(values, "DSP_MOCK_MODE")


def _is_on(values: Mapping[str, str], key: str) -> bool:
    try:
        return TypeAdapter(bool).validate_python(values.get(key, False))
    except ValidationError:
        raise SetupRequired(f"{key} must be true or false.") from None


def _from_environment(environ: Mapping[str, str]) -> dict[str, str]:
    values = {}
    for key, value in environ.items():
        if not value.strip() or key in _NEVER_IN_THE_FILE:
            continue
        if key in _KNOWN:
            values[key] = _resolved(key, value.strip(), Path.cwd())
        elif key == "DSP_SPACES":  # Ignoring it would leave every space open.
            raise SetupRequired("DSP_SPACES is not a setting. Name the environment, as in DSP_DEV_SPACES.")
        elif key.startswith("DSP_TLS_"):
            raise SetupRequired(
                f"{key} is not a setting. Use DSP_TLS_CERT, DSP_TLS_KEY and DSP_TLS_CLIENT_CA."
            )
        # Other programs may own other DSP_ names, so only a near miss is an error.
        elif key.startswith("DSP_") and (meant := _nearest(key, 0.9)):
            raise SetupRequired(f"{key} is not a setting. Did you mean {meant}?")
        elif key.startswith(tuple(f"DSP_{name}_" for name in TENANT_NAMES)):
            raise SetupRequired(f"{key} is not a setting. {_hint(key)}")
    return values


def _from_file(path: Path) -> dict[str, str]:
    values: dict[str, str] = {}
    # The parser would read \t and \n in a quoted Windows path as escapes.
    text = read_text(path, "DSP_ENV_FILE").replace("\\", "\0")
    for binding in parse_stream(io.StringIO(text, newline=None)):
        source = binding.original.string
        line = binding.original.line + source[: len(source) - len(source.lstrip())].count("\n")
        where = f"{path}, line {line}"
        if binding.error or (binding.key and binding.value is None):
            raise SetupRequired(f"{where}: expected NAME=value, with any quotes closed.")
        value = (binding.value or "").replace("\0", "\\").strip()
        key = (binding.key or "").upper()
        if not value or (value.startswith("#") and f" {value}" in source):
            continue
        if key in _NEVER_IN_THE_FILE:
            raise SetupRequired(f"{where}: {key} belongs in the MCP server's environment, not in this file.")
        if key not in _KNOWN and key != _PROXY:
            # The line may be the tail of a wrapped secret, so it is not repeated.
            raise SetupRequired(f"{where}: not a setting of the backend. {_hint(key)}")
        value = _resolved(key, value, path.absolute().parent)
        if values.setdefault(key, value) != value:
            raise SetupRequired(f"{where}: {key} is set twice, to different values. Remove one.")
    return values


def _nearest(key: str, cutoff: float) -> str | None:
    completed = [key + ending for ending in ("_FILE", "_DIR", "_MODE") if key + ending in _KNOWN]
    similar = difflib.get_close_matches(key, [*_KNOWN, *_NEVER_IN_THE_FILE], 1, cutoff)
    return next(iter(completed + similar), None)


def _hint(key: str) -> str:
    meant = _nearest(key, 0.7)
    return f"Did you mean {meant}?" if meant else "See docs/settings.md for the names."


def _resolved(key: str, value: str, folder: Path) -> str:
    return str(folder / _expanded(value)) if _KNOWN.get(key) else value


def _expanded(path: str) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises for an unknown ~user)


def _fields(model: type[BaseModel], prefix: str, values: Mapping[str, str]) -> dict[str, Any]:
    fields = {}
    for key, field in _settable(model, prefix).items():
        file_key = f"{key}_FILE"
        if key in values and file_key in values:
            raise SetupRequired(f"Set {key} or {file_key}, not both.")
        if file_key in values:
            if secret := read_text(Path(values[file_key]), file_key, secret=True).strip():
                fields[field] = secret
            elif field == "token_key":  # Taking it for unset would store tokens in clear.
                raise SetupRequired(f"{file_key} names an empty file. Put a long random key in it.")
        elif key in values:
            fields[field] = values[key]
    return fields


def _tenant(prefix: str, values: Mapping[str, str]) -> TenantSettings:
    fields = _fields(TenantSettings, prefix, values)
    if "secrets_file" in fields and "base_url" in fields:
        fields = read_cli_export(Path(fields["secrets_file"]), fields["base_url"], prefix) | fields
    tenant = _build(TenantSettings, prefix, fields)
    _check_linking(prefix, tenant, values)
    return tenant


def _check_linking(prefix: str, tenant: TenantSettings, values: Mapping[str, str]) -> None:
    if bool(tenant.link_client_id) != bool(tenant.link_client_secret):
        raise SetupRequired(f"Set both {prefix}LINK_CLIENT_ID and {prefix}LINK_CLIENT_SECRET, or neither.")
    if not tenant.link_client_id:
        return
    if tenant.link_client_id == tenant.client_id.get_secret_value():
        raise SetupRequired(f"{prefix}LINK_CLIENT_ID must be an OAuth client of its own, for callers alone.")
    if "DSP_LINK_URL" not in values:
        raise SetupRequired(f"{prefix}LINK_CLIENT_ID needs DSP_LINK_URL, the frontend's public address.")
    if "DSP_TOKEN_KEY" not in values and "DSP_TOKEN_KEY_FILE" not in values:
        raise SetupRequired(
            f"{prefix}LINK_CLIENT_ID needs DSP_TOKEN_KEY, a long random key for callers' tokens."
        )


def _build(model: type[_Model], prefix: str, fields: dict[str, Any]) -> _Model:
    try:
        return model(**fields)
    except ValidationError as error:
        problems = []
        for problem in error.errors(include_input=False):
            cause = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
            name = prefix + str(problem["loc"][0]).upper()
            problems.append(f"{name} {'is not set' if problem['type'] == 'missing' else cause}.")
        raise SetupRequired(" ".join(problems)) from None
