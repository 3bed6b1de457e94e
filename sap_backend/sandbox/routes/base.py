"""What the tenant's APIs have in common: access to spaces, refusals and the form of replies."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec
from starlette.responses import Response

from sap_backend.sandbox.behaviour import Behaviour
from sap_backend.sandbox.content import Content, Space
from sap_backend.sandbox.users import current_user

CLI_ROOT = "/dwaas-core/api/v1"
REST_ROOT = "/api/v1/datasphere"

_encode = msgspec.json.Encoder(decimal_format="number").encode


class Refusal(Exception):
    def __init__(self, status: int, message: str = "") -> None:
        super().__init__(message)
        self.status = status


@dataclass
class TenantState:
    content: Content
    behaviour: Behaviour

    def space(self, name: str) -> Space:
        if self._is_denied(name):
            raise Refusal(403, f"You are not a member of space {name}.")
        if name not in self.content.spaces:
            raise Refusal(self.behaviour.unknown_space_status, f"Space {name} is not available.")
        return self.content.spaces[name]

    def permitted_spaces(self) -> list[Space]:
        return [s for s in self.content.spaces.values() if not self._is_denied(s.name)]

    def _is_denied(self, space: str) -> bool:
        user = current_user.get()
        return space not in user.spaces if user else space in self.behaviour.denied_spaces


def json_reply(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(_encode(value), status, headers, media_type="application/json")


def refusal_reply(path: str, refusal: Refusal) -> Response:
    """No real error body of the CLI's routes is public. They vary here, so that clients go by the status."""
    message, status = str(refusal), refusal.status
    if not message:
        return Response(status_code=status)
    if path.startswith(f"{REST_ROOT}/consumption"):
        return json_reply({"error": {"code": str(status), "message": message}}, status)
    if status == 401:
        return Response(message, status, media_type="text/plain")
    if status == 403:
        return json_reply({"error": message}, status)
    return json_reply({"code": "RequestFailed", "message": message}, status)


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def whole_number(query: Mapping[str, str], name: str, default: int) -> int:
    text = query.get(name, str(default))
    if not text.isdecimal():
        raise Refusal(400, f"{name} must be a whole number.")
    return int(text)
