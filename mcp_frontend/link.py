"""The gRPC link to a backend, private or shared."""

import asyncio
from typing import Any
from urllib.parse import quote

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.descriptor_pb2 import MethodOptions
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass
from google.rpc.error_details_pb2 import ErrorInfo
from grpc_status import rpc_status

from datasphere_api.addresses import stays_on_this_machine
from datasphere_api.errors import CallError
from datasphere_api.services import MAX_MESSAGE_BYTES, PROJECT_KEY, REQUEST_ID_KEY
from datasphere_api.v1 import errors_pb2 as reasons
from mcp_frontend.call_metadata import CallMetadata
from mcp_frontend.environment import FrontendSettings
from mcp_frontend.private_backend import Greeting, PrivateBackend

_CONNECT_SECONDS = 5
# The backend ends a call sooner, by its own setting. This only catches one that hangs.
_CALL_SECONDS = 3700
_CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.enable_http_proxy", 0),
    # A restarted backend is found again within a second.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # A frozen one is noticed.
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
]


class BackendLink:
    def __init__(self, settings: FrontendSettings, private: PrivateBackend | None) -> None:
        self.standing_warnings: list[str] = []
        """What the backend says with every reply, for replies that never reach it."""
        self.only_for_sandbox = False
        """Whether our private backend's token serves callers who have not signed in."""
        self.is_private = private is not None
        self._settings = settings
        self._private = private
        self._address = ""
        self._channel: grpc.aio.Channel | None = None

    async def call(self, method: MethodDescriptor, request: Message, call_metadata: CallMetadata) -> Any:
        """Raises: CallError"""
        repeatable = method.GetOptions().idempotency_level == MethodOptions.NO_SIDE_EFFECTS
        try:
            return await self._call(method, request, call_metadata)
        except _Interrupted:
            if not repeatable:
                raise
        await asyncio.sleep(0.1)  # A call can fail before its channel knows that the connection is gone.
        return await self._call(method, request, call_metadata)

    async def greeting(self) -> Greeting | None:
        """What our private backend said as it started, if we have one.

        Raises:
            CallError
        """
        if not self._private:
            return None
        greeting = self._private.ready() or await asyncio.to_thread(self._private.wait_until_ready)
        if greeting.error:
            raise CallError(reasons.ERROR_REASON_SETUP_REQUIRED, greeting.error)
        if not greeting.address:
            raise _unavailable("The backend did not start. Run `datasphere-backend doctor`.")
        self.standing_warnings = greeting.warnings
        return greeting

    async def close(self) -> None:
        if self._channel:
            await self._channel.close()

    async def _call(self, method: MethodDescriptor, request: Message, call_metadata: CallMetadata) -> Any:
        channel, own_credential = await self._connect()
        credential = own_credential if call_metadata.credential is None else call_metadata.credential
        rpc = channel.unary_unary(
            f"/{method.containing_service.full_name}/{method.name}",
            type(request).SerializeToString,
            GetMessageClass(method.output_type).FromString,
        )
        metadata = (
            ("authorization", f"Bearer {credential}"),
            (REQUEST_ID_KEY, call_metadata.request_id),
            (PROJECT_KEY, quote(call_metadata.project[:256], errors="replace")),
        )
        try:
            return await rpc(request, metadata=metadata, timeout=_CALL_SECONDS)
        except grpc.aio.AioRpcError as error:
            raise self._translate(error) from None

    async def _connect(self) -> tuple[grpc.aio.Channel, str]:
        try:
            async with asyncio.timeout(None) as patience:
                while True:
                    greeting = await self.greeting()
                    address = greeting.address if greeting else self._settings.backend_address
                    if not self._channel or address != self._address:
                        old, self._address = self._channel, address
                        self._channel = self._open_channel(address)
                        if old:
                            await old.close()
                    channel = self._channel
                    if channel.get_state(try_to_connect=True) == grpc.ChannelConnectivity.READY:
                        return channel, self._own_credential(greeting)
                    if patience.when() is None:
                        patience.reschedule(asyncio.get_running_loop().time() + _CONNECT_SECONDS)
                    # Polled, because a private backend that has just died comes back at another address.
                    await asyncio.sleep(0.005)
        except TimeoutError:
            raise _unavailable(
                "The backend cannot be reached. Check that it runs, DSP_BACKEND_ADDRESS, and any TLS settings."
            ) from None

    def _own_credential(self, greeting: Greeting | None) -> str:
        if not greeting:
            return self._settings.api_key
        # A private backend that is restarted reads its settings anew, and may be an open sandbox no more.
        if self.only_for_sandbox and (greeting.has_policy or not greeting.sandbox):
            return ""
        return greeting.token

    def _open_channel(self, address: str) -> grpc.aio.Channel:
        settings = self._settings
        # Beyond this machine a caller's credential never travels without TLS.
        plain = stays_on_this_machine(address) and not (settings.backend_ca or settings.client_cert)
        if plain or self._private or address.startswith("unix:"):
            return grpc.aio.insecure_channel(address, _CHANNEL_OPTIONS)
        tls = grpc.ssl_channel_credentials(settings.backend_ca, settings.client_key, settings.client_cert)
        return grpc.aio.secure_channel(address, tls, _CHANNEL_OPTIONS)

    def _translate(self, error: grpc.aio.AioRpcError) -> CallError:
        status = rpc_status.from_call(error)  # type: ignore[arg-type]
        info = ErrorInfo()
        if status and status.details and status.details[0].Unpack(info):
            self.standing_warnings = [info.metadata["warning"]] if "warning" in info.metadata else []
            reason = dict(reasons.ErrorReason.items()).get(f"ERROR_REASON_{info.reason}")
            return CallError(reason or reasons.ERROR_REASON_INTERNAL, status.message, dict(info.metadata))
        match error.code():
            case grpc.StatusCode.DEADLINE_EXCEEDED:
                return CallError(
                    reasons.ERROR_REASON_TIMEOUT, "The backend did not answer in time. Try again."
                )
            case grpc.StatusCode.RESOURCE_EXHAUSTED:
                return CallError(reasons.ERROR_REASON_INVALID_ARGUMENT, "The arguments are too large.")
            case grpc.StatusCode.UNIMPLEMENTED:
                return CallError(
                    reasons.ERROR_REASON_UNSUPPORTED_CAPABILITY, "The backend lacks this call. Upgrade it."
                )
        return _Interrupted(reasons.ERROR_REASON_BACKEND_UNAVAILABLE, "The backend went away. Try again.")


class _Interrupted(CallError):
    """The connection broke during a call."""


def _unavailable(message: str) -> CallError:
    return CallError(reasons.ERROR_REASON_BACKEND_UNAVAILABLE, message)
