import pytest

from sap_backend.sandbox.builders import table

ROOT = "/dwaas-core/api/v1"


async def listed(client, path, **query):
    return [
        item["technicalName"] for item in (await client.get(f"{ROOT}/spaces/{path}", params=query)).json()
    ]


async def exported(client, space, definitions):
    query = {"space": space, "spaceDefinition": "false", "definitions": definitions}
    return (await client.get(f"{ROOT}/content", params=query)).json()[space]["definitions"]


async def test_discovery_has_read_and_write_commands_for_the_types_that_the_tenant_has(client, tenant):
    tenant.behaviour.missing_object_types.add("er-models")
    paths = (await client.get(f"{ROOT}/discovery")).json()["paths"]
    commands = {operation["operationId"] for path in paths.values() for operation in path.values()}

    assert {"objects views read", "objects views delete", "spaces read"} <= commands
    assert "objects er-models list" not in commands
    assert sum(command.startswith("objects") and command.endswith("list") for command in commands) == 17


async def test_a_list_gives_25_by_default_and_never_more_than_the_cap(client, tenant):
    tenant.content.put_all("BIG", *(table(f"T{number}") for number in range(201)))

    assert len(await listed(client, "BIG/localtables")) == 25
    assert len(await listed(client, "BIG/localtables", top=500)) == 200
    assert await listed(client, "BIG/localtables", skip=200) == ["T200"]
    tenant.behaviour.ignore_skip = True
    assert await listed(client, "BIG/localtables", skip=200, top=1) == ["T0"]


async def test_a_list_can_be_filtered_and_limited_to_names(client):
    text = "(status eq NotDeployed or status eq DesignTimeError) and changedOn gt '2026-01-01'"

    assert await listed(client, "FINANCE/views", filter=text) == ["3VR_FORECAST", "2VR_COST_CENTER"]
    assert await listed(client, "FINANCE/views", technicalNames="3VR_FORECAST,NOPE") == ["3VR_FORECAST"]


async def test_delta_twins_are_readable_but_listed_only_on_request(client, tenant):
    assert (await client.get(f"{ROOT}/spaces/INBOUND/localtables/1LT_SALES_ITEM_Delta")).is_success
    assert "1LT_SALES_ITEM_Delta" not in await listed(client, "INBOUND/localtables")
    tenant.behaviour.list_delta_tables = True
    assert "1LT_SALES_ITEM_Delta" in await listed(client, "INBOUND/localtables")


async def test_a_change_moves_changed_on_and_may_leave_the_old_version_deployed(client, tenant):
    before = tenant.content.get("BSG_BI", "V_TEST")
    after = tenant.content.change("BSG_BI", "V_TEST", dict.clear, status="ChangesToDeploy")
    deployed = {"accept": "application/vnd.sap.datasphere.object.content.run-time+json"}

    assert after.changed_on > before.changed_on
    assert (await client.get(f"{ROOT}/spaces/BSG_BI/views/V_TEST")).json() == {}
    assert (await client.get(f"{ROOT}/spaces/BSG_BI/views/V_TEST", headers=deployed)).content == before.body


@pytest.mark.parametrize(
    "body",
    [
        b'{"definitions":{"ODD":{"z":12345678901234567890, "1":0}}}',
        b'{"definitions":{"ODD":',
        b'{"definitions":{"ODD":{"query":' + b"[" * 1000 + b"]" * 1000 + b"}}}",
    ],
    ids=["huge integer", "malformed", "deep"],
)
async def test_bytes_are_served_exactly_and_harm_no_neighbour(client, tenant, body):
    tenant.content.put("BSG_BI", body, object_type="views", name="ODD")
    bulk = await client.get(f"{ROOT}/content", params={"space": "BSG_BI", "definitions": "true"})

    assert (await client.get(f"{ROOT}/spaces/BSG_BI/views/ODD")).content == body
    assert b'"V_TEST":' in bulk.content


@pytest.mark.parametrize(
    ("path", "status"),
    [("BSG_BI/views/T_TEST", 404), ("BSG_BI/views/v_test", 404), ("SALES/views", 403), ("NOPE/views", 403)],
)
async def test_wrong_types_wrong_case_and_closed_spaces_are_refused(client, tenant, path, status):
    tenant.behaviour.denied_spaces.add("SALES")

    assert (await client.get(f"{ROOT}/spaces/{path}")).status_code == status


async def test_a_single_read_has_the_context_of_a_shared_source_and_a_bulk_read_its_stub_too(client):
    single = (await client.get(f"{ROOT}/spaces/SALES/views/2VD_CUSTOMER")).json()["definitions"]
    bulk = await exported(client, "FINANCE", "2VR_REVENUE_EUR")

    assert list(single) == ["INBOUND", "2VD_CUSTOMER"]
    assert list(bulk) == ["SALES", "2VR_REVENUE_EUR", "SALES.3VF_SALES_ORDER"]
    assert "query" not in bulk["SALES.3VF_SALES_ORDER"]


async def test_a_bulk_read_pulls_in_sources_and_leaves_out_models(client):
    assert list(await exported(client, "BSG_BI", "V_TEST")) == ["V_TEST", "T_TEST"]
    assert list(await exported(client, "BSG_BI", "true")) == ["T_TEST", "V_TEST"]


async def test_a_bulk_read_can_be_too_large_or_refused(client, tenant):
    query = {"space": "SALES", "definitions": "true"}
    tenant.behaviour.bulk_read_max_bytes = 1000
    assert (await client.get(f"{ROOT}/content", params=query)).status_code == 413
    tenant.behaviour.bulk_read_refused = True
    assert (await client.get(f"{ROOT}/content", params=query)).status_code == 403


async def test_writes_that_arrive_take_effect(client, tenant):
    await client.delete(f"{ROOT}/spaces/BSG_BI/views/V_TEST")
    await client.post(f"{ROOT}/spaces/BSG_BI/localtables", json=table("T_NEW"))

    assert list(tenant.content.spaces["BSG_BI"].objects) == ["T_TEST", "AM_TEST", "T_NEW"]
    assert [request.method for request in tenant.requests] == ["DELETE", "POST"]


async def test_an_unknown_path_is_a_login_page_with_status_200(client):
    reply = await client.get("/deepsea/repository")

    assert (reply.status_code, reply.text[:9]) == (200, "<!DOCTYPE")
