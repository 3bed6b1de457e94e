"""Each host lists and calls every tool of both endpoints, over stdio and over HTTP."""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from datasphere_api.tools import TOOLS
from mcp_frontend.picture.app import DRAW
from sap_backend import sandbox
from sap_backend.sandbox import builders as b
from tests.hosts.programs import HOSTS, Host, Seen, arguments_in
from tests.hosts.servers import (
    desktop_variables,
    recorded_command,
    recorded_http,
    tools_and_replies,
    with_address,
)
from tests.linking.office import Person, in_process, office_for
from tests.support.identity_provider import INSPECT, USE
from tests.support.rig import held, stand_in
from tests.support.sandbox_calls import DEV, MODELLING_CALLS
from tests.support.scripted_model import calls, says
from tests.support.shared import grant

ROWS = {
    "table": "4AM_SALES",
    "parameters": {"P_YEAR": 2026},
    "columns": ["CUSTOMER_NAME", "NET_AMOUNT"],
    "filters": [{"column": "SALES_ORG", "operator": "in", "values": ["1000", "2000"]}],
}
MODELLING = MODELLING_CALLS | {"query_data": DEV | {"space": "SALES"} | ROWS}
RUNTIME = {
    "list_projects": {},
    "search_knowledge": {"query": "margin"},
    "query_smart_table": ROWS,
    "run_top_customers": {"year": 2026},
    "run_best_customer_products": {"year": 2026},
    "ask_sales_assistant": {"message": "Who bought most in 2026?"},
}
DRAWING = {"tool": "get_dependencies", "arguments": MODELLING["get_dependencies"]}
LARGE = DEV | {"space": "LARGE"}
# One for each way in which a reply is bounded: a page, a definition and rows.
LARGEST = [
    ("list_objects", LARGE | {"object_type": "local-tables", "limit": 200}),
    ("get_object", LARGE | {"technical_name": "T000", "path": "/editorSettings/T000/uiModel"}),
    ("query_data", LARGE | {"table": "TEXTS", "limit": 200}),
]
AGENTS_ANSWER = '매출: Größe "A" \\ 1'


def script(host):
    served = {"desktop": MODELLING, "desktopruntime": RUNTIME, "shared": MODELLING, "sharedruntime": RUNTIME}
    return [
        *((server, *call) for server, tools in served.items() for call in tools.items()),
        *(("shared", *call) for call in LARGEST),
        # Over HTTP the frontend cannot know whether a host draws pictures, and offers this tool to all.
        *([] if host.hides_app_tools else [("shared", DRAW.name, DRAWING)]),
        *((s, tool, DEV) for tool in ("link_account", "unlink_account") for s in ("shared", "sharedruntime")),
    ]


@pytest.fixture(scope="module")
async def office(tmp_path_factory):
    settings = {"DSP_PROJECTS_DIR": Path(sandbox.__file__).parent / "projects"}
    prd = stand_in(sandbox.company("PRD"))
    async with (
        held(office_for(tmp_path_factory.mktemp("office"), prd=prd, **settings)) as office,
        held(in_process(office)),
    ):
        tables = [b.table(f"T{n:03}", {"TEXT": b.string()}, label="Long label " * 30) for n in range(200)]
        tables[0]["editorSettings"] = {"T000": {"uiModel": '{"x": 1} ' * 20_000}}
        office.tenant.content.put_all("LARGE", *tables, b.view("TEXTS", tables[1], exposed=True))
        office.tenant.content.put_rows("LARGE", "TEXTS", [{"TEXT": f"{n} 매출 " * 50} for n in range(200)])
        yield office


@dataclass
class Run:
    host: Host
    calls: list
    seen: Seen
    listed: dict
    """What our servers offered, by server and tool."""
    replies: dict
    """What each server answered, in order."""


@pytest.fixture(scope="module", params=HOSTS)
async def run(request, office, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param.__name__)
    key = office.site.key(grant(scopes=[INSPECT, USE]), groups=["sales-analysts"])
    await office.link(Person(office.person("1000", spaces=("SALES", "LARGE")).email, "", key))
    office.model.will(*[calls("run_top_customers", year=2026), says(AGENTS_ANSWER)] * 2)
    settings = {"DSP_MOCK_MODE": "true", "DSP_DEV_ROWS": "true"} | office.model.settings
    host = request.param(folder / "home", DSP_API_KEY=key, **desktop_variables(folder, settings))
    desktop, shared = host.documented_servers()
    async with recorded_http(office.site.address) as (origin, http_output):
        servers = {
            "desktop": desktop | {"command": recorded_command(folder / "modelling")},
            "desktopruntime": desktop
            | {"command": recorded_command(folder / "runtime"), "args": ["--runtime"]},
            "shared": with_address(shared, f"{origin}/mcp"),
            "sharedruntime": with_address(shared, f"{origin}/runtime/mcp"),
        }
        seen = await host.ask(servers, script(host))
    outputs = [(folder / "modelling").read_bytes(), (folder / "runtime").read_bytes()]
    outputs += [http_output["/mcp"], http_output["/runtime/mcp"]]
    listed, replies = {}, {}
    for server, output in zip(servers, outputs, strict=True):
        tools, replies[server] = tools_and_replies(output)
        listed |= {(server, name): tool for name, tool in tools.items()}
    if host.hides_app_tools:
        del listed["shared", DRAW.name]
    return Run(host, script(host), seen, listed, replies)


def test_every_tool_is_offered_and_has_a_call(run):
    assert {name for _, name in run.listed} >= TOOLS.keys()
    assert {(server, tool) for server, tool, _ in run.calls} == run.listed.keys()


def test_the_model_sees_every_tool_with_its_description_arguments_and_choices(run):
    assert run.seen.tools.keys() == run.listed.keys()
    for name, tool in run.listed.items():
        description, arguments = run.seen.tools[name]
        assert tool["description"] in description, name
        assert arguments == set(arguments_in(tool["inputSchema"])), name


def test_every_call_succeeds_and_its_reply_reaches_the_model_whole_and_once(run):
    replies = {server: iter(texts) for server, texts in run.replies.items()}
    for (server, tool, _), shown in zip(run.calls, run.seen.results, strict=True):
        sent = next(replies[server])
        if tool == DRAW.name:
            assert shown == sent == "The picture is laid out."
        else:
            assert json.loads(sent)["success"], (server, tool, sent)
            assert len(shown) == pytest.approx(len(sent), rel=0.01), (server, tool, shown[:300])
            assert json.loads(shown) == json.loads(sent), (server, tool)


def test_the_largest_replies_were_among_them(run):
    sizes = [
        len(shown.encode())
        for call, shown in zip(run.calls, run.seen.results, strict=True)
        if call[1:] in LARGEST
    ]
    assert [size > 30_000 for size in sizes] == [True] * len(LARGEST), sizes


def test_the_agents_answer_arrives_with_its_source(run):
    for (_, tool, _), shown in zip(run.calls, run.seen.results, strict=True):
        if tool.startswith("ask_"):
            data = json.loads(shown)["data"]
            assert (data["answer"], len(data["sources"])) == (AGENTS_ANSWER, 1)
