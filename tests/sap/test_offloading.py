import sys

import pytest

from sap_backend.domain.errors import BackendError
from sap_backend.plumbing.offloading import in_process_if_huge


async def test_a_process_that_dies_on_a_huge_definition_gives_a_named_error():
    with pytest.raises(BackendError, match="ended early"):
        await in_process_if_huge(sys.exit, b" " * 4_000_000)
