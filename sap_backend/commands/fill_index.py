"""`index`"""

import asyncio
import time
from collections.abc import Sequence

import click
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from datasphere_api.plain import spell
from datasphere_api.v1.common_pb2 import GAP_REASON_UNAVAILABLE, Coverage, GapReason
from datasphere_api.wording import counted
from sap_backend.commands.choice import chosen_environments
from sap_backend.domain.errors import PermissionDenied
from sap_backend.domain.ids import HIDDEN
from sap_backend.environments.environment import Environment
from sap_backend.index.view import IndexView
from sap_backend.settings import Settings
from sap_backend.startup.backend import open_backend

_MAX_SECONDS = 24 * 3600


async def fill(settings: Settings, environment: str | None, spaces: Sequence[str]) -> bool:
    """Whether the tenants answered everything that they were asked."""
    answered = True
    if not environment:
        for name, fault in settings.environment_faults.items():
            click.echo(f"{name}: {fault}")
            answered = False
    async with open_backend(settings) as backend:
        for chosen in chosen_environments(backend, environment):
            objects, coverage = await fill_with_progress(chosen, spaces)
            summary = counted(objects, "object")
            if chosen.has_tenant:
                summary += f", {counted(chosen.tenant.user.client.requests_sent, 'request')}"
            click.echo(f"{chosen.name}: {summary}")
            print_gaps(coverage)
            answered &= all(gap.reason != GAP_REASON_UNAVAILABLE for gap in coverage.gaps)
    return answered


def print_gaps(coverage: Coverage) -> None:
    for gap in coverage.gaps:
        if gap.subject != HIDDEN:
            click.echo(f"  {spell(GapReason, gap.reason)}: {gap.subject}. {gap.detail}")


async def fill_with_progress(environment: Environment, spaces: Sequence[str]) -> tuple[int, Coverage]:
    def allows(space: str) -> bool:
        return environment.allowed_spaces is None or space in environment.allowed_spaces

    if barred := [space for space in spaces if not allows(space)]:
        raise PermissionDenied(f"DSP_{environment.name}_SPACES does not allow {', '.join(barred)}.")

    def count(view: IndexView) -> tuple[int, Coverage]:
        for space in spaces:
            view.require_own_space(space)
        read = spaces or view.require_all_spaces()
        view.report_unreadable(read)
        return sum(len(view.entries_in(space)) for space in read), view.coverage()

    filling = asyncio.create_task(
        environment.index.answer(
            count, environment.allowed_spaces, time.monotonic() + _MAX_SECONDS, refresh=True
        )
    )
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
    )
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        row = bar.add_task(environment.name, total=None)
        while not filling.done():
            await asyncio.wait([filling], timeout=0.2)
            done, total, space = environment.index.jobs.progress(allows)
            bar.update(row, completed=done, total=total or None, description=f"{environment.name} {space}")
    return filling.result()
