"""ReviewService: checks of a whole space."""

import asyncio
from collections.abc import Collection
from functools import partial

from datasphere_api.v1 import review_pb2 as pb
from datasphere_api.v1.common_pb2 import GAP_REASON_MORE_GAPS, Coverage
from sap_backend.answers import audit, transport
from sap_backend.answers.paging import page_of
from sap_backend.backend import Tenant
from sap_backend.coverage import merged
from sap_backend.errors import BackendError, NotFound
from sap_backend.sap.odata import catalog_assets
from sap_backend.services.call import Call
from sap_backend.tasks import all_of

_SAVED_VERSIONS = "Saved versions are compared; they may differ from the deployed ones."


async def compare_environments(
    request: pb.CompareEnvironmentsRequest, call: Call
) -> pb.CompareEnvironmentsResponse:
    space, name = request.space, request.technical_name
    origin, destination = (
        call.tenant(chosen, space) for chosen in (request.environment, request.target_environment)
    )
    (source, source_seen), (target, target_seen) = await all_of(
        call.ask_covered(
            tenant, partial(transport.read_side, space=space, name=name, is_source=first), request.refresh
        )
        for tenant, first in ((origin, True), (destination, False))
    )
    if name and not source.entries and not target.entries and source.whole and target.whole:
        raise NotFound(f"Neither environment has {name} in {space}. Names are case-sensitive.")
    found = await asyncio.to_thread(transport.outline, source, target)
    incoming, incoming_seen = await call.ask_covered(
        origin, lambda view: transport.read_versions(view, [*found.added, *found.changed])
    )
    items, users_seen = await call.ask_covered(
        destination,
        lambda view: transport.differences(view, space, found, incoming, source, target),
        request.refresh,
    )
    coverage = merged(
        _in(origin, source_seen),
        _in(destination, target_seen),
        _in(origin, incoming_seen),
        _in(destination, users_seen),
    )
    undeployed = any(
        e.status not in ("", "Deployed") for side in (source, target) for e in side.entries.values()
    )
    return page_of(
        items,
        request,
        lambda shown, page: pb.CompareEnvironmentsResponse(
            items=shown,
            unchanged=len(found.unchanged),
            page=page,
            coverage=coverage,
            warnings=[_SAVED_VERSIONS] if undeployed else [],
        ),
    )


def _in(tenant: Tenant, coverage: Coverage) -> Coverage:
    for gap in coverage.gaps:
        if gap.reason != GAP_REASON_MORE_GAPS:
            gap.detail = f"In {tenant.name}: {gap.detail}"
    return coverage


async def audit_space(request: pb.AuditSpaceRequest, call: Call) -> pb.AuditSpaceResponse:
    tenant = call.tenant(request.environment, request.space)
    catalog: Collection[str] | str = ()
    try:
        if audit.needs_catalog(request):
            catalog = {asset.name for asset in await catalog_assets(tenant.connection.client, request.space)}
    except BackendError as error:
        catalog = error.message
    return await call.ask_index(tenant, partial(audit.answer, request, catalog), request.refresh)
