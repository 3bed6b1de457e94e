"""A member gets no rows of a table that may have a data access control upstream."""

import asyncio
import contextlib
import random

import pytest

from datasphere_api.v1.common_pb2 import ENVIRONMENT_DEV
from sap_backend.domain.errors import PermissionDenied
from sap_backend.projects.row_guard import check_open_to_all
from sap_backend.sandbox import Content
from sap_backend.sandbox import builders as b
from tests.runtime.shop import publish, use
from tests.support import faults
from tests.support.fast_clock import fast_backend, on_a_fast_clock
from tests.support.index_age import age_index
from tests.support.rig import held, stand_in
from tests.support.shared import backend_in_process, site_for

COLUMNS = {"ID": b.integer(key=True), "ORG": b.string()}
DATA, COPY = b.table("DATA", COLUMNS), b.table("COPY", COLUMNS)
RIGHTS = b.table("RIGHTS", ["USER", "ORG"])
CONTROL = b.access_control("CONTROL", RIGHTS, user="USER", criteria=["ORG"])
PROTECTION = b.Link(CONTROL, {"ORG": "ORG"})
GUARDED = b.view("GUARDED", DATA, protected_by=PROTECTION)
DRAFT_STATUSES = ["ChangesToDeploy", "DesignTimeError", "PendingDeployment", "SomeNewStatus"]


class Guard:
    def __init__(self, site, backend):
        self.site, self.backend, self.content = site, backend, site.tenant.content
        self.token = site.token(use(), subject="ann")

    def space(self, space, *documents):
        self.content.put_all(space, DATA, COPY, RIGHTS, CONTROL, GUARDED, *documents)

    async def publish(self, space, *tables):
        text = f"environment: DEV\nspace: {space}\nmembers: ann\ntables: [{', '.join(tables)}]"
        await publish(self.backend, {f"{space}/project.yaml": text})

    async def read(self, space, table="TOP"):
        return await self.site.outcome("QuerySmartTable", self.token, project_id=space, table=table)

    def a_minute_passes(self):
        age_index(self.backend.settings.state_dir, 61)


@contextlib.asynccontextmanager
async def guard_for(folder, **settings):
    (folder / "projects").mkdir()
    async with (
        site_for(folder, stand_in(Content()), DSP_PROJECTS_DIR=folder / "projects", **settings) as site,
        backend_in_process(site) as backend,
    ):
        yield Guard(site, backend)


@pytest.fixture(scope="module")
async def guard(tmp_path_factory):
    async with held(guard_for(tmp_path_factory.mktemp("guard"))) as opened:
        yield opened


async def test_a_new_control_closes_a_table_within_a_minute_however_slow_the_tenant(tmp_path):
    async with guard_for(tmp_path, DSP_CALL_SECONDS=5) as guard:
        below = b.view("BELOW", DATA)
        guard.space("S", below, b.view("TOP", below, exposed=True))
        await guard.publish("S", "TOP")
        while (first := await guard.read("S")) == "TIMEOUT":  # The CLI is still starting.
            pass
        assert first == "OK"
        guard.content.put("S", b.view("BELOW", DATA, protected_by=PROTECTION))
        guard.a_minute_passes()
        release = asyncio.Event()
        guard.site.tenant.inject("/spaces/S/", faults.stall(release), None)
        assert await guard.read("S") == "TIMEOUT"
        release.set()
        assert await guard.read("S") == "PERMISSION_DENIED"


async def test_old_knowledge_serves_no_rows_while_the_tenant_fails(guard):
    guard.space("DOWN", b.view("TOP", DATA, exposed=True))
    await guard.publish("DOWN", "TOP")
    assert await guard.read("DOWN") == "OK"
    guard.a_minute_passes()
    guard.site.tenant.inject("/spaces/DOWN/", faults.status(500), None)
    assert await guard.read("DOWN") == "PERMISSION_DENIED"
    guard.site.tenant.clear_faults()
    assert await guard.read("DOWN") == "OK"


