import pytest

from tests.faults.harm import small_disk
from tests.faults.load import Load, questions_about
from tests.support.generated import generate
from tests.support.rig import stand_in


@pytest.fixture(scope="session")
def content():
    return generate(7, 60, 2)


@pytest.fixture(scope="session")
async def questions(content, tmp_path_factory):
    return await questions_about(content, tmp_path_factory.mktemp("undisturbed"), objects=4)


@pytest.fixture
def load(questions):
    return Load(questions)


@pytest.fixture
def tenant(content):
    return stand_in(content, rotate_refresh_tokens=True)


@pytest.fixture
def disk(tmp_path):
    with small_disk(tmp_path / "disk") as folder:
        yield folder
