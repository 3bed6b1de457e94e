"""What happens around every RPC: verify the caller, check the request, call the tool, mask, log."""

import asyncio
import math
import re
import secrets
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import grpc
import structlog
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass
from google.rpc import error_details_pb2, status_pb2
from grpc_status import rpc_status

from datasphere_api.plain import option, spellings
from datasphere_api.services import ERROR_DOMAIN, NO_CALLER, PROJECT_KEY, REQUEST_ID_KEY, snake_case
from datasphere_api.v1 import errors_pb2 as reasons
from datasphere_api.v1 import options_pb2
from datasphere_api.v1.common_pb2 import GAP_REASON_UNAVAILABLE, Gap
from sap_backend.access.authenticator import Authenticator
from sap_backend.access.caller import NOBODY, Caller
from sap_backend.domain.errors import (
    BackendError,
    InvalidArgument,
    NotFound,
    PermissionDenied,
    RateLimited,
    SignInRequired,
    TimedOut,
    Unauthenticated,
)
from sap_backend.plumbing.logs import where_raised
from sap_backend.plumbing.rate_limits import Buckets, Rate
from sap_backend.plumbing.state_folder import named_if_disk_full
from sap_backend.rpc.likely_names import add_likely_names
from sap_backend.rpc.validation import check_and_complete
from sap_backend.sap.budget import budget_caller
from sap_backend.startup.backend import Backend
from sap_backend.tools.call import Call

if TYPE_CHECKING:
    from sap_backend.rpc.metrics import Metrics

log = structlog.get_logger()

_STATUS = {
    reasons.ERROR_REASON_INVALID_ARGUMENT: grpc.StatusCode.INVALID_ARGUMENT,
    reasons.ERROR_REASON_NOT_FOUND: grpc.StatusCode.NOT_FOUND,
    reasons.ERROR_REASON_PERMISSION_DENIED: grpc.StatusCode.PERMISSION_DENIED,
    reasons.ERROR_REASON_AUTHENTICATION_FAILED: grpc.StatusCode.FAILED_PRECONDITION,
    reasons.ERROR_REASON_SIGN_IN_REQUIRED: grpc.StatusCode.FAILED_PRECONDITION,
    reasons.ERROR_REASON_UNAUTHENTICATED: grpc.StatusCode.UNAUTHENTICATED,
    reasons.ERROR_REASON_ENVIRONMENT_NOT_CONFIGURED: grpc.StatusCode.FAILED_PRECONDITION,
    reasons.ERROR_REASON_RATE_LIMITED: grpc.StatusCode.RESOURCE_EXHAUSTED,
    reasons.ERROR_REASON_TIMEOUT: grpc.StatusCode.DEADLINE_EXCEEDED,
    reasons.ERROR_REASON_RESPONSE_TOO_LARGE: grpc.StatusCode.OUT_OF_RANGE,
    reasons.ERROR_REASON_UPSTREAM_ERROR: grpc.StatusCode.UNAVAILABLE,
    reasons.ERROR_REASON_UNSUPPORTED_CAPABILITY: grpc.StatusCode.UNIMPLEMENTED,
    reasons.ERROR_REASON_SETUP_REQUIRED: grpc.StatusCode.FAILED_PRECONDITION,
}

# Errors travel as metadata, which gRPC starts to refuse at 8 KB.
_MAX_MESSAGE_BYTES = 1200
_REQUEST_ID = re.compile(r"[0-9a-fA-F-]{8,36}")
_SHARE_FOR_WAITING = 0.9
_AUDITED = frozenset({"space", "technical_name", "scope", "project_id", "table", "tool"})
# A frontend makes these around its caller's calls, so they must not use up a small allowance.
_HOUSEKEEPING = frozenset({"identify_caller", "get_index_progress"})
_HOUSEKEEPING_PER_MINUTE = 600

Context = grpc.aio.ServicerContext[bytes, bytes]


@dataclass(frozen=True, slots=True)
class ServerState:
    """What the handlers of one server share."""

    backend: Backend
    authenticator: Authenticator
    metrics: "Metrics | None"
    allowances: Buckets = field(default_factory=Buckets)


