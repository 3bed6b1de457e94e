"""Where a browser that has opened a link signs in. It changes nothing, since chat programs open links too."""

from datasphere_api.v1 import accounts_pb2 as pb
from sap_backend.tools.call import Call


async def open_link(request: pb.OpenLinkRequest, call: Call) -> pb.OpenLinkResponse:
    linking, invitation = call.invitation(request.state)
    return pb.OpenLinkResponse(address=linking.sign_in_address(request.state, invitation))
