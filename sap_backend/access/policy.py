"""The policy file: who may call, and what they may read. Whatever it does not grant is denied."""

from collections.abc import Collection
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, Self

import structlog
from pydantic import BeforeValidator, Field, model_validator

from sap_backend.access.caller import Caller, Right
from sap_backend.errors import SetupRequired
from sap_backend.files import read_text
from sap_backend.settings.model import HttpsUrl
from sap_backend.yaml_files import Names, Texts, Written, listed, parse_yaml

log = structlog.get_logger()

KEY_SUBJECT = "key:"
KEY_NAME = r"^[\w.@-]{1,64}$"


class IdentityProvider(Written):
    issuer: HttpsUrl
    audience: Texts = Field(min_length=1)
    jwks_url: HttpsUrl | None = None
    subject_claim: str = "sub"
    groups_claim: str = "groups"


class ApiKey(Written):
    name: str = Field(pattern=KEY_NAME)
    sha256: str = Field(pattern="^[0-9a-f]{64}$")
    groups: Texts = ()
    expires: date | None = None


class Grant(Written):
    subjects: Texts = ()
    groups: Texts = ()
    scopes: Annotated[tuple[Literal["datasphere:inspect", "datasphere:use"], ...], BeforeValidator(listed)]
    environments: Annotated[tuple[Literal["DEV", "QAS", "PRD", "*"], ...], BeforeValidator(listed)]
    spaces: Names
    access_tags: Names = ()
    calls_per_minute: int = Field(600, ge=1)

    @model_validator(mode="after")
    def _names_someone(self) -> Self:
        if not self.subjects and not self.groups:
            raise ValueError("a grant needs subjects or groups")
        if "*" in self.subjects + self.groups:
            raise ValueError("subjects and groups take no *; name a group that holds everyone")
        return self


class Policy(Written):
    version: Literal["1"] = "1"
    identity_provider: IdentityProvider | None = None
    api_keys: Annotated[tuple[ApiKey, ...], BeforeValidator(listed)] = ()
    grants: Annotated[tuple[Grant, ...], BeforeValidator(listed)] = ()

    @cached_property
    def keys_by_hash(self) -> dict[str, ApiKey]:
        return {key.sha256: key for key in self.api_keys}

    def caller(
        self,
        subject: str,
        groups: frozenset[str],
        expires_at: int | None,
        carried: Collection[str] | None = None,
    ) -> Caller:
        """`carried` is a token's scopes: the caller gets only those that it carries and the policy grants."""
        grants = [g for g in self.grants if subject in g.subjects or not groups.isdisjoint(g.groups)]
        rights = tuple(
            Right(
                frozenset(scope for scope in grant.scopes if carried is None or scope in carried),
                frozenset(grant.environments),
                frozenset(grant.spaces),
                frozenset(grant.access_tags),
            )
            for grant in grants
        )
        return Caller(
            subject, rights, groups, max((g.calls_per_minute for g in grants), default=60), expires_at
        )


class PolicyFile:
    """Read again whenever it changes, so a key can be revoked without a restart."""

    def __init__(self, path: Path) -> None:
        """Raises: SetupRequired"""
        self._path = path
        self._seen = self._stamp()
        self._policy: Policy | None = read_policy(path)

    def current(self) -> Policy:
        """Raises: SetupRequired. The old policy is not kept, because the edit may have been a revocation."""
        if (stamp := self._stamp()) != self._seen:
            self._seen = stamp
            try:
                self._policy = read_policy(self._path)
            except SetupRequired as error:
                self._policy = None
                log.error("policy file is not usable, so every caller is refused", cause=error.message)
        if not self._policy:
            raise SetupRequired("The backend's policy file has an error. Its log says where.")
        return self._policy

    def _stamp(self) -> tuple[int, ...]:
        try:
            status = self._path.stat()
        except OSError:
            return ()
        return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino


def read_policy(path: Path) -> Policy:
    return parse_yaml(read_text(path, "DSP_POLICY_FILE"), Policy, str(path))
