import dataclasses

import pytest

from sap_backend.plumbing.logs import configure_logging
from tests.support.rig import held, rig_for, stand_in

configure_logging()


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
