import pytest

from sap_backend.sandbox import Behaviour
from tests.linking.office import running_office_in
from tests.support.rig import held


@pytest.fixture(scope="session")
async def running_office(tmp_path_factory):
    async with held(running_office_in(tmp_path_factory.mktemp("office"))) as office:
        yield office


@pytest.fixture
def office(running_office):
    """Each test brings its own people."""
    tenant, address = running_office.tenant, running_office.site.address
    tenant.requests.clear()
    running_office.model.will()
    backend = running_office.backend
    yield running_office
    running_office.site.address, running_office.backend = address, backend
    tenant.clear_faults()
    usual = Behaviour(requests_per_minute=None)
    for name in usual.__slots__:
        setattr(tenant.behaviour, name, getattr(usual, name))
