"""One definition, live, and cut to size."""

from datasphere_api.v1 import catalog_pb2 as pb
from sap_backend.graph.trimming import cut_definition
from sap_backend.plumbing.offloading import in_process_if_huge
from sap_backend.tools.call import Call


async def get_object(request: pb.GetObjectRequest, call: Call) -> pb.GetObjectResponse:
    environment = call.environment(request.environment, request.space)
    repository, space, name = (
        environment.definitions(request.space),
        request.space,
        request.technical_name,
    )
    if object_type := request.object_type:
        body = await repository.read_object(space, object_type, name, request.version)
    else:
        object_type, body = await repository.find_object(
            space, name, await environment.known_type(space, name)
        )
        if request.version:
            body = await repository.read_object(space, object_type, name, request.version)
    cut = await in_process_if_huge(cut_definition, body, request.path, request.offset, request.max_bytes)
    return pb.GetObjectResponse(
        technical_name=name,
        object_type=object_type,
        definition=cut.json,
        omitted=cut.omitted,
        next_offset=cut.next_offset,
        warnings=cut.warnings,
    )
