"""The spaces that the caller may read, live."""

from datasphere_api.v1 import catalog_pb2 as pb
from sap_backend.graph.paging import page_of
from sap_backend.tools.call import Call


async def list_spaces(request: pb.ListSpacesRequest, call: Call) -> pb.ListSpacesResponse:
    environment = call.environment(request.environment)
    spaces = await environment.list_spaces()
    warnings = []
    if environment.spaces_backend == "catalog":
        warnings.append("This list comes from the catalog, which holds only spaces open to consumption.")
    if environment.readable_spaces is not None:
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
