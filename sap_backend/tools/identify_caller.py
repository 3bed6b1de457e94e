"""Who a credential belongs to. A frontend asks this before it admits an HTTP request."""

from datasphere_api.v1 import callers_pb2 as pb
from sap_backend.domain.errors import PermissionDenied
from sap_backend.tools.call import Call


async def identify_caller(request: pb.IdentifyCallerRequest, call: Call) -> pb.IdentifyCallerResponse:
    caller = call.caller
    if request.scope and not caller.has_scope(request.scope):
        raise PermissionDenied(f"This needs the scope {request.scope}. Ask the backend's operator for it.")
    scopes = sorted({scope for right in caller.rights for scope in right.scopes})
    return pb.IdentifyCallerResponse(
        subject=caller.subject,
        scopes=scopes,
        expires_at=caller.expires_at,
        offered_tools=call.offered_tools(),
    )
