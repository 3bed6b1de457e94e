"""A project's tables as one caller may see them."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from sap_backend.domain.errors import (
    BackendError,
    InvalidArgument,
    NotFound,
    SetupRequired,
    SignInRequired,
    TimedOut,
)
from sap_backend.plumbing.concurrency import all_of
from sap_backend.plumbing.words import close_names, fold
from sap_backend.projects.access import ProjectAccess
from sap_backend.projects.project_files import TableEntry
from sap_backend.projects.row_guard import check_open_to_all
from sap_backend.sap.catalog import all_catalog_assets
from sap_backend.sap.edm import Asset, Field

_Named = TypeVar("_Named")

SEE_PROJECTS = "See list_projects."


class UnknownName(InvalidArgument):
    """Its message repeats the name, which is safe only if the caller gave it."""


@dataclass(frozen=True, slots=True)
class Table:
    entry: TableEntry
    asset: Asset
    columns: tuple[Field, ...]
    """Without the hidden ones."""

    @property
    def label(self) -> str:
        return self.entry.label or self.asset.label

    @property
    def open_parameters(self) -> list[Field]:
        return [field for field in self.asset.parameters if field.name not in self.entry.parameters]

    def column(self, wanted: str) -> Field:
        """Raises: InvalidArgument"""
        return find_by_name(
            wanted, self.columns, lambda field: (field.name, field.label), f"column of {self.entry.name}"
        )

    def field_for_rule(self, name: str, among: Sequence[Field]) -> Field:
        """A field that the project's rules name. If it is gone, the rule cannot hold, so the table closes.

        Raises:
            SetupRequired
        """
        if field := next((field for field in among if field.name == name), None):
            return field
        raise SetupRequired(
            f"The project's rules for {self.entry.name} name something that it does not have. "
            "The project's owner can see what with `datasphere-backend doctor`."
        )


def find_by_name(
    wanted: str,
    things: Sequence[_Named],
    names: Callable[[_Named], tuple[str, str]],
    what: str,
    missing: type[BackendError] = UnknownName,
) -> _Named:
    """By exact name, or else by name or label in any case.

    Raises:
        InvalidArgument
    """
    exact = [thing for thing in things if names(thing)[0] == wanted]
    found = exact or [thing for thing in things if fold(wanted.strip()) in map(fold, names(thing))]
    if len(found) == 1:
        return found[0]
    if found:
        raise InvalidArgument(
            f"{wanted} could be {' or '.join(names(thing)[0] for thing in found[:5])}. Use the name."
        )
    close = close_names(wanted, [names(thing)[0] for thing in things])
    hint = f"Did you mean {', '.join(close)}?" if close else SEE_PROJECTS
    raise missing(f"There is no {what} called {wanted}. {hint}")


async def describe_table(access: ProjectAccess, entry: TableEntry, analytical: bool = False) -> Table:
    """Raises: BackendError"""
    asset = await access.consumption.asset(access.project.file.space, entry.name, analytical)
    hidden = access.hidden_columns(entry)
    table = Table(entry, asset, tuple(field for field in asset.columns if field.name not in hidden))
    for name in entry.hidden_columns:
        table.field_for_rule(name, asset.columns)
    for name in entry.parameters:
        table.field_for_rule(name, asset.parameters)
    return table


async def describe_tables(
    access: ProjectAccess, patience: float = math.inf
) -> list[tuple[TableEntry, Table | BackendError]]:
    """A table that the tenant has not described within `patience` seconds, or by the deadline, has an error."""
    seconds = min(patience, access.call.deadline - time.monotonic())

    async def attempt(entry: TableEntry) -> tuple[TableEntry, Table | BackendError]:
        try:
            access.consumption.check_not_missing(access.project.file.space, entry.name)
            async with asyncio.timeout(seconds):
                return entry, await describe_table(access, entry)
        except TimeoutError:
            return entry, TimedOut("The tenant has not given its columns and labels yet. Ask again.")
        except BackendError as error:
            return entry, error

    return await all_of(map(attempt, access.tables()))


async def why_missing(access: ProjectAccess, name: str) -> NotFound | None:
    """What the project meant by a table that its space does not expose, if the caller may know."""
    environment, space = access.environment, access.project.file.space
    assets = []
    with contextlib.suppress(BackendError):
        assets = await all_catalog_assets(access.sap_user.client)
    # People write a name with its space, as definitions and our ids do.
    meant = [
        asset
        for asset in assets
        if asset.space
        and environment.may_read(asset.space)
        and fold(name) in (fold(start + asset.name) for start in ("", f"{asset.space}.", f"{asset.space}:"))
    ]
    if own := next((asset.name for asset in meant if asset.space == space), None):
        return None if own == name else NotFound(f"The project must write {name} as {own}.")
    if not meant:
        return None
    return NotFound(
        f"{name} is in the space {meant[0].space}, and a project publishes only its own, {space}. Its owner "
        f"can expose a view over it in {space}, or make a project for {meant[0].space}."
    )


async def check_table_access(access: ProjectAccess, wanted: str, analytical: bool) -> Table:
    """A table whose rows the caller may read.

    Raises:
        BackendError
    """
    entry = next((entry for entry in access.tables() if entry.name == wanted), None)
    if not entry:
        tables = await describe_tables(access)
        if late := next((table for _, table in tables if isinstance(table, TimedOut | SignInRequired)), None):
            raise late  # It may be the one with that label.
        labelled = [(e, t.label if isinstance(t, Table) else e.label) for e, t in tables]
        entry, _ = find_by_name(wanted, labelled, lambda pair: (pair[0].name, pair[1]), "table", NotFound)
    try:
        table = await describe_table(access, entry, analytical)
    except NotFound as missing:
        raise await why_missing(access, entry.name) or missing from None
    if not (access.call.caller.is_local or access.reads_as_caller or entry.row_filters or entry.all_rows):
        await check_open_to_all(access.environment, table.asset.space, entry.name)
    return table
