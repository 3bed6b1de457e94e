"""With the index filled by a wider caller, a narrower one learns only that something is hidden."""

import asyncio
import json

import pytest

from tests.support import faults
from tests.support.rig import stand_in
from tests.support.shared import grant, shared_in_process

DEV = "ENVIRONMENT_DEV"


@pytest.fixture
async def filled(site):
    await site.rpc("SearchObjects", site.key(grant()), environment=DEV, query="x")
    return site


def unmentioned(content, own):
    """The names of other spaces and their objects, less those that the caller's own definitions hold."""
    readable = json.dumps([content.document(own, name) for name in content.spaces[own].objects])
    others = [space for space in content.spaces.values() if space.name != own]
    return {name for space in others for name in (space.name, *space.objects) if name not in readable}


@pytest.mark.parametrize("own", ["INBOUND", "SALES", "FINANCE"])
async def test_no_indexed_answer_names_anything_of_a_forbidden_space(filled, own):
    content = filled.tenant.content
    secret, others = unmentioned(content, own), content.spaces.keys() - {own}
    walk = {"direction": "BOTH", "max_depth": 10, "mermaid": True}
    questions = [("list_environments", {}), ("list_spaces", {})]
    questions += [("search_objects", {"query": word}) for word in ("order", "amount", "revenue", "test")]
    for name in content.spaces[own].objects:
        root = {"space": own, "technical_name": name}
        questions += [
            ("get_dependencies", root | walk),
            ("trace_column", root | walk),
            ("describe_object", root),
        ]
    async with filled.tools(filled.key(grant(spaces=[own]))) as tools:
        replies = [await tools.reply(tool, **arguments) for tool, arguments in questions]
    for question, reply in zip(questions, replies, strict=True):
        text = json.dumps(reply)
        assert not [name for name in secret if name in text], question
        assert not [space for space in others if f"{space}:" in text], question
    assert any(
        gap["subject"] == "hidden" for reply in replies for gap in (reply["data"] or {}).get("gaps", ())
    )


async def test_totals_and_gaps_are_the_same_whether_or_not_a_forbidden_space_matches(filled):
    async with (
        filled.tools(filled.key(grant())) as wide,
        filled.tools(filled.key(grant(spaces=["SALES"]))) as narrow,
    ):
        assert (await wide.data("search_objects", query="BUDGET"))["total"]
        hidden, absent = [await narrow.data("search_objects", query=word) for word in ("BUDGET", "QQQQQQ")]
    assert hidden | {"as_of": ""} == absent | {"as_of": ""}
    assert (hidden["total"], hidden["complete"]) == (0, False)


async def test_a_forbidden_name_is_refused_alike_whether_or_not_it_exists(filled):
    async with filled.tools(filled.key(grant(spaces=["SALES"]))) as tools:
        real, made_up = [
            await tools.error("describe_object", space="FINANCE", technical_name=name)
            for name in ("1LT_BUDGET", "NONE")
        ]
    assert real == made_up


async def test_list_environments_counts_only_what_the_caller_may_read(filled):
    key = filled.key(grant(environments=["DEV"], spaces=["SALES"]))
    (only,) = (await filled.rpc("ListEnvironments", key)).items
    assert (only.spaces, only.indexed_spaces, only.all_spaces) == (["SALES"], 1, False)


async def test_progress_shows_nothing_of_a_forbidden_space(tmp_path):
    tenant, reached, release = stand_in(), asyncio.Event(), asyncio.Event()
    tenant.inject("FINANCE/views", faults.stall(release, reached=reached), None)
    async with shared_in_process(tmp_path, tenant) as site:
        wide, narrow = site.key(grant()), site.key(grant(spaces=["SALES"]))
        filling = asyncio.create_task(
            site.rpc("SearchObjects", wide, environment=DEV, space="FINANCE", query="x")
        )
        await asyncio.wait_for(reached.wait(), 30)
        seen, hidden = [await site.rpc("GetIndexProgress", key, environment=DEV) for key in (wide, narrow)]
        release.set()
        await filling
    assert seen.total
    assert (hidden.done, hidden.total, hidden.space) == (0, 0, "")


async def test_a_hidden_user_still_counts_in_an_audit(filled):
    async with filled.tools(filled.key(grant(spaces=["INBOUND"]))) as tools:
        unused = await tools.data("audit_space", space="INBOUND", findings=["unused"])
    assert "INBOUND:1LT_SALES_ITEM" not in [item["id"] for item in unused["items"]]
