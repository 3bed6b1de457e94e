"""Rows as a linked caller against rows as the shared user, over HTTP with the tenant 40 ms away."""

import secrets
import time

from sap_backend.access.policy import read_policy
from sap_backend.plumbing.masking import KnownSecrets
from sap_backend.sandbox import SandboxUser
from sap_backend.sap.links.store import Link, LinkOwner, LinkStore
from sap_backend.settings import load_settings
from tests.bench.distance import serving_far_away
from tests.bench.measuring import medians, milliseconds
from tests.bench.runtime import PAGES, shop_tenant
from tests.linking.office import link_settings
from tests.runtime.shop import RuntimeTools, use, write
from tests.support.rig import clean_environment
from tests.support.shared import backend_process, http_process, site_for

LINKS = 5000
QUERIES = 25  # Within one caller's burst under the default request budget.
PROJECT = "environment: DEV\nspace: SHOP\nmembers: [key:ann]\ntables: [{name: ORDERS, all_rows: true}]\n"


def store_links(site, tenant):
    """Ann's, and enough others for masking to have work."""
    settings = load_settings(site.environment())
    store = LinkStore(settings.state_dir, settings.tenants["DEV"], settings.token_key.get_secret_value())
    (key,) = read_policy(site.policy_file).api_keys
    for owner in (LinkOwner(key.subject, key.id), *(LinkOwner(str(n)) for n in range(LINKS - 1))):
        subject = owner.subject
        tenant.add_users(SandboxUser(subject, {"SHOP"}))
        store.links.write(
            owner.id, Link(subject, owner, subject, "", time.time(), tenant.refresh_token_of(subject))
        )


def masking_milliseconds(tokens):
    known, reply = KnownSecrets(), secrets.token_hex(25_000).encode()
    for number in range(tokens):
        known.add_callers(str(number), secrets.token_urlsafe(900))
    times = []
    for _ in range(50):
        started = time.perf_counter()
        known.scrub(reply)
        times.append(time.perf_counter() - started)
    return min(times) * 1000


async def run(folder, report):
    tenant, projects = shop_tenant(), folder / "projects"
    write(projects, {"shared/project.yaml": PROJECT, "own/project.yaml": PROJECT + "read_as: caller\n"})
    async with serving_far_away(folder / "far", DEV=tenant) as far:
        settings = far | link_settings(tenant, "http://127.0.0.1") | {"DSP_PROJECTS_DIR": projects}
        async with site_for(folder / "shared", **settings | {"DSP_DEV_REQUESTS_PER_MINUTE": ""}) as site:
            key = site.key(use(), name="ann")
            store_links(site, tenant)
            async with (
                backend_process(site),
                http_process(folder, clean_environment(DSP_BACKEND_ADDRESS=site.address)) as served,
            ):
                site.url = served.address
                async with site.tools(key, "/runtime/mcp") as member:
                    await rows(RuntimeTools(member.client), tenant, report)
    few, many = masking_milliseconds(10), masking_milliseconds(10_000)
    report.figure("masking a 50 KB reply, 10,000 callers' tokens", many, "ms")
    report.at_most("masking, 10,000 tokens / 10 tokens", many / few, 2, "x")


async def rows(tools, tenant, report):
    async def read(project, page):
        assert len(await tools.rows("ORDERS", project_id=project, page=page)) == 50

    await read("shared", 1)
    report.figure(
        "linked: first query, with a token and the metadata", await milliseconds(read("own", 1)), "ms"
    )
    tenant.requests.clear()
    pages = [n % PAGES + 1 for n in range(QUERIES)]
    times = await medians(
        pages, linked=lambda page: read("own", page), shared=lambda page: read("shared", page)
    )
    report.at_most("linked: tenant requests for a query", len(tenant.requests) / QUERIES - 1, 1)
    report.figure(f"linked: 50 rows, with {LINKS:,} accounts linked", times["linked"], "ms")
    report.figure("shared user: 50 rows", times["shared"], "ms")
    report.at_most("linked / shared user", times["linked"] / times["shared"], 1.1, "x")
