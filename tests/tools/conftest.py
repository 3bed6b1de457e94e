import pytest

from tests.support.plant import Plant


@pytest.fixture
async def plant(rig):
    plant = await Plant.new(rig)
    yield plant
    rig.tenant.content.remove_space(plant.space)