@pytest.mark.parametrize("status", DRAFT_STATUSES)
@pytest.mark.parametrize("saved_target", ["COPY", "OTHER"])
async def test_a_flow_whose_deployed_version_copies_protected_rows_closes_the_table(
    guard, status, saved_target
):
    space, other = f"{status}_{saved_target}".upper(), b.table("OTHER", COLUMNS)
    guard.space(space, other, b.data_flow("FLOW", GUARDED, COPY), b.view("TOP", COPY, exposed=True))
    guard.content.put(space, b.data_flow("FLOW", DATA, b.table(saved_target, COLUMNS)), status=status)
    await guard.publish(space, "TOP")
    assert await guard.read(space) == "PERMISSION_DENIED"


async def test_a_clock_that_was_fast_keeps_no_table_open(guard):
    below = b.view("BELOW", DATA)
    guard.space("CLOCK", below, b.view("TOP", below, exposed=True))
    await guard.publish("CLOCK", "TOP")
    assert await guard.read("CLOCK") == "OK"
    age_index(guard.backend.settings.state_dir, -8 * 86400)
    guard.content.put("CLOCK", b.view("BELOW", DATA, protected_by=PROTECTION))
    guard.a_minute_passes()
    assert await guard.read("CLOCK") == "PERMISSION_DENIED"


@pytest.mark.parametrize("status", [400, 403, 404, 500])
async def test_a_harmless_draft_closes_a_table_only_while_its_deployed_version_cannot_be_read(guard, status):
    space, behaviour = f"UNREAD_{status}", guard.site.tenant.behaviour
    elsewhere = b.data_flow("FLOW", DATA, RIGHTS, {"ORG": "ORG"})
    guard.space(space, elsewhere, b.view("TOP", COPY, exposed=True))
    guard.content.put(space, elsewhere, status="ChangesToDeploy")
    await guard.publish(space, "TOP")
    behaviour.deployed_version_status = status
    try:
        assert await guard.read(space) == "PERMISSION_DENIED"
    finally:
        behaviour.deployed_version_status = 200
    guard.a_minute_passes()
    assert await guard.read(space) == "OK"


@pytest.mark.parametrize("has_stamps", [True, False])
async def test_a_draft_that_is_saved_between_a_listing_and_its_read_does_not_pass_for_deployed(
    guard, has_stamps
):
    space, tenant = f"RACE_{has_stamps:d}", guard.site.tenant
    guard.space(space, b.data_flow("FLOW", GUARDED, COPY), b.view("TOP", COPY, exposed=True))
    await guard.publish(space, "TOP")

    def save_a_harmless_draft(usual):
        guard.content.put(space, b.data_flow("FLOW", DATA, COPY), status="ChangesToDeploy")
        return usual

    tenant.inject(f"{space}/dataflows/FLOW", save_a_harmless_draft)
    tenant.behaviour.list_changed_on = has_stamps
    try:
        assert await guard.read(space) == "PERMISSION_DENIED"
        assert guard.content.get(space, "FLOW").status == "ChangesToDeploy"
        guard.content.put(space, b.data_flow("FLOW", DATA, COPY))
        guard.a_minute_passes()
        assert await guard.read(space) == "OK"
    finally:
        tenant.behaviour.list_changed_on = True


async def test_a_fact_is_closed_by_a_protected_dimension_and_not_by_an_open_one(guard):
    def fact(name, dimension):
        link = b.Link(dimension, {"ID": "ID"})
        return b.view(name, DATA, usage="fact", exposed=True, associations={"_D": link})

    guard.space("STAR", fact("CLOSED", GUARDED), fact("OPEN", COPY))
    await guard.publish("STAR", "CLOSED", "OPEN")
    assert [await guard.read("STAR", name) for name in ("CLOSED", "OPEN")] == ["PERMISSION_DENIED", "OK"]


