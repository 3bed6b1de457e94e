import json

import pytest

from sap_backend.sandbox import builders as b
from tests.support import faults
from tests.support.rig import rig_for


async def test_environments_say_what_is_configured(rig):
    (dev,) = (await rig.data("list_environments"))["items"]
    assert (dev["environment"], dev["all_spaces"], dev["spaces_backend"]) == ("DEV", True, "cli")
    assert (await rig.error("list_spaces", environment="QAS"))["code"] == "ENVIRONMENT_NOT_CONFIGURED"


async def test_spaces_page_with_a_true_total(rig):
    pages = await rig.pages("list_spaces", limit=3)
    assert [space["id"] for page in pages for space in page["items"]] == sorted(rig.tenant.content.spaces)
    assert {page["total"] for page in pages} == {len(rig.tenant.content.spaces)}


async def test_a_listed_object_has_its_name_label_status_and_change_time(rig):
    reply = await rig.reply("list_objects", space="BSG_BI", object_type="views")
    (view,) = reply["data"]["items"]
    assert (reply["environment"], reply["space"], reply["warnings"]) == ("DEV", "BSG_BI", [])
    assert (view["technical_name"], view["status"]) == ("V_TEST", "Deployed")
    assert view["business_name"] == rig.tenant.content.get("BSG_BI", "V_TEST").label
    assert view["changed_on"].startswith("2026-")


async def test_long_labels_shorten_the_page_and_lose_nothing(rig):
    rig.tenant.content.put_all("WORDY", *(b.table(f"T{n:03}", label="말" * 400) for n in range(200)))
    pages = await rig.pages("list_objects", space="WORDY", object_type="local-tables", limit=200)
    assert len(pages) > 1
    assert all(len(json.dumps(page, ensure_ascii=False).encode()) < 40_000 for page in pages)
    assert [item["technical_name"] for page in pages for item in page["items"]] == [
        f"T{n:03}" for n in range(200)
    ]


async def test_a_type_that_the_cli_lacks_is_unsupported(rig):
    error = await rig.error("list_objects", space="SALES", object_type="packages")
    assert error["code"] == "UNSUPPORTED_CAPABILITY"


async def test_an_allow_list_hides_and_bars_other_spaces(tmp_path):
    async with rig_for(tmp_path, DSP_DEV_SPACES="SALES, BSG_BI") as rig:
        assert [space["id"] for space in (await rig.data("list_spaces"))["items"]] == ["BSG_BI", "SALES"]
        assert (await rig.data("list_environments"))["items"][0]["spaces"] == ["BSG_BI", "SALES"]
        error = await rig.error("list_objects", space="FINANCE", object_type="views")
        assert error["code"] == "PERMISSION_DENIED"
        assert not [request for request in rig.tenant.requests if "FINANCE" in request.path]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"maxDepth": 1}, "'maxDepth' is not an argument"),
        ({"limit": 201}, "limit must be at most 200"),
        ({"limit": 0}, "limit must be at least 1"),
        ({"limit": "five"}, "limit must be a whole number"),
        ({"limit": True}, "limit must be a whole number"),
        ({"offset": -1}, "offset must be at least 0"),
        ({"offset": 2**40}, "offset is too large"),
        ({"environment": "TEST"}, "environment must be one of DEV, QAS, PRD"),
        ({"environment": None}, "environment is required"),
        ({"object_type": "tables"}, "object_type must be one of local-tables"),
        ({"space": ""}, "space is required"),
        ({"space": True}, "space must be text"),
        ({"space": "SALES:V"}, "space id alone"),
        *(
            ({"space": name}, "must be a technical name")
            for name in ["-x", "A B", "A\tB", "A/B", "..", "A\xa0B"]
        ),
    ],
)
async def test_bad_arguments_are_refused_before_the_tenant_is_asked(rig, arguments, cause):
    error = await rig.error("list_objects", **{"space": "SALES", "object_type": "views"} | arguments)
    assert error["code"] == "INVALID_ARGUMENT"
    assert cause in error["message"]
    assert not rig.tenant.requests


async def test_paging_a_long_list_reads_it_once(rig):
    rig.tenant.content.put_all("LONG", *(b.table(f"T{n:03}") for n in range(450)))
    await rig.data("list_spaces")
    rig.tenant.requests.clear()
    pages = await rig.pages("list_objects", space="LONG", object_type="local-tables", limit=50)
    # A list of several pages that is new is checked by ranges of names.
    assert (len(pages), len(rig.tenant.requests)) == (9, 3 + 4)
    rig.tenant.requests.clear()
    await rig.pages("list_objects", space="LONG", object_type="local-tables", limit=50)
    assert len(rig.tenant.requests) == 3


async def test_a_busy_token_endpoint_is_left_alone_for_as_long_as_it_asks(tmp_path):
    async with rig_for(tmp_path) as rig:
        await rig.data("list_spaces")
        rig.tenant.inject("/oauth/token", faults.status(429, headers={"retry-after": "60"}), times=None)
        rig.tenant.expire_access_tokens()
        rig.tenant.requests.clear()
        assert {(await rig.error("list_spaces"))["code"] for _ in range(5)} == {"RATE_LIMITED"}
        assert [request.method for request in rig.tenant.requests] == ["GET", "POST"]
