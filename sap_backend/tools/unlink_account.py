"""Forgets the caller's own SAP account."""

from datasphere_api.v1 import accounts_pb2 as pb
from sap_backend.tools.call import Call


async def unlink_account(request: pb.UnlinkAccountRequest, call: Call) -> pb.UnlinkAccountResponse:
    return pb.UnlinkAccountResponse(was_linked=await call.own_account(request.environment).unlink())