class GeneratedSpace:
    """Tables, views, flows and models at random, with a record of what each version of them rests on."""

    def __init__(self, content, space, chance):
        self.rests_on = {"DATA": set(), "GUARDED": {"CONTROL"}}
        self.exposed = []
        self._content, self._space, self._chance = content, space, chance
        self._draft_share = chance.choice([0, 0.15, 0.3])
        self._sources, self._tables = {"DATA": DATA}, []
        for number in range(10):
            chance.choice([self._table, self._view, self._view, self._flow])(f"O{number}")
        self._put(lambda: self._model("MODEL"))
        self.exposed.append("MODEL")

    def has_control_upstream(self, name):
        reached, pending = set(), [name]
        while pending:
            new = self.rests_on.get(pending.pop(), set()) - reached
            reached |= new
            pending += new
        return "CONTROL" in reached

    def _put(self, version):
        """Deploy one version, and sometimes save another."""
        document = version()
        self._content.put(self._space, document)
        if self._chance.random() < self._draft_share:
            self._content.put(self._space, version(), status=self._chance.choice(DRAFT_STATUSES))
        return document

    def _pick(self, user):
        name = "GUARDED" if self._chance.random() < 0.12 else self._chance.choice(list(self._sources))
        self.rests_on.setdefault(user, set()).add(name)
        return self._sources.get(name, GUARDED)

    def _associations(self, user):
        return {"_A": b.Link(self._pick(user), {"ID": "ID"})} if self._chance.random() < 0.25 else None

    def _table(self, name):
        self._sources[name] = self._put(lambda: b.table(name, COLUMNS, associations=self._associations(name)))
        self._tables.append(name)

    def _view(self, name):
        def version():
            protection = PROTECTION if self._chance.random() < 0.08 else None
            self.rests_on.setdefault(name, set()).update(["CONTROL"] if protection else [])
            query = b.select(self._pick(name), "ID", "ORG")
            if self._chance.random() < 0.3:
                return b.view(
                    name,
                    b.union(query, b.select(self._pick(name), "ID", "ORG")),
                    exposed=True,
                    protected_by=protection,
                )
            return b.view(
                name, query, exposed=True, protected_by=protection, associations=self._associations(name)
            )

        self._sources[name] = self._put(version)
        self.exposed.append(name)

    def _flow(self, name):
        def version():
            target = self._chance.choice(self._tables)
            return b.data_flow(name, self._pick(target), b.table(target, COLUMNS))

        if self._tables:
            self._put(version)

    def _model(self, name):
        return b.analytic_model(name, self._pick(name), attributes=["ID"], measures=[])


@pytest.mark.parametrize("seed", range(4))
async def test_a_generated_table_is_served_unless_either_version_has_a_control_upstream(guard, seed):
    space = f"SEED_{seed}"
    guard.site.tenant.behaviour.read_deployed_by_default = seed % 2 == 0
    guard.site.tenant.behaviour.bulk_read_refused = seed % 3 == 0
    guard.space(space)
    generated = GeneratedSpace(guard.content, space, random.Random(seed))
    await guard.publish(space, *generated.exposed)
    for name in generated.exposed:
        outcome = await guard.read(space, name)
        if generated.has_control_upstream(name):
            assert outcome == "PERMISSION_DENIED", name
        else:
            assert outcome == "OK", name


@on_a_fast_clock
async def test_more_generated_tables_are_judged_alike_by_the_guard_alone(tmp_path):
    tenant = stand_in(Content())
    async with fast_backend(tmp_path, tenant) as tools:
        for seed in range(4, 30):
            tenant.behaviour.read_deployed_by_default = seed % 2 == 0
            tenant.behaviour.bulk_read_refused = seed % 3 == 0
            tenant.content.put_all(space := f"SEED_{seed}", DATA, COPY, RIGHTS, CONTROL, GUARDED)
            generated = GeneratedSpace(tenant.content, space, random.Random(seed))
            for name in generated.exposed:
                refused = pytest.raises(PermissionDenied, match="has a data access control")
                with refused if generated.has_control_upstream(name) else contextlib.nullcontext():
                    await check_open_to_all(tools.call().environment(ENVIRONMENT_DEV), space, name)
