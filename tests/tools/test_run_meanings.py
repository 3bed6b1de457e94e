"""Continuous loads, retries, refused starts, unknown activities and old failures."""

from datetime import timedelta

import pytest

from sap_backend.domain.times import iso
from sap_backend.sandbox import builders as b
from tests.support import faults
from tests.support.graphs import gaps, name_in
from tests.support.plant import ago

MONTH = 30 * 24
BROKEN = [("ERROR", "The source did not answer.")]


@pytest.fixture
async def stream(plant):
    """The flow STREAM replicates into A, through its delta twin, and into B. BOTH reads them."""
    (a, twin), other = b.delta_table("A", ["ID"]), b.table("B")
    flow = b.replication_flow("STREAM", b.Replication("X", twin), b.Replication("Y", other), connection="ERP")
    await plant.add(a, twin, other, flow, b.view("BOTH", b.union(b.select(a, "ID"), b.select(other, "ID"))))
    return plant


async def test_a_delta_flow_that_has_run_for_a_month_is_continuous(stream):
    stream.run("STREAM", hours=100 * 24)
    stream.run("STREAM", "RUNNING", hours=MONTH, duration=None)
    data, states = await stream.freshness("BOTH")
    assert (states, data["complete"]) == ({"A": "continuous", "B": "continuous"}, True)
    assert data["oldest"]["last_good_load"] > iso(ago(1))
    data, causes, _ = await stream.health()
    assert (causes, data["complete"]) == ({}, True)


async def test_one_object_of_a_running_flow_can_fail_alone(stream):
    run, stopped = stream.run("STREAM", "RUNNING", hours=MONTH, duration=None), ago(72)
    run.object_states["B"] = ("FAILED", stopped)
    data, states = await stream.freshness("BOTH")
    assert states == {"B": "loaded", "A": "continuous"}
    assert (data["oldest"]["last_good_load"], data["oldest"]["latest_status"]) == (iso(stopped), "FAILED")
    failure = (await stream.failures())["STREAM"]
    assert (failure["mended"], failure["stale"], "B (FAILED)" in failure["message"]) == (
        False,
        ["B", "BOTH"],
        True,
    )
    assert (await stream.health())[1:] == ({"STREAM": ("failed", set())}, ["STREAM"])
    run.object_states["B"] = ("PAUSED", stopped)
    assert (await stream.health())[1] == {"STREAM": ("paused", set())}


async def test_a_delta_flow_on_a_schedule_hangs_if_it_transfers_nothing(stream):
    for night in range(1, 6):
        stream.run("STREAM", hours=9 + 24 * night)
    run = stream.run("STREAM", "RUNNING", hours=9, duration=None)
    assert (await stream.health())[1] == {}
    run.object_states = dict.fromkeys(["A_Delta", "B"], ("DELTA_RUNNING", ago(9)))
    assert (await stream.health())[1] == {"STREAM": ("hung", set())}


async def test_a_state_that_is_not_understood_or_not_given_is_a_gap(rig, stream):
    run = stream.run("STREAM", "RUNNING", hours=MONTH, duration=None)
    run.object_states["B"] = ("DRIFTING", ago(5))
    data, states = await stream.freshness("BOTH")
    assert (states["B"], gaps(data)) == ("loaded", {("unknown_activity", f"{stream.space}:STREAM")})
    rig.tenant.inject("/STREAM/status", faults.status(500))
    data, states = await stream.freshness("BOTH")
    assert (set(states.values()), ("unavailable", f"{stream.space}:STREAM") in gaps(data)) == (
        {"unknown"},
        True,
    )


async def test_a_flow_that_failed_and_was_restarted_is_mended_once_its_delta_loads_run(stream):
    stream.run("STREAM", "FAILED", hours=6)
    restart = stream.run("STREAM", "RUNNING", hours=5, duration=None)
    failure = (await stream.failures())["STREAM"]
    assert (failure["mended"], failure["stale"]) == (True, [])
    restart.object_states = dict.fromkeys(["A_Delta", "B"], ("INITIAL_RUNNING", ago(0)))
    assert not (await stream.failures())["STREAM"]["mended"]


async def test_a_real_time_remote_table_is_continuous_until_it_is_a_snapshot_again(plant):
    plant.run("REMOTE", hours=100 * 24, activity="ENABLE_REALTIME")
    data, states = await plant.freshness("REMOTE")
    assert (states, data["oldest"], data["complete"]) == ({"REMOTE": "continuous"}, None, True)
    disabled = plant.run("REMOTE", hours=5, activity="DISABLE_REALTIME")
    data, states = await plant.freshness("REMOTE")
    assert (states, data["oldest"]["last_good_load"]) == ({"REMOTE": "loaded"}, iso(disabled.end))


