"""CatalogService: live reads."""

import time

from datasphere_api.v1 import catalog_pb2 as pb
from datasphere_api.v1.common_pb2 import Environment
from sap_backend.answers.paging import page_of
from sap_backend.answers.trimming import cut_definition
from sap_backend.errors import SetupRequired
from sap_backend.services.call import Call
from sap_backend.settings.model import AGENTS
from sap_backend.tasks import off_loop_if_large


async def list_environments(request: pb.ListEnvironmentsRequest, call: Call) -> pb.ListEnvironmentsResponse:
    response = pb.ListEnvironmentsResponse()
    for name, tenant in call.backend.tenants.items():
        if not call.caller.spaces(call.scope, name):
            continue
        spaces, may_read = call.readable_spaces(tenant), call.may_read(tenant)
        try:
            indexed = await tenant.index.whole_spaces()
        except SetupRequired as fault:
            indexed = {}
            response.warnings.append(f"{name}: {fault.message}")
        checked = [when for space, when in indexed.items() if may_read(space)]
        response.items.add(
            environment=Environment.Value(f"ENVIRONMENT_{name}"),
            all_spaces=spaces is None,
            spaces=sorted(spaces or ()),
            spaces_backend=tenant.connection.settings.spaces_backend,
            indexed_spaces=len(checked),
            index_age_seconds=round(time.time() - min(checked)) if checked else None,
        )
    for part, cause in call.backend.settings.faults.items():
        if part == AGENTS or call.caller.spaces(call.scope, part):
            response.warnings.append(f"{part} cannot be used. {cause}")
    if cause := call.backend.projects.folder_fault():
        response.warnings.append(f"Projects cannot be used. {cause}")
    if not call.backend.tenants:
        response.warnings.append(
            "No environment is set up. Run `datasphere-backend doctor`, or set DSP_MOCK_MODE=true for the sandbox."
        )
    return response


async def list_spaces(request: pb.ListSpacesRequest, call: Call) -> pb.ListSpacesResponse:
    tenant = call.tenant(request.environment)
    may_read = call.may_read(tenant)
    spaces = [entry for entry in await tenant.connection.list_spaces() if may_read(entry.name)]
    warnings = []
    if tenant.connection.settings.spaces_backend == "catalog":
        warnings.append("This list comes from the catalog, which holds only spaces open to consumption.")
    if call.readable_spaces(tenant) is not None:
        warnings.append("The settings or the policy limit which spaces are listed.")
    return page_of(
        spaces,
        request,
        lambda shown, page: pb.ListSpacesResponse(
            items=[pb.Space(id=entry.name, label=entry.label or "") for entry in shown],
            page=page,
            warnings=warnings,
        ),
    )


async def list_objects(request: pb.ListObjectsRequest, call: Call) -> pb.ListObjectsResponse:
    repository = call.tenant(request.environment, request.space).connection.repository
    return page_of(
        await repository.list_for_paging(request.space, request.object_type, not request.offset),
        request,
        lambda shown, page: pb.ListObjectsResponse(
            items=[
                pb.ObjectSummary(
                    technical_name=entry.technical_name,
                    business_name=entry.business_name,
                    status=entry.status,
                    changed_on=None if entry.changed_on is None else str(entry.changed_on),
                )
                for entry in shown
            ],
            page=page,
        ),
    )


async def get_object(request: pb.GetObjectRequest, call: Call) -> pb.GetObjectResponse:
    tenant = call.tenant(request.environment, request.space)
    repository, space, name = tenant.connection.repository, request.space, request.technical_name
    if object_type := request.object_type:
        body = await repository.read_object(space, object_type, name)
    else:
        object_type, body = await repository.find_object(
            space, name, await tenant.index.known_type(space, name)
        )
    cut = await off_loop_if_large(cut_definition, body, request.path, request.offset, request.max_bytes)
    return pb.GetObjectResponse(
        technical_name=name,
        object_type=object_type,
        definition=cut.json,
        omitted=cut.omitted,
        next_offset=cut.next_offset,
        warnings=cut.warnings,
    )
