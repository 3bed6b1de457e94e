import shutil

import pytest

from tests.support.files import files_rig
from tests.support.rig import Tools, held


class FilesTools(Tools):
    def __init__(self, rig, root):
        super().__init__(rig.client)
        self.rig, self.root = rig, root

    async def reply(self, tool, /, **arguments):
        return await super().reply(tool, **{"environment": "FILES"} | arguments)


@pytest.fixture(scope="module")
async def module_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    async with held(files_rig(folder, folder / "models")) as rig:
        yield FilesTools(rig, folder / "models")


@pytest.fixture
def files(module_files):
    """Both services on an empty folder. A module shares them, so each test also replaces all that was there."""
    shutil.rmtree(module_files.root, ignore_errors=True)
    module_files.root.mkdir()
    return module_files
