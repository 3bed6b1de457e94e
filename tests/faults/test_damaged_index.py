"""The index's files are damaged while they are read and written."""

from itertools import product

import pytest

from tests.faults.harm import DAMAGE, INDEX_FILES, damage_index
from tests.support.rig import environment_for, eventually, held, over_stdio, serving, stand_in


@pytest.fixture(scope="module")
async def desktop(content, tmp_path_factory):
    folder = tmp_path_factory.mktemp("desktop")
    async with (
        held(serving(folder, DEV=stand_in(content))) as settings,
        held(over_stdio(environment_for(folder, settings))) as tools,
    ):
        yield tools, folder / "state"


@pytest.mark.parametrize(("how", "ending"), [*product(DAMAGE, INDEX_FILES), ("delete", ".sqlite-shm")])
async def test_an_index_that_is_damaged_in_use_misleads_nobody_and_is_rebuilt(desktop, load, how, ending):
    tools, state = desktop
    async with load.on(tools):
        await load.calls(10)
        await eventually(lambda: damage_index(state, how, ending))
        await load.calls(20)

    await load.recovers(tools, 20)
    assert len(list(state.glob("tenants/*/*.sqlite"))) == 1


async def test_a_backend_that_loses_its_mapped_memory_is_replaced(desktop, load):
    tools, state = desktop
    await load.recovers(tools)
    [mapped] = state.glob("tenants/*/*.sqlite-shm")

    mapped.write_bytes(b"")

    await load.recovers(tools, 20)
    assert sum(path.stat().st_size for path in state.glob("tenants/*/*.sqlite-shm"))


@pytest.mark.parametrize("text", [".", "x" * 300, "budget"], ids=["folder", "too long", "another file"])
async def test_a_marker_that_names_no_index_is_replaced(desktop, load, text):
    tools, state = desktop
    await load.recovers(tools)
    [marker] = state.glob("tenants/*/*.current")

    marker.write_text(text)

    await load.recovers(tools, 20)
    assert marker.read_text().endswith(".sqlite")
