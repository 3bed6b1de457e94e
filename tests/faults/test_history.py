"""The history loses nothing to a kill or a full disk."""

import subprocess
import sys

import pytest

from sap_backend.domain.errors import SetupRequired
from tests.faults.harm import fill
from tests.files.test_history_store import Tenant

_WRITER = """
import itertools, pathlib, sys
from tests.files.test_history_store import Tenant
tenant = Tenant(pathlib.Path(sys.argv[1]), keep_days=10**6)
for day in itertools.count(int(sys.argv[2])):
    tenant.on_day(day, V=b"%d" % day)
    print(day, flush=True)
"""


def test_a_kill_loses_no_version_that_was_confirmed(tmp_path, pytestconfig):
    confirmed = []
    for start, count in ((0, 5), (1000, 17), (2000, 40)):
        command = [sys.executable, "-c", _WRITER, tmp_path, str(start)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=pytestconfig.rootpath) as writer:
            confirmed += [int(writer.stdout.readline()) for _ in range(count)]
            writer.kill()
    tenant = Tenant(tmp_path, keep_days=10**6)
    tenant.on_day(9000, V=b"last")
    assert [tenant.since(day + 0.5)["V"] for day in confirmed] == [b"%d" % day for day in confirmed]


def test_a_full_disk_refuses_the_new_version_and_keeps_the_old(disk):
    tenant = Tenant(disk)
    tenant.on_day(0, V=b"1")
    tenant.on_day(1, V=b"2")
    ballast = fill(disk)
    with pytest.raises(
        SetupRequired, match="free space"
    ):  # So the index keeps nothing either, and reads it again.
        tenant.on_day(2, V=b"3")
    ballast.unlink()  # A read notes the clock, and so needs room too.
    assert tenant.since(0.5) == {"V": b"1"}
    tenant.on_day(3, V=b"3")
    assert tenant.since(1.5) == {"V": b"2"}