class Handler:
    """Serves one RPC with the function of the same name, in the tools module of the same name."""

    def __init__(self, method: MethodDescriptor, state: ServerState) -> None:
        service = method.containing_service
        self._name = snake_case(method.name)
        self._scope: str = option(service, options_pb2.scope)
        if not self._scope:
            raise ValueError(f"{service.name} declares no scope")
        self._request_class = GetMessageClass(method.input_type)
        self._state = state
        self._backend = state.backend

    @cached_property
    def _serve(self) -> Callable[[Any, Call], Awaitable[Any]]:
        """Loaded at its first call, because a process seldom uses every tool."""
        return getattr(import_module(f"sap_backend.tools.{self._name}"), self._name)  # type: ignore[no-any-return]

    async def handle(self, wire: bytes, context: Context) -> bytes:
        started = time.monotonic()
        metadata = {key: str(value) for key, value in context.invocation_metadata() or ()}
        given_id = metadata.get(REQUEST_ID_KEY, "")
        request_id = given_id if _REQUEST_ID.fullmatch(given_id) else secrets.token_hex(8)
        line: dict[str, object] = {"request_id": request_id, "rpc": self._name, "outcome": "CANCELLED"}
        try:
            seconds = min(self._backend.settings.call_seconds, context.time_remaining() or float("inf"))
            async with asyncio.timeout(seconds):
                response = await self._answer(wire, metadata, started + seconds * _SHARE_FOR_WAITING, line)
            line["outcome"] = "OK"
            return self._backend.known_secrets.scrub(response)
        except Exception as raised:  # gRPC would send the exception's own text to the caller.
            error = _public(named_if_disk_full(raised), line)
            line["outcome"] = error.code
            if isinstance(error, Unauthenticated):
                line |= {"cause": error.message.partition(".")[0], "peer": context.peer()}
        finally:
            taken = time.monotonic() - started
            log.info("call", **line, ms=round(taken * 1000, 1))
            if self._state.metrics:
                self._state.metrics.count(self._name, str(line["outcome"]), taken)
        return await context.abort_with_status(self._status(error))

    async def _answer(
        self, wire: bytes, metadata: dict[str, str], deadline: float, line: dict[str, object]
    ) -> bytes:
        caller = NOBODY
        if self._scope != NO_CALLER:
            caller = await self._state.authenticator.caller(metadata.get("authorization", ""))
        line["caller"] = caller.subject
        try:
            request = self._request_class.FromString(wire)
        except DecodeError:
            raise InvalidArgument("The request is not a valid message for this RPC.") from None
        pinned = unquote(metadata.get(PROJECT_KEY, ""))[:256]
        asked: dict[str, str] = {}
        if not caller.is_local and caller is not NOBODY:
            line |= ({"project_id": pinned} if pinned else {}) | (asked := self._audited(request))
            self._charge(caller, asked.get("environment"))
        if self._scope != NO_CALLER and not caller.has_scope(self._scope):
            raise PermissionDenied(f"This needs the scope {self._scope}. Ask the backend's operator for it.")
        check_and_complete(request)
        call = new_call(self._backend, caller, self._scope, deadline, pinned)
        if any(right.sap_membership for right in caller.rights):
            call = await call.with_memberships(
                [name for key, name in asked.items() if key.endswith("environment")]
            )
        try:
            response = await self._serve(request, call)
        except SignInRequired as error:
            raise await call.with_invitation(error) from None
        except (NotFound, PermissionDenied) as error:
            raise await add_likely_names(error, request, call) from None
        for name, note in call.left_out().items():
            _say_left_out(request, response, name, note)
        response.warnings.extend(self._backend.warnings)
        wire_response: bytes = response.SerializeToString()
        return wire_response

    def _charge(self, caller: Caller, environment: str | None) -> None:
        limit, kind = caller.calls_per_minute(self._scope, environment), f"{self._scope} {environment}"
        if self._name in _HOUSEKEEPING:
            limit, kind = (
                max([_HOUSEKEEPING_PER_MINUTE, *(r.calls_per_minute for r in caller.rights)]),
                "housekeeping",
            )
        allowance = self._state.allowances.of(f"{kind} {caller.subject}")
        if wait := Rate(limit, max(limit / 4, 1)).wait(allowance):
            raise RateLimited(f"You may make {limit} calls a minute. Try again in {math.ceil(wait)} seconds.")
        allowance.tokens -= 1
        budget_caller.set(caller.subject)

    def _audited(self, request: Any) -> dict[str, str]:
        """What was asked about: names only, never search text, filters or messages."""
        asked = {}
        for described, value in request.ListFields():
            if described.enum_type and described.name.endswith("environment"):
                asked[described.name] = spellings(described.enum_type).get(value, "unknown")
            elif described.name in _AUDITED:
                asked[described.name] = self._backend.known_secrets.scrub(str(value).encode()).decode()[:256]
        return asked

    def _status(self, error: BackendError) -> grpc.Status:
        masked = self._backend.known_secrets.scrub(error.message.encode())
        status = status_pb2.Status(
            code=_STATUS.get(error.reason, grpc.StatusCode.INTERNAL).value[0],
            message=masked[:_MAX_MESSAGE_BYTES].decode(errors="ignore"),
        )
        facts = {"warning": " ".join(self._backend.warnings)} if self._backend.warnings else {}
        facts |= error.facts
        if isinstance(error, Unauthenticated) or self._name == "identify_caller":
            facts |= self._state.authenticator.sign_in_facts()
        status.details.add().Pack(
            error_details_pb2.ErrorInfo(reason=error.code, domain=ERROR_DOMAIN, metadata=facts)
        )
        return rpc_status.to_status(status)


def new_call(backend: Backend, caller: Caller, scope: str, deadline: float, pinned_project: str = "") -> Call:
    return Call(
        settings=backend.settings,
        caller=caller,
        scope=scope,
        deadline=deadline,
        validate=check_and_complete,
        pinned_project=pinned_project,
        _environments=backend.environments,
        projects=backend.projects,
        chats=backend.chats,
        model=backend.model,
    )


def _say_left_out(request: Any, response: Any, environment: str, note: str) -> None:
    """An answer about all spaces is not complete without those that could not be opened."""
    is_about_all_spaces = hasattr(request, "space") and not request.space
    if is_about_all_spaces and hasattr(response, "coverage"):
        gap = Gap(reason=GAP_REASON_UNAVAILABLE, subject=environment, detail=note)
        response.coverage.gaps.insert(0, gap)
        response.coverage.complete = False
    else:
        response.warnings.append(note)


def _public(error: BaseException, line: dict[str, object]) -> BackendError:
    if isinstance(error, BackendError):
        return error
    if isinstance(error, TimeoutError):
        return TimedOut("The call took too long. Try again, or ask for less.")
    line |= where_raised(error)
    return BackendError(f"The backend failed. Its log says where, under request id {line['request_id']}.")
