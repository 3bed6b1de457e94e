"""The objects in a space, live."""

from datasphere_api.plain import spell
from datasphere_api.v1 import catalog_pb2 as pb
from datasphere_api.v1.common_pb2 import OBJECT_TYPE_UNSPECIFIED, ObjectType
from sap_backend.domain.errors import BackendError, NotFound, PermissionDenied, Rejected, Unsupported
from sap_backend.domain.object_types import ALL_TYPES, ObjectKind
from sap_backend.environments.access import EnvironmentAccess
from sap_backend.graph.paging import page_of
from sap_backend.plumbing.concurrency import all_of
from sap_backend.sap.repository import ListedObject
from sap_backend.tools.call import Call


async def list_objects(request: pb.ListObjectsRequest, call: Call) -> pb.ListObjectsResponse:
    environment = call.environment(request.environment)
    warnings: list[str] = []
    if request.object_type:
        definitions = environment.definitions(request.space)
        listed = await definitions.list_for_paging(request.space, request.object_type, not request.offset)
        found = [(entry, OBJECT_TYPE_UNSPECIFIED) for entry in listed]
    else:
        found, warnings = await _of_all_types(environment, request)
    return page_of(
        found,
        request,
        lambda shown, page: pb.ListObjectsResponse(
            items=[
                pb.ObjectSummary(
                    technical_name=entry.technical_name,
                    business_name=entry.business_name,
                    status=entry.status,
                    changed_on=None if entry.changed_on is None else str(entry.changed_on),
                    object_type=kind,
                )
                for entry, kind in shown
            ],
            page=page,
            warnings=warnings,
        ),
    )


async def _of_all_types(
    environment: EnvironmentAccess, request: pb.ListObjectsRequest
) -> tuple[list[tuple[ListedObject, ObjectKind]], list[str]]:
    """With a warning that names the types which the tenant withholds."""
    definitions = environment.definitions(request.space)
    withheld: dict[ObjectKind, BackendError] = {}

    async def listed(kind: ObjectKind) -> list[tuple[ListedObject, ObjectKind]]:
        try:
            entries = await definitions.list_for_paging(request.space, kind, not request.offset)
        except (PermissionDenied, NotFound, Rejected, Unsupported) as refusal:
            withheld[kind] = refusal
            return []
        return [(entry, kind) for entry in entries]

    lists = await all_of(map(listed, ALL_TYPES))
    if len(withheld) == len(ALL_TYPES):
        raise withheld[ALL_TYPES[0]]
    found = sorted((pair for pairs in lists for pair in pairs), key=lambda pair: pair[0].technical_name)
    types = ", ".join(spell(ObjectType, kind) for kind in sorted(withheld))
    return found, [f"The tenant did not list its {types}, so any of those are missing."] if types else []
