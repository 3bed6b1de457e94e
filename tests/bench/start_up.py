"""From spawn to the tool list, against a server on the same SDK that has no tools."""

import statistics
import sys
import time

from mcp import Client, StdioServerParameters

from tests.support.rig import clean_environment, over_stdio

EMPTY_SERVER = "from mcp.server import MCPServer; MCPServer('empty', log_level=None).run()"


async def run(folder, report):
    environment = clean_environment(DSP_MOCK_MODE="true", DSP_STATE_DIR=str(folder))
    ours, empty = [], []
    for _ in range(11):
        started = time.perf_counter()
        async with over_stdio(environment) as tools:
            assert (await tools.client.list_tools()).tools
            ours.append(time.perf_counter() - started)
        started = time.perf_counter()
        async with Client(StdioServerParameters(command=sys.executable, args=["-c", EMPTY_SERVER])) as client:
            await client.list_tools()
            empty.append(time.perf_counter() - started)
    report.figure("datasphere-mcp, starting its backend too", statistics.median(ours) * 1000, "ms")
    report.figure("an empty server", statistics.median(empty) * 1000, "ms")
    report.at_most(
        "datasphere-mcp / empty server", statistics.median(ours) / statistics.median(empty), 1.3, "x"
    )
