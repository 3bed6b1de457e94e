"""The objects of one type in a space, live."""

from datasphere_api.v1 import catalog_pb2 as pb
from sap_backend.graph.paging import page_of
from sap_backend.tools.call import Call


async def list_objects(request: pb.ListObjectsRequest, call: Call) -> pb.ListObjectsResponse:
    repository = call.environment(request.environment).definitions(request.space)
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
