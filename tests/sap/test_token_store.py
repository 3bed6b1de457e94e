import pytest

from sap_backend.domain.errors import SetupRequired
from sap_backend.plumbing.state_folder import fingerprint
from sap_backend.sap.token_store import StoredSignIn, TokenStore

# Users hold files like these. Add literals for a new version, and never change these.
VERSION_1_PLAIN = '{"version":1,"configured":"c0ffee","grant":"g1","token":"stored-refresh-token"}'
VERSION_1_ENCRYPTED = (
    '{"version":1,"configured":"c0ffee","grant":"g1","token":"gAAAAABrOO8EZGjp1sJp46oms04IG-EUG'
    'LqCyVlk-9EL9cXQVJbFgShvvwsmkury9pDifb5NMvQ31B2StZdA36HD1kAPTXcTEH-ynp2ji0m16auKJ6HJfOo=","'
    'salt":"45ca2bf787b32ad37ced5747bb48fdd0"}'
)


@pytest.mark.parametrize(
    ("stored", "key"), [(VERSION_1_PLAIN, None), (VERSION_1_ENCRYPTED, "the key")], ids=["plain", "encrypted"]
)
def test_format_version_1_always_opens(tmp_path, stored, key):
    (tmp_path / "token.json").write_text(stored)

    assert TokenStore(tmp_path, "c0ffee", key).load() == StoredSignIn("g1", "stored-refresh-token")


def test_the_fingerprint_that_finds_a_stored_token_never_changes():
    assert fingerprint("https://tenant.example", "client") == "82a8bd48f7d3eda1c01d3519189ae9a3"


def test_setting_a_key_encrypts_a_token_that_was_stored_plain(tmp_path):
    (tmp_path / "token.json").write_text(VERSION_1_PLAIN)
    store = TokenStore(tmp_path, "c0ffee", "new key")

    assert store.load() == store.load() == StoredSignIn("g1", "stored-refresh-token")
    assert "stored-refresh-token" not in (tmp_path / "token.json").read_text()


@pytest.mark.parametrize(
    ("stored", "key", "advice"),
    [
        (VERSION_1_ENCRYPTED, None, "DSP_TOKEN_KEY"),
        (VERSION_1_ENCRYPTED, "wrong", "DSP_TOKEN_KEY"),
        (VERSION_1_PLAIN[:30], None, "damaged"),
        (VERSION_1_PLAIN.replace("g1", "\xff"), None, "damaged"),
        (VERSION_1_PLAIN.replace(":1,", ":2,"), None, "Upgrade"),
    ],
    ids=["no key", "wrong key", "cut", "not text", "newer"],
)
def test_a_file_that_does_not_open_says_why_and_is_kept(tmp_path, stored, key, advice):
    (tmp_path / "token.json").write_text(stored, "latin-1")

    with pytest.raises(SetupRequired, match=advice):
        TokenStore(tmp_path, "c0ffee", key).load()

    assert (tmp_path / "token.json").read_text("latin-1") == stored
