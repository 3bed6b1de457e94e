import pytest

from sap_backend.sandbox import builders as b
from sap_backend.sap.task_logs import LogLine
from tests.support import faults
from tests.support.graphs import gaps, name_in
from tests.support.plant import ago
from tests.support.rig import rig_for, stand_in


async def test_a_chain_that_ends_completed_with_a_failed_child_is_a_failure(rig):
    items = {item["id"]: item for item in (await rig.data("explain_failures", space="SALES"))["items"]}
    chain = items["SALES:TC_SALES_NIGHTLY"]
    assert (chain["status"], chain["failed_step"], chain["mended"]) == (
        "COMPLETED",
        "SALES:TF_ORDER_LINE",
        False,
    )
    assert "Numeric overflow" in chain["message"]
    assert chain["stale"][0] == "SALES:2LT_ORDER_LINE"
    assert "FINANCE:4AM_REVENUE" in chain["stale"]
    assert (await rig.data("get_task_run", space="SALES", log_id=chain["log_id"]))["failed"]


async def test_runs_are_listed_newest_first_and_a_mistyped_name_is_no_empty_list(rig, plant):
    old, new = plant.run("LOAD", hours=5), plant.run("LOAD", "RUNNING", duration=None)
    runs = (await rig.data("list_task_runs", space=plant.space, technical_name="LOAD"))["items"]
    assert [(run["log_id"], run["end_time"] is None) for run in runs] == [
        (new.log_id, True),
        (old.log_id, False),
    ]
    assert len(rig.tenant.requests) == 1
    assert (await rig.error("list_task_runs", space=plant.space, technical_name="LAOD"))[
        "code"
    ] == "NOT_FOUND"
    assert (await rig.error("get_task_run", space=plant.space, log_id=1))["code"] == "NOT_FOUND"


async def test_a_run_shows_nested_steps_and_masks_a_quoted_password(rig, plant):
    failed = plant.run("LOAD", "FAILED", messages=[("ERROR", "Cannot open host=db;password=hunter2;port=1")])
    inner = plant.run("CHAIN", "FAILED", children=[failed])
    outer = plant.run("OUTER", "FAILED", children=[inner], messages=[("ERROR", "A step failed.")])
    data = await rig.data("get_task_run", space=plant.space, log_id=outer.log_id)
    assert [(name_in(s["id"]), s["parent_log_id"]) for s in data["steps"]] == [
        ("CHAIN", outer.log_id),
        ("LOAD", inner.log_id),
    ]
    assert data["steps"][1]["error"] == "Cannot open host=db;password=***;port=1"
    assert data["messages"][-1]["text"] == "A step failed."
    assert name_in((await plant.failures())["OUTER"]["failed_step"]) == "LOAD"


async def test_only_objects_that_can_run_are_asked_about(rig, plant):
    assert await plant.failures() == {}
    asked = {request.path.rpartition("/")[2] for request in rig.tenant.requests}
    assert asked == {"REMOTE", "LOAD", "COPY", "CHAIN", "OUTER", "REPORT"}


async def test_a_failure_is_mended_only_when_the_skipped_step_has_run_too(plant):
    plant.run("CHAIN", "FAILED", hours=6, children=[plant.run("LOAD", "FAILED", hours=6)])
    assert sorted((await plant.failures())["CHAIN"]["stale"]) == ["MART", "REPORT", "STAGE"]
    plant.run("LOAD", hours=4)
    found = await plant.failures()
    assert (list(found), found["CHAIN"]["mended"]) == (["CHAIN"], False)
    assert found["CHAIN"]["stale"] == ["MART", "REPORT"]
    plant.run("COPY", hours=3)
    assert [(item["mended"], item["stale"]) for item in (await plant.failures()).values()] == [(True, [])]


async def test_what_copied_stale_data_stays_stale_after_the_mending(plant):
    plant.run("LOAD", "FAILED", hours=6)
    plant.run("COPY", hours=5)
    plant.run("LOAD", hours=4)
    load = (await plant.failures())["LOAD"]
    assert (load["mended"], load["stale"]) == (True, ["MART", "REPORT"])


