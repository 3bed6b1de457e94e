"""Passages of a project's documents."""

from datasphere_api.v1 import runtime_pb2 as pb
from sap_backend.projects import knowledge
from sap_backend.tools.call import Call


async def search_knowledge(request: pb.SearchKnowledgeRequest, call: Call) -> pb.SearchKnowledgeResponse:
    return await knowledge.search(await call.project(request.project_id), request.query, request.max_results)
