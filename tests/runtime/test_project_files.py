import os
import re
import sys
from pathlib import Path

import pytest

from sap_backend.commands.doctor import examine
from tests.runtime.shop import FILES, RuntimeTools, project, use, write
from tests.support.rig import environment_for, over_stdio
from tests.support.scripted_model import calls

ROOT = Path(__file__).parents[2]
TYPED = project("4711", "{name: ORDERS, label: Käufe, row_filters: {north: {REGION: NO}}}")


def problems(shop):
    return "\n".join(shop.backend.projects.current().problems)


async def test_files_are_read_again_when_they_change(shop, ann):
    await shop.publish({"shop/tools/draft.yaml": FILES["shop/tools/orders.yaml"]})
    assert await ann.code("run_draft") == "OK"
    assert await ann.sources("parcels")
    (shop.folder / "shop/tools/draft.yaml").unlink()
    await shop.publish({"shop/knowledge/returns.md": "Boxes."})
    assert await ann.code("run_draft") == "UNKNOWN_TOOL"
    assert not await ann.sources("parcels")


@pytest.mark.parametrize(
    "saved",
    [
        TYPED,
        TYPED.encode("utf-8-sig"),
        TYPED.encode("utf-16"),
        TYPED.replace("\n", "\r\n"),
        f"---\n{TYPED}...\n",
    ],
    ids=["plain", "bom", "utf-16", "crlf", "markers"],
)
async def test_yaml_works_as_people_save_it(shop, ann, saved):
    await shop.publish({"shop/project.yaml": saved})
    assert await ann.rows("4711") == [{"ID": 1}]
    assert {row["REGION"] for row in await ann.rows("Käufe")} == {"NO"}


@pytest.mark.parametrize("nothing", ["", "~", "null"])
async def test_a_key_without_a_value_counts_as_left_out(shop, ann, nothing):
    table = "name: ORDERS\n    label: _\n    parameters: _\n    hidden_columns:\n      NOTE: _"
    tool = "published: true\nname: _\ninputs: _\nquery:\n  table: ORDERS\n  filters: _\n  search: _\n  limit: _\n"
    files = {
        "shop/project.yaml": "name: _\n" + project(table),
        "shop/tools/t.yaml": tool,
        "board/project.yaml": project("PAY", members="_"),
    }
    await shop.publish({name: text.replace(": _", f": {nothing}") for name, text in files.items()})
    shop.grant(ann=use("*"), null=use())
    assert not problems(shop)
    listed = (await ann.projects())["shop"]
    assert (listed["name"], listed["tables"][0]["label"]) == ("shop", "Purchases")
    rows = (await ann.data("run_t"))["rows"]
    assert len(rows) == 30
    assert "NOTE" not in rows[0]
    assert not (await shop.site.rpc("ListProjects", shop.token("null"))).items


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("hiden_columns: [NOTE]", "hiden_columns is not a known key"),
        ("access_tags:", "access_tags is empty"),
        ("access_tags: ~", "access_tags is empty"),
        ("row_filters:", "row_filters is empty"),
        ("row_filters: {north: }", "needs conditions"),
        ("row_filters: {north: {REGION: null}}", "has no value"),
        ("row_filters: {north: {REGION: []}}", "needs one value"),
        ("hidden_columns: [NOTE, NOTE: north]", "NOTE twice"),
        ("name: PAY", "name is given twice"),
        ("row_filters: {*: all}", "alias"),
    ],
)
async def test_a_bad_project_file_closes_that_project_alone(shop, line, cause):
    await shop.publish({"shop/project.yaml": project(f"name: ORDERS\n    {line}", members="bob")})
    assert re.match(f"shop/project.yaml, line 6: .*{cause}", problems(shop))
    async with shop.tools("bob") as bob:
        assert list(await bob.projects()) == ["board"]
        assert await bob.code("run_orders") == "UNKNOWN_TOOL"
        assert not (await bob.reply("list_projects"))["warnings"]


@pytest.mark.parametrize(
    ("path", "text", "line"),
    [
        ("tools/x.yaml", "published: true\nacces_tags: [a]\nquery: {table: ORDERS}", 2),
        ("tools/x.yaml", "published: true\nquery: {table: ORDERS, limit: 5000}", 2),
        ("tools/x.yaml", "published: true\nquery: {table: ORDERS, sort_direction: DESC}", 2),
        ("tools/x.yaml", "published: true\nquery: {table: ORDERS, search: $absent}", 1),
        ("agents/x.yaml", "instructions: Help.\npublished:\n", 2),
        ("knowledge/x.md", "---\naccess-tags: [a]\n---\nparcels", 2),
        ("knowledge/x.md", "---\naccess_tags: null\n---\nparcels", 2),
        ("knowledge/x.md", "---\naccess_tags: [a]\nparcels", 2),
        ("knowledge/x.md", "# Title\n---\naccess_tags: [a]\n---\nparcels", 3),
    ],
)
async def test_another_bad_file_hides_only_itself(shop, ann, path, text, line):
    await shop.publish({f"shop/{path}": text})
    assert problems(shop).startswith(f"shop/{path}, line {line}: ")
    assert set(await ann.published()) == {"run_orders", "run_lookup", "ask_clerk"}
    assert await ann.sources("parcels") == ["knowledge/returns.md"]


