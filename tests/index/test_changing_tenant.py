"""Answers stay true, and cheap, while the tenant changes or fails."""

import asyncio
import json

import pytest

from sap_backend.sandbox import Content
from sap_backend.sandbox import builders as b
from sap_backend.sandbox.builders.flows import Replication
from tests.support import faults
from tests.support.graphs import arrows, column_arrows, definition_reads, gaps
from tests.support.rig import held, rig_for, stand_in

T, SRC = b.table("T", ["A", "B"]), b.table("SRC", ["A", "B"])
DOWN = {"direction": "DOWNSTREAM"}


def view_of(source, name="V", column="A"):
    return b.sql_text_view(name, f"SELECT {column} AS A FROM {source}", ["A"])


def named(name):
    return {"space": "S", "technical_name": name}


async def users_of_t(rig, **more):
    data = await rig.data("get_dependencies", **named("T"), **DOWN, **more)
    return {dependent for dependent, _, _ in arrows(data)}, gaps(data)


@pytest.fixture
async def cold(tmp_path):
    content = Content()
    content.put_all("S", T, SRC, view_of("T"), b.data_flow("DF", SRC, T))
    async with held(rig_for(tmp_path, stand_in(content))) as rig:
        yield rig


@pytest.fixture
async def indexed(cold):
    await cold.data("search_objects", query="A")
    cold.tenant.requests.clear()
    return cold


async def test_an_associations_key_is_impact_that_spreads_no_further(cold):
    fact = b.table("F", ["FK", "M"], associations={"_T": b.Link(T, {"FK": "B"})})
    cold.tenant.content.put_all("S", fact, view_of("F", "TOP", "M"))
    target, own = ("F", None, "T", "B", "reference"), ("F", None, "F", "FK", "reference")
    assert column_arrows(await cold.data("trace_column", **named("T"), column="B", **DOWN)) == {target}
    assert column_arrows(await cold.data("trace_column", **named("F"), column="FK", **DOWN)) == {own}
    assert column_arrows(await cold.data("trace_column", **named("F"))) == {target, own}
    assert column_arrows(await cold.data("trace_column", **named("F"), column="M")) == set()


async def test_a_recheck_keeps_an_object_that_was_stored_while_it_ran(indexed):
    go_on, reached = asyncio.Event(), asyncio.Event()
    indexed.tenant.content.put("S", view_of("T", column="B"))
    indexed.tenant.inject("views/V", faults.stall(go_on, reached=reached))
    recheck = asyncio.create_task(indexed.data("search_objects", query="A", refresh=True))
    await reached.wait()
    indexed.tenant.content.put("S", view_of("T", "NEW"))
    await indexed.data("describe_object", **named("NEW"))
    go_on.set()
    await recheck
    assert await users_of_t(indexed) == ({"V", "NEW"}, set())


async def test_a_failed_read_keeps_the_old_definition_and_the_next_question_retries_it(indexed):
    indexed.tenant.content.put("S", view_of("SRC"))
    indexed.tenant.inject("views/V", faults.status(500), times=1)
    assert await users_of_t(indexed, refresh=True) == ({"V"}, {("unavailable", "S:V")})
    indexed.tenant.requests.clear()
    assert await users_of_t(indexed) == (set(), set())
    assert len(indexed.tenant.requests) == 2  # The read, and the listing that rules out a draft.


async def test_a_read_that_keeps_failing_is_left_alone_until_a_refresh(indexed):
    indexed.tenant.content.put("S", view_of("SRC"))
    indexed.tenant.inject("views/V", faults.status(500), times=None)
    await users_of_t(indexed, refresh=True)
    indexed.tenant.requests.clear()
    for _ in range(4):
        assert await users_of_t(indexed) == ({"V"}, {("unavailable", "S:V")})
    assert len(indexed.tenant.requests) == 1
    indexed.tenant.clear_faults()
    assert await users_of_t(indexed, refresh=True) == (set(), set())


async def test_a_rejected_listing_erases_nothing(indexed):
    indexed.tenant.inject("/views", faults.status(400), times=1)
    assert await users_of_t(indexed, refresh=True) == ({"V"}, {("unavailable", "S")})


async def test_a_column_that_its_source_lacks_is_a_gap_and_its_users_can_be_asked_for(cold):
    cold.tenant.content.put("S", view_of("T", "BAD", "GONE"))
    for tool in ("trace_column", "describe_object"):
        assert gaps(await cold.data(tool, **named("BAD"))) == {("unresolved_column", "S:BAD")}
    data = await cold.data("trace_column", **named("T"), column="GONE", **DOWN)
    assert column_arrows(data) == {("BAD", "A", "T", "GONE", "value")}
    assert gaps(data) == {("unresolved_column", "S:BAD")}


