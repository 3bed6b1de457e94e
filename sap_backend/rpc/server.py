"""The gRPC server, with health and reflection."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

import grpc
import structlog
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from datasphere_api.services import MAX_MESSAGE_BYTES, SERVICES
from sap_backend.access.authenticator import Authenticator
from sap_backend.domain.errors import BackendError, SetupRequired
from sap_backend.rpc.handler import Handler, ServerState
from sap_backend.rpc.listening import listening, server_tls
from sap_backend.startup.backend import Backend

log = structlog.get_logger()

_MAX_REQUEST_BYTES = 256 * 1024
_MAX_METADATA_BYTES = 32 * 1024  # A token that lists many groups is long.
_DRAIN_SECONDS = 25  # Within the 30 that Kubernetes gives by default.


class _ReflectionNeedsCredential(grpc.aio.ServerInterceptor):
    def __init__(self, authenticator: Authenticator) -> None:
        self._authenticator = authenticator

    async def intercept_service(self, continuation, handler_call_details):  # type: ignore[no-untyped-def]
        if handler_call_details.method.startswith(f"/{reflection.SERVICE_NAME}/"):
            caller = None
            with contextlib.suppress(BackendError):
                metadata = dict(handler_call_details.invocation_metadata)
                caller = await self._authenticator.caller(metadata.get("authorization", ""))
            admitted = caller is not None and bool(caller.rights)
            outcome = "OK" if admitted else "UNAUTHENTICATED"
            log.info("call", rpc="reflection", outcome=outcome, caller=caller and caller.subject)
            if not admitted:
                return grpc.stream_stream_rpc_method_handler(_refuse)
        return await continuation(handler_call_details)


async def _refuse(requests: object, context: grpc.aio.ServicerContext[object, object]) -> None:
    await context.abort(
        grpc.StatusCode.UNAUTHENTICATED, "Send a valid credential as `authorization: Bearer ...`."
    )


@contextlib.asynccontextmanager
async def serve_grpc(
    backend: Backend, authenticator: Authenticator, shared: bool = False
) -> AsyncIterator[list[str]]:
    """Yield the addresses: those in the settings if `shared`, else a free port on loopback.

    On leaving, new calls are refused and those under way may finish.

    Raises:
        SetupRequired
    """
    settings = backend.settings
    # Before any call, so that no name can have been issued again. Faulty chats are reported to whoever chats.
    with contextlib.suppress(SetupRequired):
        if policy := authenticator.current_policy():
            await asyncio.to_thread(backend.chats.assign_owners, policy.subject_source)
    metrics = None
    if shared and settings.metrics_listen:
        from sap_backend.rpc.metrics import Metrics

        metrics = Metrics(backend)
    state = ServerState(backend, authenticator, metrics)
    server = grpc.aio.server(
        interceptors=[_ReflectionNeedsCredential(authenticator)],
        options=[
            ("grpc.max_receive_message_length", _MAX_REQUEST_BYTES),
            ("grpc.max_metadata_size", _MAX_METADATA_BYTES),
            ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
            ("grpc.so_reuseport", 0),  # Otherwise a second process could share the port and take calls.
            ("grpc.http2.min_ping_interval_without_data_ms", 10_000),  # Frontends ping during long calls.
        ],
    )
    for service in SERVICES:
        handlers: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
            method.name: grpc.unary_unary_rpc_method_handler(Handler(method, state).handle)
            for method in service.methods
        }
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service.full_name, handlers)])
    names = [service.full_name for service in SERVICES]
    status = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(status, server)
    for name in names:
        await status.set(name, health_pb2.HealthCheckResponse.SERVING)
    reflection.enable_server_reflection([*names, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    with contextlib.ExitStack() as stack:
        wanted, tls = (settings.listen, server_tls(settings)) if shared else (["127.0.0.1:0"], None)
        addresses = [stack.enter_context(listening(server, address, tls)) for address in wanted]
        if metrics and settings.metrics_listen:
            stack.enter_context(metrics.serve(settings.metrics_listen))
        await server.start()
        try:
            yield addresses
        finally:
            await status.enter_graceful_shutdown()
            await server.stop(_DRAIN_SECONDS if shared else 0)
