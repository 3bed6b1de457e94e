"""A verified caller and their rights."""

from collections.abc import Iterator
from dataclasses import dataclass

from datasphere_api.tools import INSPECT, USE

EVERY = "*"

_CALLS_WITHOUT_A_GRANT = 600


@dataclass(frozen=True, slots=True)
class Right:
    """Rights never mix: a scope or tag holds only for the environments and spaces granted with it."""

    scopes: frozenset[str]
    environments: frozenset[str]
    spaces: frozenset[str]
    access_tags: frozenset[str]
    calls_per_minute: int = 0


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

    def has_scope(self, scope: str) -> bool:
        return scope == EVERY or any(scope in right.scopes for right in self.rights)

    def spaces(self, scope: str, environment: str) -> frozenset[str]:
        """The spaces granted, which may include EVERY."""
        return frozenset(space for right in self._rights_in(scope, environment) for space in right.spaces)

    def access_tags(self, scope: str, environment: str, space: str) -> frozenset[str]:
        """The tags granted, which may include EVERY."""
        rights = self._rights_in(scope, environment)
        return frozenset(tag for right in rights if covers(right.spaces, space) for tag in right.access_tags)

    def calls_per_minute(self, scope: str, environment: str | None) -> int:
        """The highest limit among the grants that can allow such a call."""
        rights = (
            self._rights_in(scope, environment)
            if environment
            else (r for r in self.rights if scope in r.scopes)
        )
        return max((right.calls_per_minute for right in rights), default=_CALLS_WITHOUT_A_GRANT)

    def _rights_in(self, scope: str, environment: str) -> Iterator[Right]:
        return (r for r in self.rights if scope in r.scopes and covers(r.environments, environment))


def covers(granted: frozenset[str], name: str) -> bool:
    return EVERY in granted or name in granted


_ALL = frozenset([EVERY])
LOCAL_USER = Caller("local", (Right(frozenset([INSPECT, USE]), _ALL, _ALL, _ALL),), is_local=True)
