import json
from pathlib import Path

import pytest

from sap_backend.domain.errors import SetupRequired
from sap_backend.settings import load_settings, settings_file

SECRET = "MARKED-1f$x${HOME}#y\\n="
BASE = {
    "DSP_DEV_BASE_URL": "https://tenant.example",
    "DSP_DEV_TOKEN_URL": "https://auth.example/oauth/token",
    "DSP_DEV_CLIENT_ID": "sb-1!b2|client!b3",
    "DSP_DEV_CLIENT_SECRET": SECRET,
}
EXPORT = [
    {"tenantUrl": None},
    {"tenantUrl": "https://other.example", "client_id": "other", "client_secret": "other"},
    {
        "id": 2,
        "tenantUrl": "https://Tenant.example/",
        "client_id": "exported",
        "client_secret": SECRET,
        "refresh_token": "refresh",
        "access_token": "access",
        "token_url": "https://auth.example/oauth/token",
        "authorization_flow": "authorization_code",
    },
]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"]


@pytest.fixture
def load(tmp_path):
    def load(*lines, environ=None, encoding="utf-8", **changed):
        text = "".join(f"{line}\r\n" for line in [*(f"{k}={v}" for k, v in (BASE | changed).items()), *lines])
        (tmp_path / ".env").write_bytes(text.encode(encoding))
        return load_settings({"DSP_ENV_FILE": str(tmp_path / ".env")} | (environ or {}))

    return load


def secret_of(settings):
    return settings.tenants["DEV"].client_secret.get_secret_value()


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_settings_file_works_as_windows_saves_it(load, encoding):
    settings = load("# Größe", encoding=encoding)

    assert settings.tenants["DEV"].base_url == "https://tenant.example"
    assert secret_of(settings) == SECRET


@pytest.mark.parametrize("form", ["{}", '"{}"', "'{}'", "{} ", "{} # note", '"{}" # note'])
@pytest.mark.parametrize("secret", [SECRET, "#starts-with-a-hash", "ends-with\\"])
def test_dollars_hashes_and_backslashes_in_a_secret_are_kept(load, form, secret):
    assert secret_of(load(DSP_DEV_CLIENT_SECRET=form.format(secret))) == secret


def test_a_quoted_windows_path_keeps_its_backslashes(load):
    assert str(load(DSP_CA_BUNDLE=r'"C:\temp\new\root ca.pem"').ca_bundle).endswith(
        r"C:\temp\new\root ca.pem"
    )


def test_a_relative_path_starts_at_the_settings_file(load, tmp_path):
    assert load(DSP_STATE_DIR="state").state_dir == tmp_path / "state"


@pytest.mark.parametrize("empty", ["", '""', "  ", " # none yet"])
def test_an_empty_value_means_unset(load, empty):
    environ = {"DSP_DEV_CLIENT_SECRET": "", "DSP_PROD_BASE_URL": ""}

    settings = load(DSP_QAS_BASE_URL=empty, DSP_DEV_SPACES=empty, environ=environ)

    assert list(settings.tenants) == ["DEV"]
    assert (settings.tenants["DEV"].spaces, secret_of(settings)) == (None, SECRET)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_secret_can_come_from_a_file_which_wins_from_the_environment(load, tmp_path, encoding):
    (tmp_path / "secret").write_bytes("from-a-file\r\n".encode(encoding))

    assert secret_of(load(environ={"DSP_DEV_CLIENT_SECRET_FILE": str(tmp_path / "secret")})) == "from-a-file"


def test_the_environment_wins_over_both_forms_in_the_file(load):
    settings = load(DSP_DEV_CLIENT_SECRET_FILE="missing", environ={"DSP_DEV_CLIENT_SECRET": "own"})

    assert secret_of(settings) == "own"


@pytest.mark.parametrize("name", ["HTTPS_PROXY", "https_proxy"])
def test_a_proxy_in_the_environment_wins_over_the_file(load, name):
    assert load(HTTPS_PROXY="http://file.example", environ={name: "http://own.example"}).https_proxy is None


def test_the_default_settings_file_is_not_in_the_working_directory():
    assert settings_file({}).is_absolute()
    assert settings_file({}).parent != Path.cwd()


@pytest.mark.parametrize(
    "pasted",
    [
        "https://tenant.example/dwaas-ui/index.html#/home&/db/S",
        "HTTPS://Tenant.Example:443/?a=b",
        "tenant.example",
    ],
)
def test_a_pasted_browser_address_is_cut_to_its_origin(load, pasted):
    assert load(DSP_DEV_BASE_URL=pasted).tenants["DEV"].base_url == "https://tenant.example"


