import pytest

from sap_backend.domain.errors import Unsupported
from sap_backend.sandbox import Content
from sap_backend.sandbox.builders import delta_table, table, view
from sap_backend.sandbox.routes.discovery import discovery_document
from tests.sap.parts import connected_to, sent
from tests.support import faults
from tests.support.rig import rig_for, stand_in


def put_views(content, space, count):
    names = [f"V_{n:03}" for n in range(count)]
    content.put_all(space, *(view(name, table("T")) for name in reversed(names)))
    content.put_space(space)
    return names


async def listed(rig, space):
    pages = await rig.pages("list_objects", space=space, object_type="views", limit=200)
    return [item["technical_name"] for page in pages for item in page["items"]]


@pytest.mark.parametrize("count", [0, 26, 200, 201])
async def test_all_views_are_listed(rig, count):
    names = put_views(rig.tenant.content, f"S{count}", count)

    assert await listed(rig, f"S{count}") == names


async def test_a_list_that_shrinks_and_grows_between_calls_stays_right(rig):
    for count in (401, 150, 203):
        rig.tenant.content.spaces.pop("MOVING", None)
        names = put_views(rig.tenant.content, "MOVING", count)

        assert await listed(rig, "MOVING") == names


async def test_a_tenant_that_ignores_skip_is_listed_by_ranges_or_gives_an_error_and_not_a_loop(rig):
    names = put_views(rig.tenant.content, "STUCK", 201)
    rig.tenant.behaviour.ignore_skip = True
    assert await listed(rig, "STUCK") == names

    for rig.tenant.behaviour.name_filter in ("refused", "ignored"):
        rig.tenant.requests.clear()
        error = await rig.error("list_objects", space="STUCK", object_type="views")
        assert "repeats pages" in error["message"]
        assert len(sent(rig.tenant, "STUCK")) < 20


async def test_an_order_that_differs_between_requests_loses_nothing(rig):
    names = put_views(rig.tenant.content, "JITTER", 450)
    rig.tenant.behaviour.order_jitter = 30

    assert await listed(rig, "JITTER") == names
    assert (await rig.data("search_objects", space="JITTER", query="V"))["total"] == 450

    rig.tenant.behaviour.name_filter = "refused"
    data = await rig.data("search_objects", space="JITTER", query="V", refresh=True)
    assert (data["total"], [gap["reason"] for gap in data["gaps"]]) == (450, ["unavailable"])


@pytest.mark.parametrize("name_filter", ["works", "refused", "ignored"])
async def test_a_view_that_is_deleted_between_two_pages_takes_no_neighbour_along(rig, name_filter):
    space, content = name_filter.upper(), rig.tenant.content
    names = put_views(content, space, 250)
    rig.tenant.behaviour.name_filter = name_filter
    rig.tenant.inject(f"{space}/views", lambda usual: usual)
    rig.tenant.inject(f"{space}/views", lambda usual: content.remove(space, "V_240") or usual)

    assert await listed(rig, space) == [name for name in names if name != "V_240"]


async def test_a_delta_table_that_needs_its_saved_version_is_read(rig):
    rig.tenant.content.put_all("DELTA", *delta_table("D", ["ID"]))
    rig.tenant.behaviour.delta_tables_need_design_time = True

    for name in ("D", "D_Delta"):
        assert (
            name
            in (await rig.data("get_object", space="DELTA", technical_name=name))["definition"]["definitions"]
        )


async def test_the_cli_lists_the_spaces_by_default(rig):
    data = await rig.data("list_spaces")

    assert [item["id"] for item in data["items"]] == sorted(rig.tenant.content.spaces)
    assert not sent(rig.tenant, "catalog")


async def test_a_tenant_with_a_lower_cap_fewer_types_and_a_technical_user(tmp_path):
    tenant = stand_in(Content(), page_cap=10, missing_object_types={"er-models"})
    names = put_views(tenant.content, "S", 26)

    async with rig_for(tmp_path, tenant, DSP_DEV_AUTH_MODE="client_credentials") as rig:
        assert await listed(rig, "S") == names
        missing = await rig.error("list_objects", space="S", object_type="er-models")
        denied = await rig.error("list_spaces")

    assert missing["code"] == "UNSUPPORTED_CAPABILITY"
    assert "DSP_DEV_SPACES_BACKEND=catalog" in denied["message"]
    assert not sent(tenant, "catalog")


async def test_the_catalog_backend_lists_spaces_open_to_consumption_and_says_so(tmp_path):
    tenant = stand_in(Content())
    tenant.content.put("OPEN", view("V", table("T"), exposed=True))
    tenant.content.put("CLOSED", table("T"))

    async with rig_for(tmp_path, tenant, DSP_DEV_SPACES_BACKEND="catalog") as rig:
        reply = await rig.reply("list_spaces")

    assert [item["id"] for item in reply["data"]["items"]] == ["OPEN"]
    assert "open to consumption" in reply["warnings"][0]


async def test_a_cli_that_cannot_ask_for_a_view_is_not_taken_for_a_missing_object(tmp_path):
    tenant = stand_in()
    renamed = (
        discovery_document(frozenset())[0]
        .replace(b"technicalName}", b"id}")
        .replace(b'"name":"technicalName"', b'"name":"id"')
    )
    tenant.inject("discovery", faults.status(200, renamed), times=None)

    async with connected_to(tmp_path, tenant) as dev:
        with pytest.raises(Unsupported, match="doctor"):
            await dev.user.repository.find_object("BSG_BI", "V_TEST", 0)
