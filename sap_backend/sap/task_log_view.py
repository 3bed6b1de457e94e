"""The runs of a whole tenant, from an exposed view over SAP's monitoring view `DWC_GLOBAL.TASK_LOGS_V_EXT`."""

import asyncio
import time
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

import msgspec

from sap_backend.domain.errors import Malformed, Unsupported
from sap_backend.domain.ids import object_id, split_id
from sap_backend.domain.times import iso
from sap_backend.sap.consumption import Consumption
from sap_backend.sap.edm import Asset
from sap_backend.sap.row_queries import RowPage, RowQuery
from sap_backend.sap.task_logs import RUNNING, Run, newest_first

_MAX_ROWS = 100_000
# Only a whole read shows which logs the tenant has deleted.
_WHOLE_READ_SECONDS = 86_400
# A row may be committed a while after the time that it states.
_OVERLAP = timedelta(minutes=10)


class _Row(msgspec.Struct, rename="upper"):
    task_log_id: int
    space_id: str | None
    object_id: str | None
    application_id: str | None
    activity: str | None
    status: str | None
    start_time: datetime | None
    end_time: datetime | None


_COLUMNS = [column.encode_name for column in msgspec.structs.fields(_Row)]


@dataclass(frozen=True, slots=True)
class TenantRuns:
    histories: dict[str, list[Run]] = field(default_factory=dict)
    """By object id, newest first."""
    spaces: frozenset[str] = frozenset()
    """Those that have any run."""
    read_at: float = 0
    cut: bool = False
    """The view has more rows than are read, so an object's older runs may be missing."""


class TaskLogView:
    """After the first read, it asks only for runs that have started or ended since."""

    def __init__(self, consumption: Consumption) -> None:
        self._consumption = consumption
        self._known = TenantRuns()
        self._read_whole_at = 0.0
        self._takes_filter = True
        self._reading = asyncio.Lock()

    async def runs(self, view: str, refresh: bool = False) -> TenantRuns:
        """Raises: BackendError"""
        asked_at = time.time()
        async with self._reading:
            if asked_at <= self._known.read_at <= time.time():
                return self._known  # Read for another call while this one waited.
            asset = await self._consumption.asset(*split_id(view))
            if lacking := set(_COLUMNS) - {column.wire_name for column in asset.columns}:
                raise Malformed(f"The view lacks the columns {', '.join(sorted(lacking))}.")
            started = time.time()
            is_recent = not refresh and 0 <= started - self._read_whole_at < _WHOLE_READ_SECONDS
            page = await self._read_changes(asset) if is_recent else None
            if page and not page.more:
                self._known = await asyncio.to_thread(_merged, self._known, page, started)
            else:
                page = await self._read(asset, "")
                self._known = await asyncio.to_thread(_merged, TenantRuns(), page, started)
                self._read_whole_at = started
            return self._known

    async def _read_changes(self, asset: Asset) -> RowPage | None:
        if not self._takes_filter or not self._known.histories:
            return None
        # The tenant's own times, since our clock may differ.
        since = iso(max(runs[0].started for runs in self._known.histories.values()) - _OVERLAP)
        try:
            return await self._read(
                asset, f"START_TIME ge {since} or END_TIME ge {since} or STATUS eq '{RUNNING}'"
            )
        except Unsupported:
            self._takes_filter = False  # A view with federated sources takes no `ge`.
            return None

    async def _read(self, asset: Asset, condition: str) -> RowPage:
        query = RowQuery((), _COLUMNS, condition, ["TASK_LOG_ID desc"], 0, _MAX_ROWS)
        return await self._consumption.read(asset, query)


def _merged(known: TenantRuns, page: RowPage, read_at: float) -> TenantRuns:
    changed: dict[str, dict[int | None, Run]] = defaultdict(dict)
    for run in _runs_in(page.rows):
        changed[object_id(run.space_id or "", run.object_id or "")][run.log_id] = run
    histories = dict(known.histories)
    for node, runs in changed.items():
        earlier = (run for run in histories.get(node, ()) if run.log_id not in runs)
        histories[node] = newest_first([*earlier, *runs.values()])
    spaces = frozenset(split_id(node)[0] for node in histories)
    return TenantRuns(histories, spaces, read_at, known.cut or page.more)


def _runs_in(rows: list[dict[str, Any]]) -> list[Run]:
    try:
        typed = msgspec.convert(rows, list[_Row], strict=False)
    except msgspec.ValidationError:
        raise Malformed("Its columns do not have the types of TASK_LOGS_V_EXT.") from None
    return [
        Run(
            log_id=row.task_log_id,
            status=row.status,
            start_time=row.start_time,
            end_time=row.end_time,
            object_id=row.object_id,
            space_id=row.space_id,
            application_id=row.application_id,
            activity=row.activity,
        )
        for row in typed
    ]
