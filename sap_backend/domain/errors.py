"""The backend's errors: one class for each public reason that it raises."""

from typing import ClassVar

from datasphere_api.errors import CallError
from datasphere_api.v1 import errors_pb2 as pb


class BackendError(CallError):
    REASON: ClassVar[pb.ErrorReason.ValueType] = pb.ERROR_REASON_INTERNAL

    def __init__(self, message: str) -> None:
        super().__init__(self.REASON, message)


class InvalidArgument(BackendError):
    REASON = pb.ERROR_REASON_INVALID_ARGUMENT


class NotFound(BackendError):
    REASON = pb.ERROR_REASON_NOT_FOUND


class PermissionDenied(BackendError):
    REASON = pb.ERROR_REASON_PERMISSION_DENIED


class SignInFailed(BackendError):
    REASON = pb.ERROR_REASON_AUTHENTICATION_FAILED


class SignInRequired(SignInFailed):
    """The caller has no working link to their own SAP account."""

    REASON = pb.ERROR_REASON_SIGN_IN_REQUIRED

    def __init__(self, environment: str, cause: str = "", advice: str = "") -> None:
        advice = advice or f"Call link_account with environment={environment}."
        parts = [f"This needs your own SAP account in {environment}.", cause, advice]
        super().__init__(" ".join(part for part in parts if part))
        self.environment = environment
        self.cause = cause


class Unauthenticated(BackendError):
    REASON = pb.ERROR_REASON_UNAUTHENTICATED


class NotConfigured(BackendError):
    REASON = pb.ERROR_REASON_ENVIRONMENT_NOT_CONFIGURED


class RateLimited(BackendError):
    REASON = pb.ERROR_REASON_RATE_LIMITED


class TimedOut(BackendError):
    REASON = pb.ERROR_REASON_TIMEOUT


class TooLarge(BackendError):
    REASON = pb.ERROR_REASON_RESPONSE_TOO_LARGE


class UpstreamError(BackendError):
    REASON = pb.ERROR_REASON_UPSTREAM_ERROR

    tenant_text = ""
    """What the tenant said, for telling known causes apart. It may hold anything, so it is never shown."""
    support_note = ""
    """The end of the message: a sentence with SAP's correlation id, if there was one."""


class Rejected(UpstreamError):
    """The tenant answered 400: it will never accept this request."""


class Malformed(UpstreamError):
    """The tenant's answer starts as JSON but cannot be parsed."""


class Unsupported(BackendError):
    REASON = pb.ERROR_REASON_UNSUPPORTED_CAPABILITY


class SetupRequired(BackendError):
    REASON = pb.ERROR_REASON_SETUP_REQUIRED
