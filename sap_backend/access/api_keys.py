"""API keys. They are random, so a plain hash is enough to store them."""

import hashlib
import secrets

PREFIX = "dsp_"


def new_key() -> str:
    return PREFIX + secrets.token_urlsafe(32)


def hash_of(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()
