"""Links through the real commands: a restart, a kill, and a search for the callers' tokens."""

import contextlib
import json
from pathlib import Path

import psutil
import pytest

from tests.linking.office import QUESTION, office_for
from tests.sap.parts import files_holding
from tests.support import faults
from tests.support.rig import clean_environment, over_stdio
from tests.support.shared import backend_process, free_port, http_process


def memory_of(process):
    """Linux lets a parent read the memory of its child."""
    regions = []
    with Path(f"/proc/{process.pid}/mem").open("rb", buffering=0) as memory:
        for line in Path(f"/proc/{process.pid}/maps").read_text().splitlines():
            span, rights = line.split()[:2]
            start, end = (int(address, 16) for address in span.split("-"))
            with contextlib.suppress(OSError):
                if rights.startswith("rw"):
                    memory.seek(start)
                    regions.append(memory.read(end - start))
    return b"".join(regions)


@pytest.mark.skipif(not psutil.LINUX, reason="reads /proc")
async def test_links_survive_a_restart_and_a_kill_and_their_tokens_stay_in_the_backend(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    async with (
        http_process(tmp_path, clean_environment(DSP_BACKEND_ADDRESS=address)) as frontend,
        office_for(tmp_path, frontend.address, DSP_LISTEN=address) as office,
    ):
        tenant, replies = office.tenant, []
        tenant.behaviour.rotate_refresh_tokens = True
        async with backend_process(office.site):
            ann, bob = await office.link(office.person("1000")), await office.link(office.person("2000"))
            for fault in (faults.echo_authorization(200), faults.echo_authorization(500)):
                tenant.inject("/relational/", fault)
                replies.append(await office.call(ann, "query_smart_table", **QUESTION))
        async with backend_process(office.site) as backend:
            assert (await office.sees(ann), await office.sees(bob)) == ({"1000"}, {"2000"})
            backend.process.kill()
            await backend.process.wait()
        async with backend_process(office.site):
            assert (await office.sees(ann), await office.sees(bob)) == ({"1000"}, {"2000"})
            # The tenant now puts every token that is still of use into a row.
            live = tenant.issued_tokens[-4:]
            tenant.content.spaces["SALES"].rows[QUESTION["table"]][0]["ORDER_ID"] = " ".join(live)
            replies.append(
                await office.call(ann, "query_smart_table", **QUESTION | {"columns": ["ORDER_ID"]})
            )
        assert "*" * len(live[0]) in json.dumps(replies[-1])
        in_frontend = memory_of(frontend.process)

    assert ann.credential.encode() in in_frontend  # So the search would find a token.
    secrets = [*tenant.issued_tokens, tenant.link_client.secret]
    assert [
        secret for secret in secrets if secret in json.dumps(replies) or secret.encode() in in_frontend
    ] == []
    assert {path for secret in secrets for path in files_holding(tmp_path, secret)} == {
        tmp_path / "settings.env"
    }


async def test_over_stdio_query_data_is_in_the_first_tool_list(tmp_path):
    sandbox = clean_environment(DSP_MOCK_MODE="true", DSP_STATE_DIR=str(tmp_path), DSP_DEV_ROWS="true")
    async with over_stdio(sandbox) as tools:
        listed = {tool.name for tool in (await tools.client.list_tools()).tools}
        asked = {"space": "SALES", "table": "3VR_CUSTOMER_MARGIN"}
        assert listed & {"query_data", "link_account"} == {"query_data"}
        assert len((await tools.data("query_data", **asked))["rows"]) == 6
        assert (await tools.error("query_data", environment="PRD", **asked))[
            "code"
        ] == "UNSUPPORTED_CAPABILITY"
