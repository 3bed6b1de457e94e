"""What a task's activity does to data."""

import re

from sap_backend.sap.task_logs import Run

MERGE_FILES = "MERGE_FILES"
"""A table in a file space shows what was replicated into it only after this."""

# SAP documents these, and publishes no whole list. The patterns below are inferred from the names that it shows.
_LOADS = frozenset({"PERSIST", "REPLICATE", "EXECUTE", "RUN_CHAIN", MERGE_FILES})
# Disabling keeps the replica, which is then as old as that run.
_SWITCHES_REAL_TIME = re.compile("(ENABLE|DISABLE)_REAL_?TIME")
_MOVES_NO_DATA = re.compile("CANCEL|STOP|PAUSE|VALIDAT|ANALYZ|STATISTIC|VACUUM|OPTIMIZE")
_DROPS_DATA = re.compile("REMOVE|DELETE|TRUNCATE")


def is_load(run: Run) -> bool:
    """A step that never started has no activity, and is taken for a load."""
    return run.activity is None or run.activity in _LOADS or bool(_SWITCHES_REAL_TIME.match(run.activity))


def starts_real_time(run: Run) -> bool:
    switch = _SWITCHES_REAL_TIME.match(run.activity or "")
    return switch is not None and switch[1] == "ENABLE"


def drops_data(run: Run) -> bool:
    activity = run.activity or ""
    return bool(_DROPS_DATA.search(activity)) and not _MOVES_NO_DATA.search(activity)


def changes_data(run: Run) -> bool:
    return is_load(run) or drops_data(run)


def is_unknown(run: Run) -> bool:
    return not changes_data(run) and not _MOVES_NO_DATA.search(run.activity or "")
