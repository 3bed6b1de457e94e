"""A team sets the release up and uses it. Then today's code is started on the same files."""

import contextlib
import json
import re
import shutil
from dataclasses import dataclass, field

import pytest

from sap_backend.sandbox import company
from tests.release.released import OLD_BIN, OLD_SOURCE, fields, old_blocks, old_text
from tests.runtime.shop import RuntimeTools, write
from tests.support.login import log_in
from tests.support.rig import BIN, clean_environment, run, stand_in
from tests.support.scripted_model import calls, says, scripted_model
from tests.support.shared import Site, backend_process, http_process, site_for

pytestmark = pytest.mark.timeout(600)

SALES = {"space": "SALES"}
MODEL = SALES | {"technical_name": "4AM_SALES"}
MARGINS = SALES | {"technical_name": "3VR_CUSTOMER_MARGIN"}
MODELLING = [
    ("list_spaces", {}),
    ("list_objects", SALES | {"object_type": "views"}),
    ("get_object", MARGINS),
    ("get_object", MODEL | {"max_bytes": 2000}),
    ("get_object", SALES | {"technical_name": "NOT_THERE"}),
    ("search_objects", {"query": "margin"}),
    ("describe_object", MODEL),
    ("describe_object", MARGINS),
    ("describe_object", SALES | {"technical_name": "TF_ORDER_LINE"}),
    ("get_dependencies", MODEL | {"max_depth": 10}),
    ("get_dependencies", SALES | {"technical_name": "2LT_ORDER_LINE", "direction": "DOWNSTREAM"}),
    ("get_dependencies", {"space": "FINANCE", "technical_name": "2VR_COST_CENTER"}),
    ("trace_column", MODEL | {"column": "NET_AMOUNT", "max_depth": 10}),
    ("trace_column", MARGINS),
    ("list_task_runs", SALES | {"technical_name": "TC_SALES_NIGHTLY"}),
    ("get_task_run", SALES | {"log_id": company("DEV").runs("SALES", "TC_SALES_NIGHTLY")[0].log_id}),
    ("explain_failures", SALES),
    ("explain_failures", {"space": "FINANCE"}),
    ("get_freshness", MODEL),
    ("compare_environments", SALES | {"target_environment": "PRD"}),
    ("audit_space", SALES),
    ("audit_space", {"space": "FINANCE"}),
    ("list_environments", {}),  # Last, when the indexes have an age.
]
KEYS = {
    "modeller": "--environment DEV --environment PRD --all-spaces",
    "nightly-report": "--environment PRD --space SALES --expires 2099-12-31",
    "sandbox": "--environment PRD --space SALES --scope datasphere:use",
    "controller": "--environment PRD --space SALES --scope datasphere:use --access-tag controlling"
    " --group sales-analysts",
    "north": "--environment PRD --space SALES --scope datasphere:use --access-tag nordics --group sales-analysts",
    "in-a-group": "--group bi-modellers",
}
PEOPLE = {"ann@example.com": ["sales-analysts"], "ben@example.com": [], "stranger@example.com": []}
USERS = ("sandbox", "controller", "north", "ann@example.com")
ANALYSTS = "  - {groups: [sales-analysts], scopes: [datasphere:use], environments: [PRD], spaces: [SALES]}\n"
AGENT = "ask_sales_assistant"


@dataclass
class Seen:
    """What callers got from one version."""

    replies: list = field(default_factory=list)
    spaces: dict = field(default_factory=dict)
    published: dict = field(default_factory=dict)
    chats: dict = field(default_factory=dict)
    heard: dict = field(default_factory=dict)
    """For each chat, the turns that the model was last given."""


@dataclass
class Team:
    site: Site
    model: object
    credentials: dict = field(default_factory=dict)
    before: Seen = field(default_factory=Seen)
    after: Seen = field(default_factory=Seen)

    async def command(self, version, line):
        program, *arguments = line.split()
        code, out, err = await run(version / program, *arguments, env=self.site.environment())
        assert code == 0, out + err
        return out

    @contextlib.asynccontextmanager
    async def serving(self, version):
        async with backend_process(self.site, command=version / "datasphere-backend"):
            reaching = clean_environment(DSP_BACKEND_ADDRESS=self.site.address)
            async with http_process(self.site.folder, reaching, command=version / "datasphere-mcp") as http:
                self.site.url = http.address
                yield

    @contextlib.asynccontextmanager
    async def as_user(self, who):
        async with self.site.tools(self.credentials[who], "/runtime/mcp") as tools:
            yield RuntimeTools(tools.client)


