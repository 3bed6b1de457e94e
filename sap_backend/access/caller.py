"""A verified caller and their rights."""

from dataclasses import dataclass

EVERY = "*"


@dataclass(frozen=True, slots=True)
class Right:
    """Rights never mix: a scope holds only for the environments and spaces granted with it."""

    scopes: frozenset[str]
    environments: frozenset[str]
    spaces: frozenset[str]


@dataclass(frozen=True, slots=True)
class Caller:
    subject: str
    rights: tuple[Right, ...]
    is_local: bool = False
    """The person who started a private backend, and who could read its settings anyway."""

    def has_scope(self, scope: str) -> bool:
        return scope == EVERY or any(_covers(right.scopes, scope) for right in self.rights)

    def spaces(self, scope: str, environment: str) -> frozenset[str]:
        """The spaces granted, which may include EVERY."""
        return frozenset(
            space
            for right in self.rights
            if _covers(right.scopes, scope) and _covers(right.environments, environment)
            for space in right.spaces
        )


def _covers(granted: frozenset[str], name: str) -> bool:
    return EVERY in granted or name in granted


_ALL = frozenset([EVERY])
LOCAL_USER = Caller("local", (Right(_ALL, _ALL, _ALL),), is_local=True)
