"""Arguments as hosts, gateways and models really send them."""

import re

import pytest
from google.protobuf.descriptor import FieldDescriptor
from mcp import MCPError, types

from datasphere_api.arguments import to_request
from datasphere_api.plain import spellings
from datasphere_api.services import methods
from datasphere_api.tools import TOOLS
from datasphere_api.v1.catalog_pb2 import GetObjectRequest
from tests.support import faults
from tests.support.rig import MCP_COMMAND, clean_environment, in_process, rig_for, run

MODEL = {"space": "SALES", "technical_name": "4AM_SALES"}


def test_every_field_of_every_rpc_takes_its_plain_spellings():
    for request in (method.input_type for method in methods()):
        for field in request.fields:
            pairs = []
            if field.enum_type:
                pairs = [(word.swapcase(), word) for word in spellings(field.enum_type).values()]
            elif field.type in (FieldDescriptor.TYPE_INT32, FieldDescriptor.TYPE_INT64):
                pairs = [("2", 2), ("2.0", 2)]
            elif field.type == FieldDescriptor.TYPE_BOOL:
                pairs = [("True", True), ("false", False)]
            for loose, exact in [*pairs, *([("", None)] if pairs else [])]:
                wanted = to_request(request, {field.name: [exact] if field.is_repeated and exact else exact})
                assert to_request(request, {field.name: loose}) == wanted, field.full_name


@pytest.mark.parametrize(
    "loose",
    [
        {"max_depth": "2", "direction": "downstream", "object_type": "", "environment": "dev"},
        {"technical_name": "SALES:2VR_ORDER_LINE", "object_type": "View"},
        {"technical_name": "sales:2VR_ORDER_LINE", "space": None},
        {"space": "sales", "refresh": "false"},
    ],
)
async def test_what_is_plain_gives_the_same_answer(rig, loose):
    exact = {"space": "SALES", "technical_name": "2VR_ORDER_LINE", "max_depth": 2, "direction": "DOWNSTREAM"}
    wanted = await rig.data("get_dependencies", **exact)
    reply = await rig.reply("get_dependencies", **exact | loose)
    assert wanted["edges"]
    assert (reply["environment"], reply["space"], reply["data"]["edges"]) == ("DEV", "SALES", wanted["edges"])


def test_a_folders_case_and_a_colon_in_a_name_are_kept():
    asked = {"environment": "files", "space": "Sales", "technical_name": "BW:ORDERS"}
    request = to_request(GetObjectRequest.DESCRIPTOR, asked)
    assert (request.space, request.technical_name) == ("Sales", "BW:ORDERS")


@pytest.mark.parametrize(
    "wrong",
    [{"max_depth": "2.5"}, {"max_depth": "two"}, {"direction": "down"}, {"refresh": "no"}, {"depth": ""}],
)
async def test_what_is_not_plain_is_refused(rig, wrong):
    assert (await rig.error("get_dependencies", **MODEL, **wrong))["code"] == "INVALID_ARGUMENT"


@pytest.mark.parametrize("tool", ["get_object", "describe_object"])
@pytest.mark.parametrize(
    ("wrong", "hint"),
    [
        ({"technical_name": "4am_sales"}, "Did you mean SALES:4AM_SALES?"),
        ({"technical_name": "4AM_SALSE"}, "Did you mean SALES:4AM_SALES?"),
        ({"technical_name": "고객"}, "SALES:2VD_CUSTOMER"),
        ({"space": "FINANCE"}, "Did you mean SALES:4AM_SALES?"),
        ({"space": "FINANCE", "technical_name": "SALES:4AM_SALES"}, "Did you mean SALES:4AM_SALES?"),
        ({"space": "SALE"}, "Did you mean the space SALES?"),
    ],
)
async def test_the_likely_name_is_offered(rig, tool, wrong, hint):
    await rig.data("search_objects", query="sales")
    assert hint in (await rig.error(tool, **MODEL | wrong))["message"]


