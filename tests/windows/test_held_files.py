"""Files that something else has open or locked, and names that Windows takes for the same."""

import os
import threading
import time

import pytest
from filelock import lock_descriptor

from sap_backend.domain.errors import InvalidArgument, RateLimited
from sap_backend.exporting.folder import ExportFolder
from sap_backend.index.database import Database, Layout
from sap_backend.plumbing.state_folder import scratch_folder
from sap_backend.sap import budget
from sap_backend.sap.token_store import StoredSignIn, TokenStore


def test_a_rotated_token_is_stored_while_another_backend_reads_the_old_one(tmp_path):
    store = TokenStore(tmp_path, "", None)
    store.save(StoredSignIn("grant", "old"))
    threading.Timer(0.1, (tmp_path / "token.json").open("rb").close).start()
    store.save(StoredSignIn("grant", "new"))
    assert store.load().refresh_token == "new"


async def test_a_suspended_backend_that_holds_the_budget_stops_no_other(tmp_path, monkeypatch):
    def barred(*_):
        raise PermissionError

    ours = budget.RequestBudget(tmp_path / "budget", 240, keep_open=False)
    with (tmp_path / "budget").open("wb") as theirs, monkeypatch.context() as patched:
        assert lock_descriptor(theirs.fileno(), blocking=False)
        # Windows refuses to read and write what another has locked. Wine does not.
        patched.setattr(os, "read", barred)
        patched.setattr(os, "write", barred)
        for _ in range(60):
            await ours.spend()
        ours.pause(60)
        with pytest.raises(RateLimited):
            await ours.spend()


async def test_an_index_that_was_only_read_counts_as_used(tmp_path):
    database = Database(tmp_path, "user", Layout("index", "CREATE TABLE t (a);", ()))
    await database.read(lambda db: db.execute("SELECT * FROM t").fetchall())
    (marker,) = tmp_path.glob("*.current")
    os.utime(marker, (0, 0))
    database.close()
    assert marker.stat().st_mtime > time.time() - 600


def test_a_scratch_folder_that_was_busy_is_swept_later(tmp_path):
    with scratch_folder(tmp_path) as first:
        held = (first / "held").open("w")
    held.close()
    assert first.exists()
    with scratch_folder(tmp_path):
        assert not first.exists()


def test_an_export_keeps_apart_spaces_that_differ_only_in_case(tmp_path):
    (tmp_path / "Sales").mkdir()
    with pytest.raises(InvalidArgument, match="only in case"):
        ExportFolder(tmp_path).write_space("SALES", [], {}, is_whole=True)
