"""What a transport of a space or an object would change and break."""

import asyncio
from functools import partial

from datasphere_api.v1 import review_pb2 as pb
from sap_backend.domain.coverage import in_environment, merged
from sap_backend.domain.errors import NotFound
from sap_backend.graph import comparison
from sap_backend.graph.paging import page_of
from sap_backend.plumbing.concurrency import all_of
from sap_backend.tools.call import Call

_SAVED_VERSIONS = "Saved versions are compared; they may differ from the deployed ones."


async def compare_environments(
    request: pb.CompareEnvironmentsRequest, call: Call
) -> pb.CompareEnvironmentsResponse:
    space, name = request.space, request.technical_name
    origin, destination = (
        call.environment(chosen, space) for chosen in (request.environment, request.target_environment)
    )
    (source, source_seen), (target, target_seen) = await all_of(
        environment.ask_with_coverage(
            partial(
                comparison.read_side,
                space=space,
                name=name,
                is_source=first,
                is_first_page=not request.offset,
            ),
            request.refresh,
        )
        for environment, first in ((origin, True), (destination, False))
    )
    if name and not source.entries and not target.entries and source.whole and target.whole:
        raise NotFound(f"Neither environment has {name} in {space}. Names are case-sensitive.")
    found = await asyncio.to_thread(comparison.outline, source, target)
    incoming, incoming_seen = await origin.ask_with_coverage(
        lambda view: comparison.read_versions(view, [*found.added, *found.changed], source)
    )
    items, users_seen = await destination.ask_with_coverage(
        lambda view: comparison.differences(view, space, found, incoming, source, target),
        request.refresh,
    )
    coverage = merged(
        in_environment(origin.name, source_seen),
        in_environment(destination.name, target_seen),
        in_environment(origin.name, incoming_seen),
        in_environment(destination.name, users_seen),
    )
    undeployed = any(e.awaits_deployment for side in (source, target) for e in side.entries.values())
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
