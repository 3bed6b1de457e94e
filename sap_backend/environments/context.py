"""One call: who makes it, what they may reach, and how long it may take."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from google.protobuf.message import Message

from datasphere_api.plain import spell
from datasphere_api.v1 import common_pb2
from sap_backend.access.caller import EVERY, Caller
from sap_backend.domain.errors import NotConfigured, PermissionDenied, SetupRequired
from sap_backend.environments.access import EnvironmentAccess
from sap_backend.environments.environment import Environment
from sap_backend.settings import Settings
from sap_backend.settings.model import FILES

NO_FILES = (
    "FILES is not set up. Name a folder of exports with `datasphere-mcp --files PATH`, or in DSP_FILES_DIR."
)


@dataclass(frozen=True, slots=True, kw_only=True)
class CallContext:
    settings: Settings
    caller: Caller
    scope: str
    deadline: float
    """When to stop waiting for the tenant and answer with what there is (monotonic)."""
    validate: Callable[[Message], None]
    """The edge's check of a request, for those that saved tools and agents make in turn."""
    pinned_project: str = ""
    asked_at: float = field(default_factory=time.time)
    _environments: Mapping[str, Environment]

    def environment(self, chosen: common_pb2.Environment.ValueType, space: str = "") -> EnvironmentAccess:
        """The only way from a request to an environment.

        Raises:
            PermissionDenied, NotConfigured, SetupRequired
        """
        name = spell(common_pb2.Environment, chosen)
        if not self.may_use(name):
            raise PermissionDenied(f"The policy does not let you read {name}. See list_environments.")
        if fault := self.settings.faults.get(name):
            raise SetupRequired(f"{name} cannot be used. {fault}")
        if name == FILES and name not in self._environments:
            raise NotConfigured(NO_FILES)
        if name not in self._environments:
            raise NotConfigured(
                f"{name} is not set up. See list_environments for what is, or set DSP_{name}_BASE_URL and its "
                "OAuth client in the backend's settings file; `datasphere-backend doctor` shows where that is."
            )
        access = self._access(self._environments[name])
        if space:
            access.check_readable(space)
        return access

    def may_use(self, name: str) -> bool:
        return bool(self.caller.spaces(self.scope, name))

    def usable_environments(self) -> list[EnvironmentAccess]:
        return [self._access(held) for name, held in self._environments.items() if self.may_use(name)]

    def _access(self, environment: Environment) -> EnvironmentAccess:
        granted, readable = self.caller.spaces(self.scope, environment.name), environment.allowed_spaces
        if EVERY not in granted:
            readable = granted if readable is None else granted & readable
        return EnvironmentAccess(environment, readable, self.deadline, self.asked_at)