def write_files_as_documented(site):
    """The sandbox's project, the project and the policy that the docs show, and a grant for analysts."""
    projects = site.folder / "projects"
    shutil.copytree(OLD_SOURCE / "sap_backend/sandbox/projects", projects)
    project, tool, agent = old_blocks("docs/projects.md", "yaml")
    files = {"project.yaml": project, "tools/best_customer.yaml": tool, "agents/assistant.yaml": agent}
    write(
        projects / "manual", files | {"knowledge/Rückgabe.txt": "Returns are refunded within ten days.\r\n"}
    )
    [policy] = old_blocks("docs/policy.md", "yaml")
    for key, value in site.policy["identity_provider"].items():
        policy = re.sub(f"{key}: .*", f"{key}: {value}", policy)
    site.policy_file.write_text(policy + ANALYSTS)


async def set_up_the_release(team):
    site = team.site
    write_files_as_documented(site)
    for environment in ("DEV", "PRD"):
        del site.settings[f"DSP_{environment}_REFRESH_TOKEN"]  # So only the stored sign-in can serve.
    assert set(re.findall(r"(?m)^(DSP_\w+)=", old_text(".env.example"))) <= set(site.settings)
    await team.command(OLD_BIN, "datasphere-backend setup")
    for environment in ("DEV", "PRD"):
        await log_in(site, environment, command=OLD_BIN / "datasphere-backend")
    for name, rights in KEYS.items():
        team.credentials[name] = (
            await team.command(OLD_BIN, f"datasphere-backend api-key {name} {rights}")
        ).strip()
    team.credentials |= {who: site.provider.token(who, groups=groups) for who, groups in PEOPLE.items()}
    await team.command(OLD_BIN, "datasphere-backend index DEV")


async def spaces_of(site, credential, environment):
    asked = {"environment": f"ENVIRONMENT_{environment}"}
    if (outcome := await site.outcome("ListSpaces", credential, **asked)) != "OK":
        return outcome
    return {space.id for space in (await site.rpc("ListSpaces", credential, **asked)).items}


async def published_to(tools, seen):
    found = {"tools": set(await tools.published())}

    async def data(tool, **arguments):
        seen.replies.append((tool, await tools.reply(tool, **arguments)))
        assert seen.replies[-1][1]["success"], seen.replies[-1]
        return seen.replies[-1][1]["data"]

    for project in (await data("list_projects"))["items"]:
        within = {"project_id": project["id"]}
        for table in project["tables"]:
            asked = {"parameters": {"P_YEAR": "2026"}} if table["name"] == "4AM_SALES" else {}
            rows = (await data("query_smart_table", table=table["name"], **within, **asked))["rows"]
            found[project["id"], table["name"]] = [column["name"] for column in table["columns"]], rows
        for word in ("margin", "net amount", "refunded"):
            hits = (await data("search_knowledge", query=word, **within))["items"]
            found[project["id"], word] = {(hit["source"], hit["text"]) for hit in hits}
    for tool in sorted(found["tools"]):
        if tool.startswith("run_"):
            found[tool] = (await data(tool, year=2026))["rows"]
    return found


async def use(team, version, seen, message):
    def script():
        team.model.will(calls("run_top_customers", year=2026), says(f"Answer to {message}"))

    def note(who, reply):
        seen.replies.append((AGENT, reply))
        seen.chats[who] = reply["data"]["chat_id"] if reply["success"] else reply["error"]
        seen.heard[who] = (
            reply["success"] and team.model.said_by("user") + team.model.said_by("assistant")[:1]
        )

    async with team.serving(version):
        async with team.site.tools(team.credentials["modeller"]) as tools:
            seen.replies += [(tool, await tools.reply(tool, **arguments)) for tool, arguments in MODELLING]
        for who, credential in team.credentials.items():
            seen.spaces[who] = [await spaces_of(team.site, credential, name) for name in ("DEV", "PRD")]
        for who in USERS:
            async with team.as_user(who) as tools:
                seen.published[who] = await published_to(tools, seen)
                script()
                note(who, await tools.reply(AGENT, message=message, chat_id=team.before.chats.get(who)))
    script()
    chat = f"chat_id={team.before.chats['local']}" if "local" in team.before.chats else ""
    line = f"datasphere-mcp call {AGENT} message={message} {chat} --project sales --json"
    note("local", json.loads(await team.command(version, line)))


