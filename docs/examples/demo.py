"""A tour of the sandbox through a real MCP client, real gRPC and SAP's real CLI. Run it with `make demo`."""

import asyncio
import os
import subprocess
import sys
from typing import Any

from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client


class Tour:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def ask(self, question: str, tool: str, **arguments: Any) -> dict[str, Any]:
        print(f"\n{question}  [{tool}]")
        reply = (await self._client.call_tool(tool, {"environment": "DEV"} | arguments)).structured_content
        if not reply["success"]:
            raise SystemExit(reply["error"]["message"])
        return dict(reply["data"])


async def first_steps(tour: Tour) -> None:
    spaces = await tour.ask("Which spaces are there?", "list_spaces")
    print("  " + ", ".join(space["id"] for space in spaces["items"]))

    views = await tour.ask("Which views does SALES have?", "list_objects", space="SALES", object_type="views")
    for view in views["items"]:
        print(f"  {view['technical_name']:22} {view['status']:12} {view['business_name']}")

    table = await tour.ask("What is in T_TEST?", "get_object", space="BSG_BI", technical_name="T_TEST")
    for name, column in table["definition"]["definitions"]["T_TEST"]["elements"].items():
        print(f"  {name:22} {column['type']}")

    graph = await tour.ask(
        "What is AM_TEST built on?", "get_dependencies", space="BSG_BI", technical_name="AM_TEST"
    )
    print("  " + " → ".join(node["technical_name"] for node in graph["nodes"]))


async def a_column(tour: Tour) -> None:
    origin = await tour.ask(
        "Where does NET_AMOUNT in the sales model come from?",
        "trace_column",
        space="SALES",
        technical_name="4AM_SALES",
        column="NET_AMOUNT",
        kinds=["value"],
        max_depth=10,
    )
    for edge in origin["edges"]:
        flow = f"  (flow {edge['flow']})" if "flow" in edge else ""
        print(f"  ← {edge['referenced']}.{edge['referenced_column']}{flow}")

    impact = await tour.ask(
        "What breaks if the inbound table drops it?",
        "trace_column",
        space="INBOUND",
        technical_name="1LT_SALES_ITEM",
        column="NET_AMOUNT",
        direction="DOWNSTREAM",
        max_depth=10,
    )
    hit: dict[str, dict[str, None]] = {}
    for edge in impact["edges"]:
        hit.setdefault(edge["dependent"], {})[edge["dependent_column"] or f"its {edge['kind']}"] = None
    for dependent, columns in hit.items():
        print(f"  {dependent:28} {', '.join(columns)}")
    print(f"  complete: {impact['complete']}", *(f"\n  not seen: {gap['subject']}" for gap in impact["gaps"]))


async def a_failed_night(tour: Tour) -> None:
    night = await tour.ask("What failed last night?", "explain_failures", space="SALES", since="12h")
    chain = next(item for item in night["items"] if item["object_type"] == "task-chains")
    print(
        f"  {chain['id']} ended {chain['status']}, but {chain['failed_step']} failed:\n  {chain['message']}"
    )
    print(f"  {chain['total_stale']} objects are stale, as far as {chain['stale'][-1]}.")


async def yesterdays_work(tour: Tour) -> None:
    question = "What changed since yesterday, who did it, and which figures does it move?"
    for item in (await tour.ask(question, "list_changes", since="24h"))["items"]:
        details = ", ".join(f"{d['aspect']} {d['name']} {d['change']}" for d in item["details"])
        print(f"  {item['id']:24} {item['changed_by']:18} {details or item['change']}")
        for exposed in item["affects"]:
            if "figures" in exposed:
                print(f"    moves {', '.join(exposed['figures'])} in {exposed['id']}")


async def a_transport(tour: Tour) -> None:
    question = "What would a transport of SALES to PRD do?"
    transport = await tour.ask(question, "compare_environments", target_environment="PRD", space="SALES")
    for item in transport["items"]:
        details = ", ".join(f"{d['aspect']} {d['name']} {d['change']}" for d in item["details"])
        print(f"  {item['id']:24} {details or ('only in PRD' if item['change'] == 'removed' else 'new')}")
        for broken in item["breaks"]:
            print(f"    breaks: {broken['id']} ({broken['cause']} {broken.get('column', '')}".rstrip() + ")")


async def an_open_door(tour: Tour) -> None:
    question = "Is anything exposed without access control?"
    audit = await tour.ask(question, "audit_space", space="SALES", findings=["exposed_unprotected"])
    for verdict, findings in (("OPEN", audit["items"]), ("protected", audit["protected"])):
        for finding in findings:
            print(f"  {verdict:10}" + " → ".join(node.partition(":")[2] for node in finding["path"]))


async def a_published_tool(client: Client) -> None:
    print("\nFor people who only use data, the project `sales` publishes:")
    print("  " + ", ".join(tool.name for tool in (await client.list_tools()).tools))
    print("\nWho were the best customers of 2026?  [run_top_customers]")
    for row in (await client.call_tool("run_top_customers", {"year": 2026})).structured_content["data"][
        "rows"
    ]:
        print(f"  {row['NET_AMOUNT']:>22}  {row['CUSTOMER_NAME']}")


def connect(*flags: str) -> Client:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("DSP_")}
    environment |= {"DSP_MOCK_MODE": "true", "DSP_STATE_DIR": os.environ.get("DSP_STATE_DIR", "")}
    server = StdioServerParameters(
        command=sys.executable, args=["-m", "mcp_frontend", *flags], env=environment
    )
    return Client(stdio_client(server, errlog=subprocess.DEVNULL))


async def main() -> None:
    print("Everything below is synthetic data from the built-in sandbox.")
    async with connect() as client:
        for story in (first_steps, a_column, a_failed_night, yesterdays_work, a_transport, an_open_door):
            await story(Tour(client))
    async with connect("--runtime") as client:
        await a_published_tool(client)


if __name__ == "__main__":
    asyncio.run(main())
