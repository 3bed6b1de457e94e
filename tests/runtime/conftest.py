import contextlib

import pytest

from mcp_frontend.environment import FrontendSettings
from tests.runtime.shop import FILES, Shop, content, write
from tests.support.rig import held, stand_in
from tests.support.scripted_model import scripted_model
from tests.support.shared import backend_in_process, http_in_process, site_for


@contextlib.asynccontextmanager
async def _opened(folder):
    projects = folder / "projects"
    write(projects, FILES)
    async with (
        scripted_model() as model,
        site_for(folder, stand_in(content()), DSP_PROJECTS_DIR=projects, **model.settings) as site,
        backend_in_process(site) as backend,
        http_in_process(FrontendSettings(site.address)) as site.url,
    ):
        yield Shop(site, backend, model, projects)


@pytest.fixture(scope="session")
async def running_shop(tmp_path_factory):
    async with held(_opened(tmp_path_factory.mktemp("shop"))) as shop:
        yield shop


@pytest.fixture
async def shop(running_shop):
    await running_shop.reset()
    tenant, address = running_shop.site.tenant, running_shop.site.address
    tenant.requests.clear()
    yield running_shop
    running_shop.site.address = address
    tenant.clear_faults()
    usual = stand_in(tenant.content).behaviour
    for name in usual.__slots__:
        setattr(tenant.behaviour, name, getattr(usual, name))


@pytest.fixture
async def ann(shop):
    """Pinned to the project shop, as is bob."""
    async with held(shop.tools("ann", "shop")) as tools:
        yield tools


@pytest.fixture
async def bob(shop):
    async with held(shop.tools("bob", "shop")) as tools:
        yield tools
