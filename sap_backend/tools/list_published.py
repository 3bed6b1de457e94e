"""The caller's run_ and ask_ tools."""

import msgspec

from datasphere_api.v1 import runtime_pb2 as pb
from sap_backend.tools.call import Call


async def list_published(request: pb.ListPublishedRequest, call: Call) -> pb.ListPublishedResponse:
    return pb.ListPublishedResponse(
        items=[
            pb.PublishedTool(
                name=name,
                description=tool.description,
                input_schema=msgspec.json.encode(tool.input_schema),
                project_id=tool.access.project.id,
            )
            for name, tool in (await call.published_tools()).items()
        ]
    )
