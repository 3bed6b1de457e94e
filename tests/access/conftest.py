import pytest

from sap_backend.sandbox import company
from tests.support.rig import held, stand_in
from tests.support.shared import shared_in_process


@pytest.fixture(scope="session")
async def running_site(tmp_path_factory):
    async with held(shared_in_process(tmp_path_factory.mktemp("site"), prd=stand_in(company("PRD")))) as site:
        yield site


@pytest.fixture
def site(running_site):
    """DEV and PRD behind both services, with a policy that grants nothing yet."""
    running_site.policy |= {"api_keys": [], "grants": []}
    running_site.save_policy()
    running_site.tenant.requests.clear()
    return running_site