@pytest.mark.parametrize("typed", ["A,B", "A, B,", "A;B", "A B", '["A", "B"]'])
def test_an_allow_list_is_read_as_people_type_it(load, typed):
    assert load(DSP_DEV_SPACES=typed).tenants["DEV"].spaces == {"A", "B"}


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("DSP_DEV_BASE_URL", "http://MARKED.example", "DSP_DEV_BASE_URL must be an https"),
        ("DSP_DEV_BASE_URL", "https://user:MARKED@t.example", "DSP_DEV_BASE_URL must be an https"),
        ("DSP_DEV_BASE_URL", "https://t.example:MARKED", "DSP_DEV_BASE_URL must be an https"),
        ("DSP_DEV_TOKEN_URL", "https://:MARKED@t.example", "DSP_DEV_TOKEN_URL must be an https"),
        ("DSP_DEV_TOKEN_URL", "", "DSP_DEV_TOKEN_URL is not set"),
        ("DSP_DEV_AUTH_MODE", "MARKED", "DSP_DEV_AUTH_MODE should be 'refresh_token' or"),
        ("DSP_DEV_SPACES_BACKEND", "MARKED", "DSP_DEV_SPACES_BACKEND should be 'cli' or"),
        ("DSP_DEV_SPACES", "MARKED,*", "DSP_DEV_SPACES must name spaces"),
        ("DSP_DEV_REQUESTS_PER_MINUTE", "MARKED", "PER_MINUTE should be a valid integer"),
        ("DSP_DEV_REQUESTS_PER_MINUTE", "0", "PER_MINUTE should be greater"),
        ("DSP_MOCK_MODE", "MARKED", "DSP_MOCK_MODE must be true or false"),
        ("DSP_DEV_CLIENT_SECRT", "MARKED", "Did you mean DSP_DEV_CLIENT_SECRET"),
        ("DSP_PROD_BASE_URL", "MARKED", "Did you mean DSP_PRD_BASE_URL"),
        ("DSP_DEV_CLIENT_SECRET_FILE", "MARKED", "not both"),
        ("DSP_DEV_REFRESH_TOKEN_FILE", "MARKED", "DSP_DEV_REFRESH_TOKEN_FILE: cannot read"),
        ("DSP_TOKEN_KEY_FILE", "~MARKED", "DSP_TOKEN_KEY_FILE: cannot read"),
        ("DSP_DEV_SECRETS_FILE", '[{"client_secret":"MARKED"}]', "DSP_DEV_SECRETS_FILE: cannot read"),
    ],
)
def test_a_mistyped_setting_names_its_cause_and_never_a_value(tmp_path, load, name, value, cause):
    (tmp_path / "empty").touch()
    environ = BASE | {name: value, "DSP_ENV_FILE": str(tmp_path / "empty")}

    for attempt in (lambda: load(**{name: value}), lambda: load_settings(environ)):
        with pytest.raises(SetupRequired, match=cause) as error:
            attempt()
        assert "marked" not in error.value.message.lower()


@pytest.mark.parametrize(
    "line",
    ["MARKED", "MARKED==x", 'DSP_TOKEN_KEY="MARKED', "DSP_TOKEN_KEY: MARKED", "DSP_DEV_CLIENT_ID=MARKED"],
)
def test_a_broken_line_is_named_by_its_number_alone(load, line):
    with pytest.raises(SetupRequired, match="line 6:") as error:
        load("", line)

    assert "MARKED" not in error.value.message


def test_a_file_in_a_legacy_encoding_says_how_to_save_it(load):
    with pytest.raises(SetupRequired, match="Save it as UTF-8"):
        load("# Größe", encoding="cp1252")


def test_mock_mode_reads_no_real_credential(load):
    unreadable = {"DSP_DEV_SECRETS_FILE": "missing", "DSP_TOKEN_KEY_FILE": "missing"}

    settings = load(**unreadable, HTTPS_PROXY="http://a:b@proxy.example", environ={"DSP_MOCK_MODE": "true"})

    assert (settings.tenants, settings.token_key, settings.https_proxy) == ({}, None, None)


def test_printing_the_settings_shows_no_secret(load):
    assert "MARKED" not in repr(load(DSP_TOKEN_KEY="MARKED", DSP_DEV_REFRESH_TOKEN="MARKED"))


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_only_the_matching_entry_of_an_export_is_used_and_settings_win_over_it(load, tmp_path, encoding):
    (tmp_path / "export.json").write_text(json.dumps(EXPORT, indent=2), encoding, newline="\r\n")

    settings = load(DSP_DEV_SECRETS_FILE="export.json", DSP_DEV_CLIENT_SECRET="", DSP_DEV_TOKEN_URL="")

    dev = settings.tenants["DEV"]
    assert (secret_of(settings), dev.refresh_token.get_secret_value()) == (SECRET, "refresh")
    assert (dev.client_id.get_secret_value(), dev.auth_mode) == (BASE["DSP_DEV_CLIENT_ID"], "refresh_token")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps(EXPORT[:2]), "has 0"),
        (json.dumps(EXPORT * 2), "has 2"),
        (f"WARNING\n{json.dumps(EXPORT)}", "nothing around it"),
    ],
    ids=["other tenant", "twice", "with a warning"],
)
def test_an_export_that_does_not_fit_says_why(load, tmp_path, text, cause):
    (tmp_path / "export.json").write_text(text)

    with pytest.raises(SetupRequired, match=cause) as error:
        load(DSP_DEV_SECRETS_FILE="export.json")

    assert "MARKED" not in error.value.message


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("DSP_DEV_ALLOWED_SPACES", "DSP_DEV_SPACES"),
        ("DSP_ENVFILE", "DSP_ENV_FILE"),
        ("DSP_ENV_FIEL", "DSP_ENV_FILE"),
        ("DSP_BACKEND_ADRESS", "DSP_BACKEND_ADDRESS"),
        ("DSP_APIKEY", "DSP_API_KEY"),
        ("DSP_POLICY", "DSP_POLICY_FILE"),
        ("DSP_MOCK", "DSP_MOCK_MODE"),
    ],
)
def test_a_slip_in_the_environment_is_not_ignored(typed, meant):
    with pytest.raises(SetupRequired, match=f"{typed} is not a setting. Did you mean {meant}\\?"):
        load_settings({"DSP_MOCK_MODE": "true", typed: "x"})


def test_a_setting_of_the_frontend_is_passed_over_in_the_environment_and_refused_in_the_file(tmp_path):
    assert load_settings({"DSP_MOCK_MODE": "true", "DSP_API_KEY": "x", "DSP_HOST": "of another program"})
    (tmp_path / "file").write_text("DSP_API_KEY=x")
    with pytest.raises(SetupRequired, match="line 1: DSP_API_KEY belongs in the MCP server's environment"):
        load_settings({"DSP_ENV_FILE": str(tmp_path / "file")})