async def test_a_running_retry_or_another_activity_mends_nothing(plant):
    plant.run("REPORT", "FAILED", hours=6)
    plant.run("REPORT", hours=5, activity="VALIDATE")
    plant.run("REPORT", "RUNNING", hours=1, duration=None)
    report = (await plant.failures())["REPORT"]
    assert (report["mended"], report["stale"]) == (False, ["REPORT"])


async def test_since_takes_a_span_or_a_time(rig, plant):
    plant.run("LOAD", "FAILED", hours=30)
    assert await plant.failures(since="24h") == await plant.failures(since="90m") == {}
    for since in (
        "2d",
        "31 hours",
        ago(31).isoformat(),
        ago(31).astimezone().isoformat(),
        f"{ago(48):%Y-%m-%d}",
    ):
        assert list(await plant.failures(since=since)) == ["LOAD"]
    for since in ("yesterday", "01/02/2027", "3M", "-1h", ago(-5).isoformat()):
        assert (await rig.error("explain_failures", space=plant.space, since=since))[
            "code"
        ] == "INVALID_ARGUMENT"


async def test_logs_that_cannot_be_read_are_an_error_or_a_gap_and_never_a_quiet_night(rig, plant):
    rig.tenant.inject("/objects/LOAD", faults.status(500))
    assert gaps(await rig.data("explain_failures", space=plant.space)) == {
        ("unavailable", f"{plant.space}:LOAD")
    }
    rig.tenant.behaviour.tasks_denied = True
    assert (await rig.error("explain_failures", space=plant.space))["code"] == "PERMISSION_DENIED"
    data, states = await plant.freshness()
    assert (set(states.values()), data["oldest"], data["complete"]) == ({"unknown"}, None, False)


async def test_many_views_are_a_gap_until_all_are_asked_for(rig, plant):
    rig.tenant.content.put_all(
        plant.space, *(b.view(f"V{n}", b.select(b.table("MART"), "ID")) for n in range(60))
    )
    plant.run("V59", "FAILED")
    data = await rig.data("explain_failures", space=plant.space, refresh=True)
    assert (data["items"], gaps(data)) == ([], {("logs_not_read", "61 views")})
    assert list(await plant.failures(all_views=True)) == ["V59"]


async def test_a_large_space_is_asked_again_only_with_refresh(rig, plant):
    loads = (b.data_flow(f"F{n}", b.table("REMOTE"), b.table(f"T{n}")) for n in range(60))
    views = (b.view(f"V{n}", b.select(b.table("T0"), "ID")) for n in range(60))
    rig.tenant.content.put_all(plant.space, *loads, *views)
    plant.run("LOAD", "FAILED", hours=6)
    plant.run("LOAD", hours=4)
    first = await plant.failures(refresh=True)
    assert any(request.path.endswith("/objects/REPORT") for request in rig.tenant.requests)
    rig.tenant.requests.clear()
    assert (await plant.failures(), list(rig.tenant.requests)) == (first, [])
    plant.run("COPY", "FAILED")
    assert list(await plant.failures(refresh=True)) == ["COPY", "LOAD"]


async def test_freshness_gives_the_oldest_good_load_and_marks_live_and_unknown(plant):
    good = plant.run("LOAD", hours=30)
    plant.run("LOAD", "FAILED", hours=6)
    data, states = await plant.freshness()
    assert states == {"MART": "unknown", "STAGE": "loaded", "REMOTE": "live"}
    assert gaps(data) == {("no_load_record", f"{plant.space}:MART")}
    plant.run("COPY", hours=2)
    plant.run("REPORT", hours=1)
    plant.run("REMOTE", hours=3)
    data, states = await plant.freshness()
    assert (list(states), set(states.values()), data["complete"]) == (
        ["STAGE", "REMOTE", "MART", "REPORT"],
        {"loaded"},
        True,
    )
    assert (data["oldest"]["last_good_load"], data["oldest"]["latest_status"]) == (
        f"{good.end:%Y-%m-%dT%H:%M:%SZ}",
        "FAILED",
    )


async def test_a_removed_copy_is_no_longer_a_load(plant):
    for name, removal in (("REMOTE", "REMOVE_REPLICATED_DATA"), ("REPORT", "REMOVE_PERSISTED_DATA")):
        plant.run(name, hours=9)
        plant.run(name, hours=8, activity=removal)
    _, states = await plant.freshness()
    assert (states["REMOTE"], "REPORT" in states) == ("live", False)