async def test_the_likely_name_is_offered_for_a_target_too(rig):
    for target in ("SALES:4AM_SALSE", "FINANCE:4AM_SALES"):
        assert "Did you mean SALES:4AM_SALES?" in (await rig.error("get_impact", target=target))["message"]


async def test_in_files_a_name_in_another_case_is_offered(tmp_path):
    (tmp_path / "exports/Sales").mkdir(parents=True)
    (tmp_path / "exports/Sales/a.json").write_text(
        '{"definitions": {"Orders": {"kind": "entity", "elements": {}}}}'
    )
    settings = {"DSP_FILES_DIR": tmp_path / "exports", "DSP_STATE_DIR": tmp_path / "state"}
    async with in_process(tmp_path, settings) as files:
        assert await files.data("get_object", environment="files", technical_name="Sales:Orders")
        for name, hint in (("sales:Orders", "the space Sales?"), ("Sales:ORDERS", "mean Sales:Orders?")):
            assert (
                hint in (await files.error("get_object", environment="FILES", technical_name=name))["message"]
            )


async def test_the_right_type_is_offered_and_no_name_where_another_thing_is_missing(rig):
    error = await rig.error("get_object", **MODEL, object_type="views")
    assert "It is among the analytic-models" in error["message"]
    assert "SALES:" not in (await rig.error("trace_column", **MODEL, column="NOTHING"))["message"]
    assert (
        "Did you mean" not in (await rig.error("get_object", space="SALES", technical_name="QQQ"))["message"]
    )


async def test_a_name_is_offered_before_anything_is_indexed(tmp_path):
    async with rig_for(tmp_path) as cold:
        error = await cold.error("get_object", **MODEL | {"technical_name": "4am_sales"})
    assert error["message"].endswith("Did you mean SALES:4AM_SALES?")


async def test_without_a_type_all_objects_are_listed(rig):
    pages = await rig.pages("list_objects", space="SALES", limit=10)
    items = [item for page in pages for item in page["items"]]
    assert [item["technical_name"] for item in items] == sorted(rig.tenant.content.spaces["SALES"].objects)
    assert {item["technical_name"]: item["object_type"] for item in items}["4AM_SALES"] == "analytic-models"

    rig.tenant.inject("SALES/analyticmodels", faults.status(403), None)
    assert (
        "did not list its analytic-models" in (await rig.reply("list_objects", space="SALES"))["warnings"][0]
    )
    assert (await rig.error("list_objects", space="NOWHERE"))["code"] == "PERMISSION_DENIED"


async def test_an_unknown_tool_is_an_error_of_the_protocol(rig):
    with pytest.raises(MCPError, match="Unknown tool: 'get_everything'") as raised:
        await rig.client.call_tool("get_everything", {})
    assert raised.value.code == types.INVALID_PARAMS


def test_built_in_tools_use_only_what_every_host_takes():
    def check(schema):
        limits = {"minimum", "maximum", "maxLength", "maxItems", "default", "description", "required"}
        assert schema.keys() <= {"type", "properties", "items", "enum", "additionalProperties", *limits}
        assert "enum" not in schema or (schema["type"] == "string" and all(schema["enum"]))
        for inner in [*schema.get("properties", {}).values(), *filter(None, [schema.get("items")])]:
            check(inner)

    for name, tool in TOOLS.items():
        assert re.fullmatch(r"[a-z_]{1,40}", name)
        assert len(tool["description"]) <= 1024
        check(tool["inputSchema"])


async def test_output_is_utf8_where_the_system_would_choose_a_code_page(rig):
    environment = clean_environment(
        DSP_BACKEND_ADDRESS=rig.address, DSP_API_KEY=rig.token, PYTHONIOENCODING="cp1252"
    )
    asked = ["environment=DEV", "space=SALES", "technical_name=2VD_CUSTOMER"]
    _, out, err = await run(MCP_COMMAND, "call", "get_dependencies", *asked, env=environment)
    assert "→" in out, err
    _, _, err = await run(
        MCP_COMMAND, "call", "get_object", *asked[:2], "technical_name=고객", env=environment
    )
    assert "고객" in err
