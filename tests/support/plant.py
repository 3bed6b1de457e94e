"""A small space whose task logs a test writes."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import count

from sap_backend.sandbox import builders as b
from tests.support.graphs import name_in
from tests.support.rig import Rig

_spaces = count()


def ago(hours):
    return datetime.now(UTC) - timedelta(hours=hours)


@dataclass
class Plant:
    """REMOTE -> LOAD -> STAGE -> COPY -> MART -> REPORT. CHAIN runs LOAD and COPY, and OUTER runs CHAIN."""

    rig: Rig
    space: str

    @classmethod
    async def new(cls, rig):
        plant = cls(rig, f"PLANT_{next(_spaces)}")
        remote = b.remote_table("REMOTE", ["ID"], connection="ERP", remote="T")
        stage, mart = b.table("STAGE"), b.table("MART")
        load, copy = b.data_flow("LOAD", remote, stage), b.data_flow("COPY", stage, mart)
        chain = b.task_chain("CHAIN", load, copy)
        report = b.view("REPORT", b.select(mart, "ID"))
        await plant.add(remote, stage, mart, load, copy, chain, b.task_chain("OUTER", chain), report)
        return plant

    async def add(self, *documents):
        self.rig.tenant.content.put_all(self.space, *documents)
        await self.rig.data("search_objects", query="x", space=self.space, refresh=True)
        self.rig.tenant.requests.clear()

    def run(self, name, status="COMPLETED", hours=1, **more):
        return self.rig.tenant.content.put_run(self.space, name, status, start=ago(hours), **more)

    async def failures(self, **arguments):
        data = await self.rig.data("explain_failures", space=self.space, **arguments)
        return {
            name_in(item["id"]): item | {"stale": [*map(name_in, item["stale"])]} for item in data["items"]
        }

    async def freshness(self, name="REPORT"):
        data = await self.rig.data("get_freshness", space=self.space, technical_name=name)
        return data, {name_in(item["id"]): item["state"] for item in data["items"]}

    async def health(self, **arguments):
        """The reply, each root cause with its kind and what else it explains, and the order to rerun."""
        data = await self.rig.data("check_health", space=self.space, **arguments)
        causes = {name_in(i["id"]): (i["problem"], {*map(name_in, i.get("also", ()))}) for i in data["items"]}
        return data, causes, [*map(name_in, data["rerun"])]
