import asyncio
import json
import random

import pytest

from sap_backend.graph.trimming import cut_definition
from sap_backend.sandbox import builders as b
from tests.support import faults


async def test_the_definition_is_whole_and_costs_one_request(rig):
    await rig.data("list_spaces")
    rig.tenant.requests.clear()
    data = await rig.data("get_object", space="BSG_BI", object_type="local-tables", technical_name="T_TEST")
    assert data["definition"] == rig.tenant.content.document("BSG_BI", "T_TEST")
    assert (data["omitted"], data["next_offset"], len(rig.tenant.requests)) == ([], None, 1)


async def test_numbers_and_key_order_arrive_as_the_tenant_sent_them(rig):
    body = b'{"z":12345678901234567890123,"10":3,"2":1.10,"a":12345678901234567.89}'
    rig.tenant.content.put("ODD", body, object_type="views", name="V")
    result = await rig.client.call_tool(
        "get_object", {"environment": "DEV", "space": "ODD", "technical_name": "V"}
    )
    definition = result.structured_content["data"]["definition"]
    assert list(definition) == ["z", "10", "2", "a"]
    assert (definition["z"], type(definition["10"])) == (12345678901234567890123, int)
    assert body.decode() in result.content[0].text


async def test_64_parallel_calls_each_get_their_own_object(rig):
    names = [f"T_{number}" for number in range(64)]
    rig.tenant.content.put_all("MANY", *map(b.table, names))
    replies = await asyncio.gather(
        *(rig.data("get_object", space="MANY", object_type="local-tables", technical_name=n) for n in names)
    )
    assert [list(reply["definition"]["definitions"]) for reply in replies] == [[name] for name in names]


@pytest.mark.parametrize(
    ("space", "name", "object_type"),
    [("BSG_BI", "AM_TEST", "analytic-models"), ("INBOUND", "RF_S4_SALES", "replication-flows")],
)
async def test_the_type_may_be_left_out(rig, space, name, object_type):
    assert (await rig.data("get_object", space=space, technical_name=name))["object_type"] == object_type


@pytest.mark.parametrize("name", ["3VF.X:v1", "100%", "a%20b", "A&B=C#D?", "Größe∞", "true", "$&"])
async def test_an_unusual_name_reads_that_very_object(rig, name):
    rig.tenant.content.put("ODD", b.table(name))
    data = await rig.data("get_object", space="ODD", object_type="local-tables", technical_name=name)
    assert name in data["definition"]["definitions"]


async def test_names_are_case_sensitive(rig):
    assert (await rig.error("get_object", space="BSG_BI", technical_name="t_test"))["code"] == "NOT_FOUND"


async def test_a_delta_table_is_read_in_its_saved_version_if_the_tenant_insists(rig):
    rig.tenant.behaviour.delta_tables_need_design_time = True
    data = await rig.data("get_object", space="INBOUND", technical_name="1LT_SALES_ITEM")
    assert data["object_type"] == "local-tables"


async def test_the_bulkiest_branch_is_left_out_and_can_be_fetched(rig):
    document = b.table("BIG", ["A", "B"]) | {
        "editorSettings": {"BIG": {"uiModel": "x" * 200_000, "editor": "G"}}
    }
    rig.tenant.content.put("ODD", document)
    reply = await rig.reply("get_object", space="ODD", technical_name="BIG")
    assert reply["data"]["omitted"] == ["/editorSettings/BIG/uiModel"]
    assert reply["data"]["definition"]["definitions"] == document["definitions"]
    pages = await rig.pages(
        "get_object", space="ODD", technical_name="BIG", path="/editorSettings/BIG/uiModel"
    )
    assert "".join(page["definition"] for page in pages) == "x" * 200_000
    assert all(len(json.dumps(page)) < 40_000 for page in pages)


