import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.rig import clean_environment, run
from tests.support.shared import grant

DOCS = Path(__file__).parents[2] / "docs"


async def test_the_python_example_prints_lineage_or_the_reason_for_a_refusal(site):
    command = (sys.executable, str(DOCS / "examples/grpc_client.py"), site.address, "BSG_BI", "AM_TEST")
    code, printed, _ = await run(*command, env=clean_environment(DSP_API_KEY=site.key(grant())))
    assert code == 0
    assert printed in (DOCS / "grpc.md").read_text("utf-8")
    assert "BSG_BI:T_TEST" in printed
    code, _, said = await run(*command, env=clean_environment(DSP_API_KEY=site.key()))
    assert (code, said.partition(":")[0]) == (1, "PERMISSION_DENIED")


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not on the PATH")
async def test_the_grpcurl_examples_work_as_written(site):
    page = (DOCS / "grpc.md").read_text("utf-8").replace("\\\n", "")
    page = page.replace("127.0.0.1:50051", site.address).replace("$DSP_API_KEY", site.key(grant()))
    listing, call = [
        await run(*shlex.split(line), env=clean_environment()) for line in re.findall("(?m)^grpcurl .*", page)
    ]
    assert "datasphere_api.v1.LineageService" in listing[1], listing
    assert '"BSG_BI"' in call[1], call
