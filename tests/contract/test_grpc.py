import json

import grpc
import pytest
from google.rpc.error_details_pb2 import ErrorInfo
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc
from grpc_status import rpc_status

from datasphere_api.v1 import catalog_pb2, catalog_pb2_grpc, common_pb2

DEV = common_pb2.ENVIRONMENT_DEV


@pytest.fixture
async def channel(rig):
    async with grpc.aio.insecure_channel(rig.address) as channel:
        yield channel


def bearer(rig):
    return [("authorization", f"Bearer {rig.token}")]


async def failure(call):
    with pytest.raises(grpc.aio.AioRpcError) as raised:
        await call
    info = ErrorInfo()
    rpc_status.from_call(raised.value).details[0].Unpack(info)
    return raised.value.code(), info.reason


async def test_a_grpc_client_gets_what_an_mcp_client_gets(rig, channel):
    request = catalog_pb2.GetObjectRequest(environment=DEV, space="BSG_BI", technical_name="T_TEST")
    response = await catalog_pb2_grpc.CatalogServiceStub(channel).GetObject(request, metadata=bearer(rig))
    over_mcp = await rig.data("get_object", space="BSG_BI", technical_name="T_TEST")
    assert json.loads(response.definition) == over_mcp["definition"]


@pytest.mark.parametrize(
    "wire",
    [
        catalog_pb2.ListObjectsRequest(environment=DEV, space="A --top 1", object_type=3).SerializeToString(),
        catalog_pb2.ListObjectsRequest(environment=DEV, space="SALES", object_type=99).SerializeToString(),
        catalog_pb2.ListObjectsRequest(environment=DEV, space="SALES", object_type=3).SerializeToString()
        + b"\x78\x01",
        b"\xff\xff",
    ],
    ids=["name", "enum", "unknown field", "not protobuf"],
)
async def test_the_backend_checks_requests_itself(rig, channel, wire):
    call = channel.unary_unary("/datasphere_api.v1.CatalogService/ListObjects")(wire, metadata=bearer(rig))
    assert await failure(call) == (grpc.StatusCode.INVALID_ARGUMENT, "INVALID_ARGUMENT")


@pytest.mark.parametrize(
    "metadata", [[], [("authorization", "Bearer guess")], [("authorization", "Bearer ")]]
)
async def test_a_call_without_the_credential_is_refused(channel, metadata):
    call = catalog_pb2_grpc.CatalogServiceStub(channel).ListEnvironments(
        catalog_pb2.ListEnvironmentsRequest(), metadata=metadata
    )
    assert await failure(call) == (grpc.StatusCode.UNAUTHENTICATED, "UNAUTHENTICATED")


async def test_health_is_open_and_reflection_needs_the_credential(rig, channel):
    health = await health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    assert health.status == health.SERVING

    reflect = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo
    question = [reflection_pb2.ServerReflectionRequest(list_services="")]
    (answer,) = [answer async for answer in reflect(iter(question), metadata=bearer(rig))]
    assert "datasphere_api.v1.CatalogService" in [
        service.name for service in answer.list_services_response.service
    ]
    assert await reflect(iter(question)).code() == grpc.StatusCode.UNAUTHENTICATED
