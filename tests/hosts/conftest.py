from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def only_loopback():
    """The hosts are not our programs, and must reach nothing but the stand-ins."""
    _heading, *routes = Path("/proc/net/route").read_text().splitlines()
    if routes:
        pytest.fail("Run these tests with `make test-hosts`, which takes the network away.")
