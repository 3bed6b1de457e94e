"""A small tenant and its projects, behind a shared backend. Ann holds the tag north; Bob south and finance."""

import asyncio
import contextlib
import shutil
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from mcp import Client, MCPError, types
from mcp.client.streamable_http import streamable_http_client

from sap_backend.sandbox import builders as b
from sap_backend.sandbox import company
from sap_backend.startup.backend import Backend
from tests.support.identity_provider import USE
from tests.support.rig import Tools
from tests.support.scripted_model import ScriptedModel
from tests.support.shared import Site, bearer, grant, http_client

ODD_VALUES = [
    "a) or (ID gt 0",
    "x or true",
    "50% & more",
    "a/b?c#d",
    '"q"',
    "%27",
    "a+b, c=d",
    "Größe 매출",
    "$x",
]
ORDERS = [
    {
        "ID": n,
        "REGION": "NO" if n % 2 else "IT",
        "ITEM": f"Item {n % 3}",
        "NOTE": f"secret-{n}",
        "NET": Decimal("1.50"),
        "COST": Decimal("777.77"),
    }
    for n in range(1, 31)
]
FILES = {
    "shop/project.yaml": """\
environment: DEV
space: SHOP
members: [ann, buyers]
tables:
  - name: ORDERS
    hidden_columns: {NOTE: finance, COST: finance}
    row_filters: {north: {REGION: NO}, south: {REGION: [IT, ES]}}
  - {name: PAY, access_tags: finance}
""",
    "shop/knowledge/returns.md": "# Returns\nCustomers return parcels within thirty days.\n",
    "shop/knowledge/bonus.md": "---\naccess_tags: [finance]\n---\nThe bonus for returns is zebra.\n",
    "shop/tools/orders.yaml": "published: true\nquery: {table: ORDERS}\n",
    "shop/tools/draft.yaml": "query: {table: ORDERS}\n",
    "shop/tools/tagged.yaml": "published: true\naccess_tags: finance\nquery: {table: ORDERS}\n",
    "shop/tools/pay.yaml": "published: true\nsteps: [query: {table: ORDERS}, query: {table: PAY}]\n",
    "shop/tools/notes.yaml": "published: true\nquery: {table: ORDERS, sort_column: NOTE}\n",
    "shop/tools/lookup.yaml": "published: true\nsteps: [search_knowledge: returns]\n",
    "shop/agents/clerk.yaml": """\
instructions: Help the buyers.
tools: [search_knowledge, query_smart_table, orders, draft, tagged, pay]
max_steps: 8
""",
    "shop/agents/auditor.yaml": "instructions: Audit.\naccess_tags: finance\n",
    "shop/agents/trainee.yaml": "instructions: Learn.\npublished: false\n",
    "board/project.yaml": "environment: DEV\nspace: SHOP\nmembers: {subjects: [bob]}\ntables: [PAY]\n",
    "board/knowledge/plan.md": "We buy a rival.\n",
    "board/tools/salaries.yaml": "published: true\nquery: {table: PAY}\n",
    "board/agents/chair.yaml": "instructions: Lead.\n",
    "private/project.yaml": "environment: DEV\nspace: SHOP\ntables: [PAY]\n",
}