async def test_a_deeply_nested_definition_still_reaches_the_client(rig):
    rig.tenant.content.put("ODD", b'{"a":' * 400 + b"1" + b"}" * 400, object_type="views", name="DEEP")
    (omitted,) = (await rig.data("get_object", space="ODD", technical_name="DEEP"))["omitted"]
    assert set(omitted.split("/")) == {"", "a"}


async def test_a_path_that_leads_nowhere_is_named(rig):
    asked = {"space": "BSG_BI", "technical_name": "V_TEST"}
    assert (await rig.error("get_object", **asked, path="/nothing"))["code"] == "NOT_FOUND"
    assert (await rig.error("get_object", **asked, path="definitions"))["code"] == "INVALID_ARGUMENT"


def random_json(rng, depth):
    width = rng.choice([1, 3, 8, 120]) if depth > 2 or rng.random() < 0.3 else rng.choice([1, 3])
    match rng.choice("dls" if depth else "sn"):
        case "d":
            return {f"k/~{n}": random_json(rng, depth - 1 if width < 100 else 0) for n in range(width)}
        case "l":
            return [random_json(rng, depth - 1 if width < 100 else 0) for _ in range(width)]
        case "s":
            return rng.choice('aé"말') * rng.choice([0, 5, 40, 3000])
    return rng.randrange(10**6)


def reassemble(body, path, max_bytes):
    """Follow every pointer and offset, as a patient client would."""
    whole, offset = None, 0
    while offset is not None:
        cut = cut_definition(body, path, offset, max_bytes)
        assert len(cut.json) + len(json.dumps(cut.omitted)) <= max_bytes + 10
        piece = json.loads(cut.json)
        whole = piece if whole is None else whole | piece if isinstance(piece, dict) else whole + piece
        for pointer in cut.omitted:
            *steps, last = [
                s.replace("~1", "/").replace("~0", "~") for s in pointer[len(path) :].split("/")[1:]
            ]
            parent = whole
            for step in steps:
                parent = parent[int(step) if isinstance(parent, list) else step]
            parent[int(last) if isinstance(parent, list) else last] = reassemble(body, pointer, max_bytes)
        offset = cut.next_offset
    return whole


@pytest.mark.parametrize("seed", range(25))
def test_the_pieces_of_any_definition_fit_and_add_up_to_it(seed):
    rng = random.Random(seed)
    document = {"first": random_json(rng, 3), "second": random_json(rng, 2)}
    assert reassemble(json.dumps(document).encode(), "", rng.choice([2000, 9000])) == document


@pytest.mark.parametrize(("status", "code"), [(403, "PERMISSION_DENIED"), (400, "UPSTREAM_ERROR")])
async def test_an_object_of_a_type_that_could_not_be_tried_is_not_called_missing(rig, status, code):
    rig.tenant.inject("/transformationflows/", faults.status(status), times=None)
    error = await rig.error("get_object", space="SALES", technical_name="TF_ORDER_LINE")
    assert (error["code"], "transformation-flows" in error["message"]) == (code, True)


@pytest.mark.parametrize("body", [{}, {"error": {"message": "upstream text"}}])
async def test_an_error_sent_with_status_200_is_no_definition(rig, body):
    rig.tenant.inject("/V_TEST", faults.status(200, body))
    error = await rig.error("get_object", space="BSG_BI", object_type="views", technical_name="V_TEST")
    assert (error["code"], "upstream text" in error["message"]) == ("UPSTREAM_ERROR", False)


async def test_labels_and_mappings_of_a_secret_named_column_stay_and_a_huge_number_arrives(rig):
    body = (
        b'{"definitions":{"V":{"elements":{"TOKEN":{}},"lineage":{"TOKEN":{"from":"A"}}}},'
        b'"i18n":{"en":{"PASSWORD":"Password label"}},"huge":1e999}'
    )
    rig.tenant.content.put("ODD", body, object_type="views", name="V")
    data = await rig.data("get_object", space="ODD", technical_name="V")
    assert data["definition"] == json.loads(body) | {"huge": "1e999"}
