"""LineageService: questions to the index."""

from functools import partial

from datasphere_api.v1 import lineage_pb2 as pb
from sap_backend.answers import columns, dependencies, description, matches
from sap_backend.services.call import Call


async def get_dependencies(request: pb.GetDependenciesRequest, call: Call) -> pb.GetDependenciesResponse:
    tenant = call.tenant(request.environment, request.space)
    return await call.ask_index(tenant, partial(dependencies.answer, request), request.refresh)


async def trace_column(request: pb.TraceColumnRequest, call: Call) -> pb.TraceColumnResponse:
    tenant = call.tenant(request.environment, request.space)
    return await call.ask_index(tenant, partial(columns.answer, request), request.refresh)


async def search_objects(request: pb.SearchObjectsRequest, call: Call) -> pb.SearchObjectsResponse:
    tenant = call.tenant(request.environment, request.space)
    return await call.ask_index(tenant, partial(matches.answer, request), request.refresh)


async def describe_object(request: pb.DescribeObjectRequest, call: Call) -> pb.DescribeObjectResponse:
    tenant = call.tenant(request.environment, request.space)
    return await call.ask_index(tenant, partial(description.answer, request), request.refresh)


async def get_index_progress(request: pb.GetIndexProgressRequest, call: Call) -> pb.GetIndexProgressResponse:
    tenant = call.tenant(request.environment)
    done, total, space = tenant.index.jobs.progress(call.may_read(tenant))
    return pb.GetIndexProgressResponse(done=done, total=total, space=space)
