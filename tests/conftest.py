import dataclasses

import pytest

from datasphere_api.loading import end_loading
from sap_backend.plumbing.logs import configure_logging
from tests.support.rig import LentCli, compile_our_source, held, rig_for, stand_in

configure_logging()


def pytest_configure(config):
    if not hasattr(config, "workerinput"):
        compile_our_source()


def pytest_collection_finish():
    end_loading()  # The collector would otherwise scan all that was imported, again and again.


@pytest.fixture(scope="session", autouse=True)
async def lent_cli(tmp_path_factory):
    async with held(LentCli.opened(tmp_path_factory.mktemp("cli"))) as pool:
        yield pool


@pytest.fixture(scope="module", autouse=True)
def lend_cli(request, lent_cli):
    LentCli.pool = None if request.node.get_closest_marker("own_cli") else lent_cli


@pytest.fixture(scope="module")
async def module_rig(tmp_path_factory):
    async with held(rig_for(tmp_path_factory.mktemp("rig"))) as rig:
        yield rig


@pytest.fixture
def rig(module_rig):
    """The sandbox company behind both services. A module shares its content and its index."""
    tenant = module_rig.tenant
    tenant.requests.clear()
    yield module_rig
    tenant.clear_faults()
    for name, value in dataclasses.asdict(stand_in().behaviour).items():
        setattr(tenant.behaviour, name, value)