@pytest.mark.parametrize("tool", ["trace_column", "get_dependencies"])
async def test_one_target_of_a_replication_flow_is_traced_without_reading_the_others(tmp_path, tool):
    tables, content = [b.table(f"T{n}", ["A"]) for n in range(40)], Content()
    tasks = [Replication(f"X{n}", table) for n, table in enumerate(tables)]
    content.put_all("S", *tables, b.replication_flow("RF", *tasks, connection="S4"))
    async with rig_for(tmp_path, stand_in(content, bulk_read_refused=True)) as rig:
        data = await rig.data(tool, **named("T3"))
        assert data["edges"][-1]["referenced"].endswith("X3")
        read = {request.path.rpartition("/")[2] for request in definition_reads(rig.tenant)}
        assert read == {"content", "T3", "RF"}


async def test_the_tenant_is_asked_before_a_column_is_denied(indexed):
    indexed.tenant.content.put("S", b.table("T", ["A", "B", "NEW"]))
    assert gaps(await indexed.data("trace_column", **named("T"), column="NEW")) == set()
    assert (await indexed.error("trace_column", **named("T"), column="NEVER"))["code"] == "NOT_FOUND"


async def test_what_a_new_view_names_is_not_denied_from_an_older_listing(indexed):
    indexed.tenant.behaviour.bulk_read_refused = True
    content = indexed.tenant.content
    content.put_all("S", b.table("T2", ["A"]), view_of("T2", "V2"))
    content.put_all("S", b.table("T", ["A", "B", "NEW"]), view_of("T", "V3", "NEW"))
    assert gaps(await indexed.data("get_dependencies", **named("V2"))) == set()
    assert gaps(await indexed.data("trace_column", **named("V3"))) == set()


async def test_the_users_of_a_deleted_table_are_still_found(indexed):
    indexed.tenant.content.remove("S", "T")
    assert await users_of_t(indexed, refresh=True) == ({"V"}, {("unresolved", "S:T")})
    data = await indexed.data("get_dependencies", **named("T"), **DOWN)
    assert (data["nodes"][0]["resolved"], data["nodes"][0]["object_type"]) == (False, None)
    data = await indexed.data("trace_column", **named("T"), column="A", **DOWN)
    assert column_arrows(data) == {("V", "A", "T", "A", "value")}
    assert (await indexed.error("get_dependencies", **named("NEVER"), **DOWN))["code"] == "NOT_FOUND"


async def test_a_description_names_the_flows_that_write_a_table(cold):
    assert (await cold.data("describe_object", **named("T")))["sources"] == [
        {"id": "S:DF", "kind": "written_by", "load_type": "TRUNCATE"}
    ]


@pytest.mark.parametrize(("keys", "cut"), [(1, False), (3000, True)])
async def test_a_description_has_the_keys_of_every_page_as_far_as_they_fit(cold, keys, cut):
    wide = b.table("W", [f"A_LONG_COLUMN_NAME_{n}" for n in range(3000)])
    elements = wide["definitions"]["W"]["elements"]
    for at, element in enumerate(reversed(elements.values())):
        element["key"] = at < keys
    cold.tenant.content.put("S", wide)
    reply = await cold.reply("describe_object", **named("W"), limit=1000)
    assert reply["data"]["keys"][0] == list(elements)[-keys]
    assert (bool(reply["warnings"]), len(json.dumps(reply)) < 40_000) == (cut, True)


async def test_a_mistyped_name_is_not_looked_for_again_at_once(cold):
    await cold.error("describe_object", **named("NOPE"))
    cold.tenant.requests.clear()
    assert (await cold.error("describe_object", **named("NOPE")))["code"] == "NOT_FOUND"
    assert not definition_reads(cold.tenant)


@pytest.mark.parametrize("old", [b.table("X", ["A"]), b.data_flow("X", SRC, T)], ids=["table", "flow"])
async def test_a_name_that_two_listings_give_as_different_types_does_not_vanish(cold, old):
    """X becomes a view after its old type is listed, and before the views are."""
    tenant, is_replaced, views_are_listed = cold.tenant, asyncio.Event(), asyncio.Event()
    tenant.behaviour.bulk_read_refused = True
    # After one long listing, a shorter one takes a single request.
    tenant.content.put_all("S", *(b.remote_table(f"R{n}", ["A"], connection="C", remote="R") for n in "1234"))
    await cold.data("search_objects", query="A")
    old_type = tenant.content.put("S", old).object_type

    def then(action):
        def fault(usual):
            async def app(*request):
                await usual(*request)
                action()

            return app

        return fault

    def replace_x():
        tenant.content.put("S", view_of("T", "X"))
        is_replaced.set()

    tenant.inject(f"S/{old_type.replace('-', '')}", then(replace_x))
    tenant.inject("S/views", lambda usual: faults.stall(is_replaced)(then(views_are_listed.set)(usual)))
    tenant.inject(
        "S/replicationflows", faults.stall(views_are_listed)
    )  # Flows are stored together, and so last.

    data = await cold.data("search_objects", query="X", space="S", refresh=True)
    assert ([item["object_type"] for item in data["items"]], data["complete"]) == (["views"], True)