def content():
    held = company("DEV")

    def expose(name, columns, rows, **options):
        base = b.table(f"T_{name}", columns)
        view = b.view(
            name, b.select(base, *(f'"{c}"' for c in columns)), exposed=True, elements=columns, **options
        )
        held.put_all("SHOP", base, view)
        held.put_rows("SHOP", name, rows)
        return view

    key, text, amount = b.integer(key=True), b.string(), b.measure(b.decimal())
    columns = {"ID": key, "REGION": text, "ITEM": b.string(20, "Article"), "NOTE": b.string(20, "Whisper")}
    orders = expose(
        "ORDERS", columns | {"NET": amount, "COST": amount}, ORDERS, usage="fact", label="Purchases"
    )
    expose("PAY", {"ID": key, "WAGE": text}, [{"ID": 1, "WAGE": "a million"}], label="Payroll")
    expose("4711", {"ID": key}, [{"ID": 1}])
    exact = [{"ID": 2**60, "/BIC/AMOUNT": Decimal("12345678901234567.89"), "DAY": "2027-01-31"}]
    wide_key = b.column("cds.Integer64", key=True)
    expose("9.BW", {"ID": wide_key, "/BIC/AMOUNT": b.decimal(19), "DAY": b.date()}, exact)
    odd = [{"ID": n, "TEXT": value, "P": value} for n, value in enumerate(ODD_VALUES)]
    expose("ODD", {"ID": key, "TEXT": text}, odd)
    expose("ODD_BY", {"ID": key, "TEXT": text}, odd, parameters={"P": text})
    expose("WIDE", {"ID": key, "TEXT": text}, [{"ID": n, "TEXT": "매" * 400} for n in range(200)])
    expose(
        "TIMED", {"ID": key, "AT": b.column("cds.Timestamp"), "CLOCK": b.column("cds.Time"), "TEXT": text}, []
    )
    expose("KEYLESS", {"REGION": text, "ITEM": text}, ORDERS)
    model = b.analytic_model("MODEL", orders, attributes=["ID", "REGION"], measures=["NET"])
    yearly = b.analytic_model("YEARLY", orders, measures=["NET"], variables={"P_YEAR": b.integer()})
    remote = b.remote_table("RT", {"ID": key, "REGION": text}, connection="ERP", remote="ORDERS")
    held.put_all("SHOP", model, yearly, remote, b.view("REMOTE", remote, exposed=True))
    held.put_rows("SHOP", "MODEL", [ORDERS[n % 2] | {"ID": n} for n in range(1200)])
    held.put_rows("SHOP", "YEARLY", ORDERS)
    held.put_rows("SHOP", "REMOTE", ORDERS)

    control = b.access_control("DAC", b.table("RIGHTS", ["WHO", "REGION"]), user="WHO", criteria=["REGION"])
    held.put_all("SHOP", b.table("RIGHTS", ["WHO", "REGION"]), control)
    two = {"ID": key, "REGION": text}
    guarded = expose("GUARDED", two, ORDERS, protected_by=b.Link(control, {"REGION": "REGION"}))
    held.put("SHOP", b.view("ABOVE", guarded, exposed=True))
    expose("COPIED", two, ORDERS)
    held.put("SHOP", b.data_flow("COPY", guarded, b.table("T_COPIED", two)))
    # In a space of its own, because a flow with undeployed changes closes every table there.
    rewired = b.table("T_REWIRED", two)
    held.put_all("STAGE", rewired, b.data_flow("REWIRE", b.shared("SHOP", guarded), rewired))
    held.put("STAGE", b.data_flow("REWIRE", b.shared("SHOP", remote), rewired), status="ChangesToDeploy")
    held.put("SHOP", b.view("REWIRED", b.shared("STAGE", rewired), exposed=True))
    expose("UNGUARDED", two, ORDERS, protected_by=b.Link(control, {"REGION": "REGION"}))
    held.put("SHOP", b.view("UNGUARDED", b.table("T_UNGUARDED", two), exposed=True), status="ChangesToDeploy")
    held.put("SHOP", b.sqlscript_view("SCRIPTED", "EXEC :anything;", two, exposed=True))
    to_guarded = {"_G": b.Link(guarded, {"ID": "ID"})}
    linked = b.view("LINKED", b.table("T_ORDERS", two), associations=to_guarded, exposed=True)
    by_path = b.view("BY_PATH", b.select(linked, "ID"), exposed=True)
    by_path["definitions"]["BY_PATH"]["query"]["SELECT"]["columns"].append(
        {"ref": ["_G", "REGION"], "as": "REGION"}
    )
    by_path["definitions"]["BY_PATH"]["elements"]["REGION"] = text
    held.put_all("SHOP", linked, by_path)
    return held


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())


async def publish(backend, files, converted=False):
    """Write project files, and wait until the backend is due to look at them."""
    write(backend.settings.projects_dir, files)
    await asyncio.to_thread(backend.projects.current)  # A look that is under way may have missed them.
    if converted:
        await backend.projects.load_whole()
    async with asyncio.timeout(5):
        while backend.projects.if_fresh():
            await asyncio.sleep(0.005)


def project(*tables, members="ann"):
    return f"environment: DEV\nspace: SHOP\nmembers: {members}\ntables:\n" + "".join(
        f"  - {t}\n" for t in tables
    )


def use(*tags, **changed):
    return grant(**{"scopes": [USE], "access_tags": list(tags)} | changed)


class RuntimeTools(Tools):
    async def reply(self, tool, /, **arguments):
        return (await self.client.call_tool(tool, arguments)).structured_content

    async def code(self, tool, /, **arguments):
        try:
            reply = await self.reply(tool, **arguments)
        except MCPError as error:
            if error.code != types.INVALID_PARAMS:
                raise
            return "UNKNOWN_TOOL"
        return "OK" if reply["success"] else reply["error"]["code"]

    async def query(self, table, **arguments):
        return await self.data("query_smart_table", table=table, **arguments)

    async def rows(self, table, **arguments):
        return (await self.query(table, **arguments))["rows"]

    async def refusal(self, table, **arguments):
        return await self.error("query_smart_table", table=table, **arguments)

    async def sources(self, query, **arguments):
        return [
            item["source"]
            for item in (await self.data("search_knowledge", query=query, **arguments))["items"]
        ]

    async def projects(self):
        return {item["id"]: item for item in (await self.data("list_projects"))["items"]}

    async def published(self):
        listed = (await self.client.list_tools()).tools
        return {tool.name: tool for tool in listed if tool.name.startswith(("run_", "ask_"))}


@dataclass
class Shop:
    site: Site
    backend: Backend
    model: ScriptedModel
    folder: Path

    async def publish(self, files, converted=False):
        await publish(self.backend, files, converted)

    async def reset(self):
        shutil.rmtree(self.folder)
        await self.publish(FILES)
        self.grant(ann=use("north"), bob=use("south", "finance"))
        self.model.will()

    def grant(self, **grants):
        self.site.policy["grants"] = [{"subjects": [who]} | granted for who, granted in grants.items()]
        self.site.save_policy()

    def token(self, who):
        return self.site.provider.token(who, groups=["buyers"] if who == "bob" else [])

    @contextlib.asynccontextmanager
    async def tools(self, who, pin="", path="/runtime/mcp"):
        headers = bearer(self.token(who)) | ({"x-project-id": pin} if pin else {})
        async with (
            http_client(headers=headers) as http,
            Client(streamable_http_client(self.site.url + path, http_client=http)) as client,
        ):
            yield RuntimeTools(client)

    def data_requests(self):
        return [
            r for r in self.site.tenant.requests if "/consumption/" in r.path and "$metadata" not in r.path
        ]
