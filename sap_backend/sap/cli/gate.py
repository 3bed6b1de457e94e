"""What the CLI takes for the tenant: a loopback server that notes requests and forwards none.

The backend sends a noted request itself, through the tenant client. So the CLI sees no credential, no
redirect, no 401 and no tenant data, and a worker is free again before the tenant has answered.
"""

import contextlib
import re
import secrets
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from urllib.parse import unquote

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from sap_backend.plumbing.loopback import serve_on_loopback

DISCOVERY_PATH = "/dwaas-core/api/v1/discovery"

_CLI_ROOT = re.compile(r"/dwaas-core/api/v\d+/[!-~]+")
# The CLI chooses the representation. Nothing else that it sends is passed on.
_KEPT_HEADERS = (b"accept",)


@dataclass(frozen=True, slots=True)
class PlannedRequest:
    target: str
    headers: dict[str, str]


@dataclass
class CommandLog:
    """What one command asked for."""

    discovery: bytes
    requests: list[PlannedRequest] = field(default_factory=list)
    refused: bool = False


class Gate:
    def __init__(self) -> None:
        self.url = ""
        self._command_logs: dict[bytes, CommandLog] = {}

    @staticmethod
    def new_pass() -> str:
        return secrets.token_urlsafe(32)

    @contextlib.contextmanager
    def admit(self, gate_pass: str, discovery: bytes) -> Iterator[CommandLog]:
        """Honour a pass for the length of one command."""
        credential = f"Bearer {gate_pass}".encode()
        self._command_logs[credential] = CommandLog(discovery)
        try:
            yield self._command_logs[credential]
        finally:
            del self._command_logs[credential]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._answer(scope)(scope, receive, send)

    def _answer(self, scope: Scope) -> Response:
        headers = dict(scope["headers"])
        command_log = self._command_logs.get(headers.get(b"authorization", b""))
        path = scope["raw_path"].decode("latin-1")
        if not command_log or scope["method"] != "GET" or not _under_cli_root(path):
            if command_log:
                command_log.refused = True
            # Never 401: that sends the CLI to SAP's own hosts, or to a prompt.
            return Response(status_code=403)
        if path == DISCOVERY_PATH:
            return Response(command_log.discovery, media_type="application/json")
        query = scope["query_string"].decode("latin-1")
        kept = {name.decode(): headers[name].decode("latin-1") for name in _KEPT_HEADERS if name in headers}
        command_log.requests.append(PlannedRequest(f"{path}?{query}" if query else path, kept))
        return Response(status_code=204)


def _under_cli_root(path: str) -> bool:
    steps = re.split(r"[/\\;]", unquote(path))
    return bool(_CLI_ROOT.fullmatch(path)) and "#" not in path and not {".", ".."} & set(steps)


@contextlib.asynccontextmanager
async def open_gate() -> AsyncIterator[Gate]:
    gate = Gate()
    async with serve_on_loopback(gate) as port:
        gate.url = f"http://127.0.0.1:{port}"
        yield gate