@pytest.mark.skipif(sys.platform != "linux", reason="Needs links, and file names in any encoding.")
async def test_a_link_out_of_the_project_or_a_garbled_name_is_not_served(shop, ann):
    (shop.folder / "shop/knowledge/link.md").symlink_to(shop.folder / "board/knowledge/plan.md")
    garbled = os.fsdecode("größe".encode("latin-1"))
    tool = FILES["shop/tools/orders.yaml"]
    await shop.publish({f"shop/knowledge/{garbled}.md": "rival", f"shop/tools/{garbled}.yaml": tool})
    assert await ann.sources("rival") == []
    assert await ann.code("run_orders") == "OK"
    assert len(problems(shop).splitlines()) == 3


async def test_doctor_checks_projects_against_the_tenant(shop, capsys):
    tables = (
        "ABSENT",
        "ABOVE",
        "YEARLY",
        "{name: PAY, hidden_columns: [WAGES]}",
        "{name: ODD, hidden_columns: TEXT}",
    )
    await shop.publish(
        {
            "shop/project.yaml": project(*tables),
            "shop/tools/a.yaml": "query: {table: YEARLY}",
            "shop/tools/b.yaml": "query: {table: ODD, columns: [TEXT, TYPO]}",
            "shop/tools/c.yaml": "query: [",
            "shop/tools/d.yaml": "query: {table: YEARLY, search: x}",
            "shop/tools/e.yaml": "steps: [{id: a, query: {table: ODD}}, {query: {table: ODD, search: $a.NOPE}}]",
        }
    )
    assert not await examine(shop.site.environment(), None, None, None)
    out = capsys.readouterr().out
    for finding in (
        "table ABSENT: SHOP has no view or model ABSENT",
        "table ABOVE: ABOVE has a data access control",
        "table PAY: It has no WAGES",
        "tools/a.yaml: YEARLY needs the parameter P_YEAR",
        "tools/b.yaml: TEXT is hidden from everyone",
        "called TYPO",
        "tools/c.yaml, line 1",
        "tools/d.yaml: The tenant cannot search",
        "tools/e.yaml: A later step uses NOPE",
        "tools/orders.yaml: ORDERS is not the name of a table",
        "agents/clerk.yaml: draft is neither",
    ):
        assert finding in out


async def test_the_documented_examples_run_in_the_sandbox(shop, tmp_path):
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/projects.md").read_text("utf-8"), re.DOTALL)
    names = ("project.yaml", "tools/best_customer.yaml", "agents/assistant.yaml")
    write(tmp_path / "projects/sales", dict(zip(names, blocks, strict=True)))
    places = {"DSP_STATE_DIR": str(tmp_path / "state"), "DSP_PROJECTS_DIR": str(tmp_path / "projects")}
    environment = environment_for(tmp_path, shop.model.settings | places | {"DSP_MOCK_MODE": "true"})
    async with over_stdio(environment, "--runtime", "--project", "sales") as opened:
        tools = RuntimeTools(opened.client)
        listed = await tools.projects()
        assert len(listed["sales"]["tables"]) == 3
        for table in listed["sales"]["tables"]:
            years = {parameter["name"]: 2026 for parameter in table.get("parameters", ())}
            assert await tools.rows(table["label"], parameters=years)
        assert (await tools.data("run_best_customer", year=2026))["rows"]
        shop.model.will(calls("run_best_customer", year=2026))
        assert (await tools.data("ask_assistant", message="Who?"))["sources"] == ["table:4AM_SALES"]


async def test_doctor_tells_when_the_setting_names_a_projects_own_folder(shop, capsys):
    environment = shop.site.environment()
    assert not await examine(environment | {"DSP_PROJECTS_DIR": str(shop.folder / "shop")}, None, None, None)
    assert "each project is a subfolder" in capsys.readouterr().out


async def test_a_file_that_notepad_saved_as_txt_is_read_and_a_backup_is_not(shop, ann):
    (shop.folder / "shop/project.yaml").rename(shop.folder / "shop/project.yaml.txt")
    tool = FILES["shop/tools/orders.yaml"]
    await shop.publish(
        {
            "shop/tools/typed.yaml.txt": tool,
            "shop/tools/orders.yaml.txt": tool,
            "board/project.yaml.txt": "old",
        }
    )
    assert not problems(shop)
    assert set(await ann.published()) == {"run_orders", "run_typed", "run_lookup", "ask_clerk"}


async def test_a_broken_project_file_is_named_to_the_local_user_and_is_a_gap_for_members(shop, tmp_path):
    await shop.publish({"shop/project.yaml": project("ORDERS").replace("  - ", "\t- ")})
    async with shop.tools("ann") as ann:
        listed = await ann.reply("list_projects")
    assert [gap["subject"] for gap in listed["data"]["gaps"]] == ["projects"]
    assert "shop" not in str(listed)

    settings = {"DSP_MOCK_MODE": "true", "DSP_STATE_DIR": tmp_path / "state", "DSP_PROJECTS_DIR": shop.folder}
    async with over_stdio(environment_for(tmp_path, settings), "--runtime") as opened:
        tools = RuntimeTools(opened.client)
        gap = (await tools.data("list_projects"))["gaps"][0]
        refusal = await tools.refusal("ORDERS", project_id="shop")
    assert re.match("shop/project.yaml, line 5: .*Indent with spaces", gap["detail"])
    assert refusal == {"code": "SETUP_REQUIRED", "message": gap["detail"]}
