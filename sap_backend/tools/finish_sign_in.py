"""Takes a browser back from SAP's sign-in page."""

from datasphere_api.v1 import accounts_pb2 as pb
from sap_backend.tools.call import Call


async def finish_sign_in(request: pb.FinishSignInRequest, call: Call) -> pb.FinishSignInResponse:
    linking, invitation = call.invitation(request.state)
    signed_in = await linking.finish_sign_in(request.state, invitation, request.code)
    return pb.FinishSignInResponse(
        confirmation_code=signed_in.confirmation_code,
        caller=next(iter(invitation.emails), invitation.owner.subject),
        sap_user=signed_in.link.sap_user_name,
        environment=linking.environment,
    )