async def test_a_tasks_api_that_finds_nothing_at_all_is_a_gap(rig, plant):
    rig.tenant.inject("/tasks/logs/", faults.status(404), times=None)
    assert gaps(await rig.data("explain_failures", space=plant.space)) == {("unavailable", "task logs")}
    assert (await plant.freshness())[1]["REMOTE"] == "unknown"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ('{"password":"hunter2"}', '{"password":***}'),
        ("password: hunter2 was wrong", "password: *** was wrong"),
        ("UID=a;PWD=p@ss4word;X=1", "UID=a;PWD=***;X=1"),
        ("Pwd={a;b5};X=1", "Pwd=***;X=1"),
        ("Authorization: Basic aHVudGVy", "Authorization: Basic ***"),
        ("jdbc:x://user:p@ss@host/db", "jdbc:x://user:***@host/db"),
        (
            "Column PASSWORD is too long at https://host:443/a",
            "Column PASSWORD is too long at https://host:443/a",
        ),
    ],
)
def test_credentials_in_a_message_are_masked(text, shown):
    assert LogLine(text=text).safe_text == shown


async def test_a_copy_made_during_an_earlier_failure_of_the_same_outage_is_stale(plant):
    plant.run("LOAD", "FAILED", hours=8)
    plant.run("COPY", hours=7)
    plant.run("LOAD", "FAILED", hours=6)
    plant.run("LOAD", hours=4)
    assert (await plant.failures())["LOAD"]["stale"] == ["MART", "REPORT"]


async def test_copies_reloaded_in_the_wrong_order_stay_stale(plant):
    plant.run("LOAD", "FAILED", hours=6)
    plant.run("COPY", hours=5)
    plant.run("LOAD", hours=4)
    plant.run("REPORT", hours=3)
    plant.run("COPY", hours=2)
    assert (await plant.failures())["LOAD"]["stale"] == ["REPORT"]
    plant.run("REPORT", hours=1)
    assert (await plant.failures())["LOAD"]["stale"] == []


async def test_removing_a_copy_mends_its_failed_load_and_an_ended_run_is_read_once(rig, plant):
    failed = plant.run("REPORT", "FAILED", hours=6)
    assert not (await plant.failures())["REPORT"]["mended"]
    plant.run("REPORT", hours=5, activity="REMOVE_PERSISTED_DATA")
    assert (await plant.failures())["REPORT"]["mended"]
    assert sum(request.path.endswith(f"/{failed.log_id}") for request in rig.tenant.requests) == 1


async def test_a_step_in_a_forbidden_space_shows_through_no_message(tmp_path):
    tenant, flow = stand_in(), b.data_flow("HIDDEN_FLOW", b.table("A"), b.table("B"))
    tenant.content.put("SECRET", flow)
    step = tenant.content.put_run("SECRET", "HIDDEN_FLOW", "FAILED")
    told = [("ERROR", "HIDDEN_FLOW in SECRET failed")]
    chain = tenant.content.put_run("SALES", "TC_SALES_NIGHTLY", "FAILED", children=[step], messages=told)
    async with rig_for(tmp_path, tenant, DSP_DEV_SPACES="SALES") as rig:
        run = await rig.data("get_task_run", space="SALES", log_id=chain.log_id)
        assert (run["failed"], gaps(run)) == (True, {("denied", "hidden")})
        assert "HIDDEN_FLOW" not in str(run) + str(await rig.data("explain_failures", space="SALES"))


async def test_an_association_carries_staleness_only_if_a_query_reads_through_it(rig, plant):
    link = {"_STAGE": b.Link(b.table("STAGE"), {"ID": "ID"})}
    rig.tenant.content.put_all(
        plant.space,
        b.table("DECLARES", ["ID"], associations=link),
        b.sql_text_view("READS", 'SELECT "_STAGE"."ID" AS X FROM "DECLARES"', ["X"]),
    )
    plant.run("LOAD", "FAILED")
    stale = (await plant.failures(refresh=True))["LOAD"]["stale"]
    assert ("READS" in stale, "DECLARES" in stale) == (True, False)
    assert "STAGE" in (await plant.freshness("READS"))[1]
