"""The one error that crosses the contract."""

from datasphere_api.plain import spell
from datasphere_api.v1.errors_pb2 import ErrorReason


class CallError(Exception):
    """A failure with a public reason. The message is ours, never upstream text, and says what to do next."""

    def __init__(
        self, reason: ErrorReason.ValueType, message: str, facts: dict[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message
        self.facts = facts or {}
        """The metadata of its ErrorInfo."""

    @property
    def code(self) -> str:
        return spell(ErrorReason, self.reason)