@pytest.fixture(scope="module")
async def team(tmp_path_factory):
    folder = tmp_path_factory.mktemp("team")
    dev, prd = (stand_in(company(name), rotate_refresh_tokens=True) for name in ("DEV", "PRD"))
    settings = {"DSP_PROJECTS_DIR": "projects", "DSP_TOKEN_KEY": "a passphrase of the team's, for the token"}
    async with (
        scripted_model() as model,
        site_for(folder, dev, prd=prd, **settings, **model.settings) as site,
    ):
        team = Team(site, model)
        await set_up_the_release(team)
        await use(team, OLD_BIN, team.before, "First")
        assert list(folder.glob("state/tenants/*/index*.sqlite"))
        await use(team, BIN, team.after, "Second")
        yield team


def test_every_tool_of_the_release_is_asked(team):
    tools = {tool["name"] for tool in json.loads(old_text("proto/datasphere_api/tools.json"))["tools"]}
    assert tools <= {tool for tool, reply in team.before.replies if reply["success"]}


def test_the_stored_sign_in_serves_and_every_reply_keeps_its_fields(team):
    lost = {
        f"{tool}{path}"
        for (tool, before), (_, after) in zip(team.before.replies, team.after.replies, strict=True)
        for path, _ in fields(before) - fields(after)
    }
    # As the changelog says, only undeployed changes on an answer's way raise a warning now.
    assert lost <= {"get_dependencies.warnings[]"}


def test_every_caller_keeps_their_spaces(team):
    assert team.after.spaces == team.before.spaces
    assert team.after.spaces["ben@example.com"] == ["PERMISSION_DENIED", {"SALES", "FINANCE"}]
    assert team.after.spaces["nightly-report"] == ["PERMISSION_DENIED", {"SALES"}]
    assert "INBOUND" in team.after.spaces["in-a-group"][0]


@pytest.mark.parametrize("who", USERS)
def test_every_user_keeps_their_tables_rows_tools_agents_and_knowledge(team, who):
    assert team.after.published[who] == team.before.published[who]


def test_the_users_between_them_reach_all_that_is_published(team):
    found = team.after.published["controller"]
    assert found["tools"] == {
        "ask_assistant",
        AGENT,
        "run_best_customer",
        "run_best_customer_products",
        "run_top_customers",
    }
    sources = {
        source
        for key, hits in found.items()
        if isinstance(hits, set) and key != "tools"
        for source, _ in hits
    }
    for file in team.site.folder.glob("projects/*/knowledge/*"):
        assert any(file.name in source for source in sources)
    rows = [len(team.after.published[who]["sales", "3VF_SALES_ORDER"][1]) for who in ("north", "controller")]
    assert 0 < rows[0] < rows[1]


@pytest.mark.parametrize("who", [*USERS, "local"])
def test_a_chat_goes_on_with_its_earlier_turns(team, who):
    assert team.after.chats[who] == team.before.chats[who]
    assert team.after.heard[who] == ["First", "Second", "Answer to First"]


async def test_a_chat_of_the_release_is_still_closed_to_others(team):
    async with team.serving(BIN), team.as_user("ann@example.com") as tools:
        assert await tools.code(AGENT, message="Hello", chat_id=team.before.chats["sandbox"]) == "NOT_FOUND"


async def test_doctor_passes_on_the_old_files_and_a_new_login_replaces_the_old(team):
    await team.command(BIN, "datasphere-backend doctor")
    team.site.tenant.revoke_tokens()
    await log_in(team.site, "DEV")
    await team.command(BIN, "datasphere-backend index DEV --space SALES")
