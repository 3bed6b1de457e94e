"""`index`"""

import asyncio
import time
from collections.abc import Sequence

import click
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from datasphere_api.plain import spell
from datasphere_api.v1.common_pb2 import GAP_REASON_UNAVAILABLE, Coverage, GapReason
from sap_backend.backend import Tenant, open_backend
from sap_backend.commands.choice import chosen_tenants
from sap_backend.errors import PermissionDenied
from sap_backend.index.view import HIDDEN, IndexView
from sap_backend.settings import Settings
from sap_backend.settings.model import AGENTS

_LONGEST_SECONDS = 24 * 3600


async def fill(settings: Settings, environment: str | None, spaces: Sequence[str]) -> bool:
    """Whether the tenants answered everything that they were asked."""
    answered = True
    for part, fault in settings.faults.items():
        if not environment and part != AGENTS:
            click.echo(f"{part}: {fault}")
            answered = False
    async with open_backend(settings) as backend:
        for tenant in chosen_tenants(backend, environment):
            objects, coverage = await _fill_with_progress(tenant, spaces)
            click.echo(f"{tenant.name}: {objects} objects, {tenant.connection.client.requests_sent} requests")
            for gap in coverage.gaps:
                if gap.subject != HIDDEN:
                    click.echo(f"  {spell(GapReason, gap.reason)}: {gap.subject}. {gap.detail}")
                answered &= gap.reason != GAP_REASON_UNAVAILABLE
    return answered


async def _fill_with_progress(tenant: Tenant, spaces: Sequence[str]) -> tuple[int, Coverage]:
    allows = tenant.connection.allows
    if barred := [space for space in spaces if not allows(space)]:
        raise PermissionDenied(f"DSP_{tenant.name}_SPACES does not allow {', '.join(barred)}.")

    def count(view: IndexView) -> tuple[int, Coverage]:
        for space in spaces:
            view.require_own_space(space)
        read = spaces or view.require_all_spaces()
        view.report_unreadable(read)
        return sum(len(view.entries_in(space)) for space in read), view.coverage()

    filling = asyncio.create_task(
        tenant.index.answer(count, allows, time.monotonic() + _LONGEST_SECONDS, refresh=True)
    )
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
    )
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        row = bar.add_task(tenant.name, total=None)
        while not filling.done():
            await asyncio.wait([filling], timeout=0.2)
            done, total, space = tenant.index.jobs.progress(allows)
            bar.update(row, completed=done, total=total or None, description=f"{tenant.name} {space}")
    return filling.result()
