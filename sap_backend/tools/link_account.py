"""Links the caller's own SAP account, or says which is linked."""

from datasphere_api.v1 import accounts_pb2 as pb
from sap_backend.domain.times import iso
from sap_backend.tools.call import Call


async def link_account(request: pb.LinkAccountRequest, call: Call) -> pb.LinkAccountResponse:
    account = call.own_account(request.environment)
    if request.code.strip():
        await account.confirm(request.code)
    linked = account.linked()
    await linked.user.sign_in.access_token()  # The link may have ended at SAP.
    return pb.LinkAccountResponse(sap_user=linked.link.sap_user_name, linked_at=iso(linked.link.linked_at))
