"""A verified caller and their rights."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from datasphere_api.tools import INSPECT, USE

EVERY = "*"
KEY_SUBJECT = "key:"
"""With its name, an API key's subject."""

_CALLS_WITHOUT_A_GRANT = 600


@dataclass(frozen=True, slots=True)
class Right:
    """Rights never mix: a scope or tag holds only for the environments and spaces granted with it."""

    scopes: frozenset[str]
    environments: frozenset[str]
    spaces: frozenset[str]
    access_tags: frozenset[str]
    calls_per_minute: int = 0
    sap_membership: bool = False
    """It opens nothing itself. `Caller.as_member_of` derives the right that does."""


@dataclass(frozen=True, slots=True)
class Caller:
    subject: str
    rights: tuple[Right, ...]
    groups: frozenset[str] = frozenset()
    expires_at: int | None = None
    key_id: str = ""
    """Tells apart the holders of API keys that had the same name."""
    is_local: bool = False
    """The person who started a private backend, and who could read its settings anyway."""
    email: str = ""
    """As the identity provider states it."""
    issuer: str = ""
    """Whose word `subject` is, and in which claim. Another provider may give the same subject to someone else."""

    @property
    def subject_source(self) -> str:
        """With `subject`, it tells one owner of stored data from every other. Empty for the local user."""
        return self.key_id or self.issuer

    @property
    def emails(self) -> list[str]:
        """A subject or a key's name may be an address too."""
        names = (self.email, self.subject.removeprefix(KEY_SUBJECT) if self.key_id else self.subject)
        return [name for name in dict.fromkeys(names) if "@" in name]

    def has_scope(self, scope: str) -> bool:
        return scope == EVERY or any(scope in right.scopes for right in self.rights)

    def spaces(self, scope: str, environment: str) -> frozenset[str]:
        """The spaces granted, which may include EVERY."""
        return frozenset(space for right in self._in_force(scope, environment) for space in right.spaces)

    def spaces_if_member(self, scope: str, environment: str) -> frozenset[str]:
        """The spaces granted on condition of SAP membership, which may include EVERY."""
        rights = self._rights_in(scope, environment)
        return frozenset(space for right in rights if right.sap_membership for space in right.spaces)

    def as_member_of(self, environment: str, spaces: frozenset[str]) -> "Caller":
        """With the rights that follow when their SAP user is a member of `spaces`."""
        derived = tuple(
            replace(
                right,
                environments=frozenset([environment]),
                spaces=frozenset(space for space in spaces - {EVERY} if covers(right.spaces, space)),
                sap_membership=False,
            )
            for right in self.rights
            if right.sap_membership and covers(right.environments, environment)
        )
        return replace(self, rights=self.rights + derived)

    def has_a_right_in(self, environment: str) -> bool:
        return any(right.scopes and covers(right.environments, environment) for right in self.rights)

    def access_tags(self, scope: str, environment: str, space: str) -> frozenset[str]:
        """The tags granted, which may include EVERY."""
        rights = self._in_force(scope, environment)
        return frozenset(tag for right in rights if covers(right.spaces, space) for tag in right.access_tags)

    def calls_per_minute(self, scope: str, environment: str | None) -> int:
        """The highest limit among the grants that can allow such a call."""
        rights = (
            self._rights_in(scope, environment)
            if environment
            else (r for r in self.rights if scope in r.scopes)
        )
        return max((right.calls_per_minute for right in rights), default=_CALLS_WITHOUT_A_GRANT)

    def _in_force(self, scope: str, environment: str) -> Iterator[Right]:
        return (right for right in self._rights_in(scope, environment) if not right.sap_membership)

    def _rights_in(self, scope: str, environment: str) -> Iterator[Right]:
        return (r for r in self.rights if scope in r.scopes and covers(r.environments, environment))


def covers(granted: frozenset[str], name: str) -> bool:
    return EVERY in granted or name in granted


NOBODY = Caller("browser", ())
"""Stands in where an RPC needs no credential."""

_ALL = frozenset([EVERY])
LOCAL_USER = Caller("local", (Right(frozenset([INSPECT, USE]), _ALL, _ALL, _ALL),), is_local=True)