async def test_a_file_table_is_as_fresh_as_its_last_merge(plant):
    table = b.table("FILES")
    table["definitions"]["FILES"]["@DataWarehouse.persistence.hdlf.tableFormat"] = {"#": "DELTA_LAKE"}
    await plant.add(table, b.replication_flow("FILL", b.Replication("X", table), connection="ERP"))
    merged = plant.run("FILL", hours=9)
    assert (await plant.freshness("FILES"))[1] == {"FILES": "unknown"}
    plant.run("FILES", hours=8, activity="MERGE_FILES")
    unmerged = plant.run("FILL", hours=3)
    plant.run("FILES", hours=2, activity="OPTIMIZE_FILES")
    oldest = (await plant.freshness("FILES"))[0]["oldest"]
    assert (oldest["last_good_load"], oldest["latest_status"]) == (iso(merged.end), "NOT_MERGED")
    plant.run("FILES", hours=1, activity="MERGE_FILES")
    assert (await plant.freshness("FILES"))[0]["oldest"]["last_good_load"] == iso(unmerged.end)


async def test_a_retried_step_is_judged_by_its_last_attempt(rig, plant):
    first = plant.run("LOAD", "FAILED", hours=6)
    steps = [plant.run("LOAD", hours=5), plant.run("COPY", hours=4.5)]
    chain = plant.run("CHAIN", hours=6, duration=timedelta(hours=2), children=steps)
    chain.first_attempts[1] = first
    data = await rig.data("get_task_run", space=plant.space, log_id=chain.log_id)
    assert (data["failed"], len(data["steps"])) == (False, 3)
    assert {name: item["mended"] for name, item in (await plant.failures()).items()} == {"LOAD": True}


@pytest.mark.parametrize("name", ["LOAD", "CHAIN"])
async def test_a_refused_second_start_is_mended_when_the_first_run_completes(plant, name):
    steps = [plant.run("LOAD", hours=6), plant.run("COPY", hours=5.9)] if name == "CHAIN" else []
    first = plant.run(name, hours=6, duration=timedelta(hours=2), children=steps)
    plant.run(name, "FAILED", hours=5, duration=timedelta(seconds=1))
    failure = (await plant.failures())[name]
    assert (failure["mended"], failure["mended_at"], failure["stale"]) == (True, iso(first.end), [])
    first.status = "FAILED"
    assert (await plant.failures())[name]["log_id"] == first.log_id


async def test_a_skipped_second_start_is_no_load(plant):
    plant.run("LOAD", "FAILED", hours=6, duration=timedelta(hours=2))
    plant.run("LOAD", hours=5, duration=timedelta(seconds=1))
    assert (await plant.freshness("STAGE"))[1]["STAGE"] == "unknown"


async def test_an_unknown_activity_is_no_load_but_a_gap(plant):
    good = plant.run("LOAD", hours=30)
    plant.run("LOAD", "FAILED", hours=6)
    plant.run("LOAD", hours=2, activity="SIMULATE_RUN")
    unknown = {("unknown_activity", f"{plant.space}:LOAD")}
    data, _ = await plant.freshness("STAGE")
    assert (data["oldest"]["last_good_load"], gaps(data)) == (iso(good.end), unknown)
    data = await plant.rig.data("explain_failures", space=plant.space)
    assert (data["items"][0]["mended"], gaps(data)) == (False, unknown)
    plant.run("LOAD", hours=1)
    assert (await plant.freshness("STAGE"))[0]["complete"]


@pytest.mark.parametrize("status", ["FAILED", "COMPLETED"])
async def test_an_open_failure_shows_at_any_age_unless_since_is_given(plant, status):
    plant.run("REPORT", "FAILED", hours=MONTH)
    steps = [plant.run("LOAD", hours=72), plant.run("COPY", "FAILED", hours=71.9)]
    plant.run("CHAIN", status, hours=72, duration=timedelta(hours=1), children=steps)
    assert list(await plant.failures()) == ["CHAIN", "REPORT"]
    assert await plant.failures(since="24h") == {}
    plant.run("COPY", hours=50)
    plant.run("REPORT", hours=49)
    assert await plant.failures() == {}


async def test_a_step_and_the_chains_around_it_are_one_failure_with_the_newest_message(plant):
    step = plant.run("LOAD", "FAILED", hours=6, messages=BROKEN)
    inner = plant.run("CHAIN", "FAILED", hours=6, children=[step])
    plant.run("OUTER", "FAILED", hours=6, children=[inner])
    ((name, failure),) = (await plant.failures()).items()
    assert (name, name_in(failure["failed_step"]), failure["message"]) == ("OUTER", "LOAD", BROKEN[0][1])
    plant.run("LOAD", "FAILED", hours=2, messages=[("ERROR", "Out of memory.")])
    assert [failure["message"] for failure in (await plant.failures()).values()] == ["Out of memory."]


async def test_a_branch_behind_an_error_port_need_not_run(plant):
    content = plant.rig.tenant.content
    chain = content.document(plant.space, "CHAIN")
    chain["taskchains"]["CHAIN"]["links"][1]["startNode"]["statusRequired"] = "FAILED"
    await plant.add(chain)
    plant.run("CHAIN", "FAILED", hours=6, children=[plant.run("LOAD", "FAILED", hours=6)])
    plant.run("LOAD", hours=4)
    assert (await plant.failures())["CHAIN"]["mended"]
