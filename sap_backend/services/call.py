"""One call: who makes it, what they may reach, and how long it may take."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from datasphere_api.plain import spell
from datasphere_api.v1.common_pb2 import Coverage, Environment
from sap_backend.access.caller import EVERY, Caller
from sap_backend.backend import Backend, Tenant
from sap_backend.errors import NotConfigured, PermissionDenied, SetupRequired
from sap_backend.index.view import IndexView

_T = TypeVar("_T")


@dataclass(frozen=True, slots=True)
class Call:
    backend: Backend
    caller: Caller
    scope: str
    deadline: float
    """When to stop waiting for the index and answer with what there is (monotonic)."""
    pinned_project: str = ""
    asked_at: float = field(default_factory=time.time)

    def tenant(self, environment: Environment.ValueType, space: str = "") -> Tenant:
        """The only way from a request to a tenant.

        Raises:
            PermissionDenied, NotConfigured, SetupRequired
        """
        name = spell(Environment, environment)
        if not self.caller.spaces(self.scope, name):
            raise PermissionDenied(f"The policy does not let you read {name}. See list_environments.")
        if fault := self.backend.settings.faults.get(name):
            raise SetupRequired(f"{name} cannot be used. {fault}")
        tenant = self.backend.tenants.get(name)
        if not tenant:
            raise NotConfigured(
                f"{name} is not set up. See list_environments for what is, or set DSP_{name}_BASE_URL and its "
                "OAuth client in the backend's settings file; `datasphere-backend doctor` shows where that is."
            )
        if space and not self.may_read(tenant)(space):
            raise PermissionDenied(
                f"The settings or the policy do not let you read {space} in {name}. See list_spaces."
            )
        return tenant

    def readable_spaces(self, tenant: Tenant) -> frozenset[str] | None:
        """None when nothing limits them."""
        granted = self.caller.spaces(self.scope, tenant.name)
        allowed = tenant.connection.settings.spaces
        if EVERY in granted:
            return allowed
        return granted if allowed is None else granted & allowed

    def may_read(self, tenant: Tenant) -> Callable[[str], bool]:
        spaces = self.readable_spaces(tenant)
        return lambda space: spaces is None or space in spaces

    async def ask_index(
        self, tenant: Tenant, question: Callable[[IndexView], _T], refresh: bool = False
    ) -> _T:
        return await tenant.index.answer(
            question, self.may_read(tenant), self.deadline, refresh, self.asked_at
        )

    async def ask_covered(
        self, tenant: Tenant, question: Callable[[IndexView], _T], refresh: bool = False
    ) -> tuple[_T, Coverage]:
        """For an answer that is put together from several questions."""
        return await self.ask_index(tenant, lambda view: (question(view), view.coverage()), refresh)
