"""The policy file: who may call, and what they may read. Whatever it does not grant is denied."""

import re
import time
from collections.abc import Collection
from datetime import UTC, date, datetime
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import structlog
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from sap_backend.access.caller import KEY_SUBJECT, Caller, Right
from sap_backend.access.identity_provider import IdentityProvider
from sap_backend.domain.errors import SetupRequired
from sap_backend.plumbing.files import read_text
from sap_backend.plumbing.yaml_files import BlankIsUnset, Names, StrictModel, Texts, listed, parse_yaml

log = structlog.get_logger()

_KEY_NAME = r"^[\w.@-]{1,64}$"
_DAY_SECONDS = 86400


def _upper(value: Any) -> Any:
    return value.upper() if isinstance(value, str) else value


def _key_name(name: str) -> str:
    if not re.fullmatch(_KEY_NAME, name):
        raise ValueError("must be 1 to 64 letters, digits or . _ @ -, with no spaces")
    return name


def _whole_ids(spaces: tuple[str, ...]) -> tuple[str, ...]:
    if any(space != "*" and re.search(r"[\s;:*?]", space) for space in spaces):
        raise ValueError('spaces takes whole space ids separated by commas, or "*" for all')
    return spaces


_Environment = Annotated[Literal["DEV", "QAS", "PRD", "FILES", "*"], BeforeValidator(_upper)]


class ApiKey(StrictModel):
    name: Annotated[str, AfterValidator(_key_name)]
    sha256: Annotated[str, AfterValidator(str.lower)] = Field(pattern="^[0-9a-fA-F]{64}$")
    groups: Texts = ()
    expires: Annotated[date | None, BlankIsUnset] = None

    @property
    def subject(self) -> str:
        return KEY_SUBJECT + self.name

    @property
    def id(self) -> str:
        """Unlike the name, it is never issued again. Stored chats hold it."""
        return self.sha256[:32]

    @property
    def expires_at(self) -> int | None:
        """It works through its last day, in UTC."""
        if not self.expires:
            return None
        return int(datetime.combine(self.expires, datetime.min.time(), UTC).timestamp()) + _DAY_SECONDS

    def has_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= time.time()


class Grant(StrictModel):
    subjects: Texts = ()
    groups: Texts = ()
    scopes: Annotated[tuple[Literal["datasphere:inspect", "datasphere:use"], ...], BeforeValidator(listed)]
    environments: Annotated[tuple[_Environment, ...], BeforeValidator(listed)]
    spaces: Annotated[Names, AfterValidator(_whole_ids)]
    access_tags: Names = ()
    calls_per_minute: int = Field(600, ge=1)
    sap_membership: bool = False
    """Of `spaces`, only those that the caller's own SAP user is a member of."""

    @model_validator(mode="after")
    def _names_someone(self) -> Self:
        if not self.subjects and not self.groups:
            raise ValueError("a grant needs subjects or groups")
        if "*" in self.subjects + self.groups:
            raise ValueError("subjects and groups take no *; name a group that holds everyone")
        return self


def _each_once(keys: tuple[ApiKey, ...]) -> tuple[ApiKey, ...]:
    """Otherwise deleting a key's entry might not revoke it, or two holders would share their grants."""
    names: dict[str, str] = {}
    seen: set[str] = set()
    for key in keys:
        if key.name in seen:
            raise ValueError(f"two keys are named {key.name}; rename one, and give them a group to share")
        seen.add(key.name)
        if key.sha256 in names:
            raise ValueError(f"the keys {names[key.sha256]} and {key.name} have the same sha256")
        names[key.sha256] = key.name
    return keys


class Policy(StrictModel):
    version: Literal["1"] = "1"
    identity_provider: Annotated[IdentityProvider | None, BlankIsUnset] = None
    api_keys: Annotated[tuple[ApiKey, ...], BeforeValidator(listed), AfterValidator(_each_once)] = ()
    grants: Annotated[tuple[Grant, ...], BeforeValidator(listed)] = ()

    @cached_property
    def keys_by_hash(self) -> dict[str, ApiKey]:
        return {key.sha256: key for key in self.api_keys}

    def subject_source(self, subject: str) -> str | None:
        """`Caller.subject_source` of whoever can sign in as `subject` now."""
        if subject.startswith(KEY_SUBJECT):
            return next((key.id for key in self.api_keys if key.subject == subject), None)
        return self.identity_provider.source_of_subjects if self.identity_provider else None

    def caller(
        self,
        subject: str,
        groups: frozenset[str],
        expires_at: int | None,
        carried: Collection[str] | None = None,
        key_id: str = "",
    ) -> Caller:
        """`carried` is a token's scopes: the caller gets only those that it carries and the policy grants."""
        grants = [g for g in self.grants if subject in g.subjects or not groups.isdisjoint(g.groups)]
        rights = tuple(
            Right(
                frozenset(scope for scope in grant.scopes if carried is None or scope in carried),
                frozenset(grant.environments),
                frozenset(grant.spaces),
                frozenset(grant.access_tags),
                grant.calls_per_minute,
                grant.sap_membership,
            )
            for grant in grants
        )
        return Caller(subject, rights, groups, expires_at, key_id)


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
