"""What one SAP user owns: a sign-in, a request budget, and whatever was read with their rights."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from sap_backend.sap.access_tokens import AccessTokens
from sap_backend.sap.budget import RequestBudget
from sap_backend.sap.client import TenantClient
from sap_backend.sap.connection import Connection
from sap_backend.sap.consumption import Consumption
from sap_backend.sap.repository import Repository
from sap_backend.sap.task_log_view import TaskLogView
from sap_backend.sap.task_logs import TaskLogs


@dataclass(frozen=True, slots=True)
class SapUser:
    sign_in: AccessTokens
    client: TenantClient
    repository: Repository
    task_logs: TaskLogs
    consumption: Consumption
    task_log_view: TaskLogView


def new_user(
    connection: Connection, sign_in: AccessTokens, budget: RequestBudget, folder: Path | None = None
) -> SapUser:
    origin, known = connection.settings.base_url, connection.known_secrets
    client = TenantClient(connection.name, origin, connection.http, sign_in, budget, known)
    repository, consumption = Repository(connection.pool, client), Consumption(client)
    task_logs = TaskLogs(client, sign_in.identity, folder)
    return SapUser(sign_in, client, repository, task_logs, consumption, TaskLogView(consumption))


@contextlib.asynccontextmanager
async def open_user(connection: Connection, sign_in: AccessTokens, folder: Path) -> AsyncIterator[SapUser]:
    """`folder` holds the user's budget and kept task logs, which all backends on the state folder share."""
    settings = connection.settings
    async with contextlib.AsyncExitStack() as stack:
        budget = RequestBudget(folder / "budget", settings.requests_per_minute)
        stack.callback(budget.close)
        stack.push_async_callback(sign_in.close)
        user = new_user(connection, sign_in, budget, folder)
        stack.push_async_callback(user.consumption.close)
        yield user
