"""Ways for a request to go wrong, for `FaultyTenant.inject`."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response, StreamingResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sap_backend.sandbox.tenant import LOGIN_PAGE, SandboxTenant

Fault = Callable[[ASGIApp], ASGIApp]
"""Takes the app that would have answered, and gives the one that does."""

_CHUNK = 1 << 16


@dataclass
class _Injection:
    match: str
    fault: Fault
    times: int | None


class FaultyTenant(SandboxTenant):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self._injections = []

    def inject(self, match: str, fault: Fault, times: int | None = 1) -> None:
        """Spoil the next `times` requests (None: all) whose path contains `match`. Older faults go first."""
        self._injections.append(_Injection(match, fault, times))

    def clear_faults(self) -> None:
        self._injections.clear()

    def app_for(self, path):
        usual = super().app_for(path)
        for injection in self._injections:
            if injection.match in path and injection.times != 0:
                injection.times = injection.times and injection.times - 1
                return injection.fault(usual)
        return usual


def status(code: int, body: object = None, headers: Mapping[str, str] | None = None) -> Fault:
    """Answer with `code`. A body that is neither bytes nor text is sent as JSON."""
    if isinstance(body, bytes | str):
        return lambda _: Response(body, code, headers, media_type="application/json")
    content = {"code": "InjectedFault", "message": "The request failed."} if body is None else body
    return lambda _: JSONResponse(content, code, headers)


def login_page(code: int = 200) -> Fault:
    return lambda _: HTMLResponse(LOGIN_PAGE, code)


def empty(code: int = 200) -> Fault:
    return lambda _: Response(status_code=code)


def redirect(location: str, code: int = 302) -> Fault:
    return lambda _: RedirectResponse(location, code)


def echo_authorization(code: int = 500) -> Fault:
    """Quote the request's credential back, as a careless proxy does."""

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        message = f"Failed with Authorization: {Headers(scope=scope).get('authorization')}"
        await JSONResponse({"code": "Echo", "message": message}, code)(scope, receive, send)

    return lambda _: app


def oversized(size: int = 26 << 20, *, declare_length: bool = False) -> Fault:
    """Send valid JSON of `size` bytes, without ever holding it."""
    head, tail = b'{"padding":"', b'"}'

    async def chunks() -> AsyncIterator[bytes]:
        yield head
        for left in range(size - len(head) - len(tail), 0, -_CHUNK):
            yield b"x" * min(left, _CHUNK)
            await asyncio.sleep(0)  # Lets the server notice a client that has stopped reading.
        yield tail

    headers = {"content-length": str(size)} if declare_length else None
    return lambda _: StreamingResponse(chunks(), headers=headers, media_type="application/json")


def stall(until: asyncio.Event | None = None, *, reached: asyncio.Event | None = None) -> Fault:
    """Send nothing until the client hangs up, or answer as usual once `until` is set.

    `reached` is set when a request is being held.
    """

    def fault(usual: ASGIApp) -> ASGIApp:
        async def app(scope: Scope, receive: Receive, send: Send) -> None:
            if reached:
                reached.set()
            if until:
                await until.wait()
                await usual(scope, receive, send)
            else:
                await _disconnect(receive)

        return app

    return fault


def cut_mid_body() -> Fault:
    """Send half of the usual body, then close the connection."""
    return _half_body(then_stall=False)


def stall_mid_body() -> Fault:
    """Send half of the usual body, then nothing until the client hangs up."""
    return _half_body(then_stall=True)


def _half_body(*, then_stall: bool) -> Fault:
    def fault(usual: ASGIApp) -> ASGIApp:
        async def app(scope: Scope, receive: Receive, send: Send) -> None:
            async def send_half(message: Message) -> None:
                if body := message.get("body"):
                    message = {**message, "body": body[: len(body) // 2], "more_body": True}
                await send(message)

            await usual(scope, receive, send_half)
            if then_stall:
                await _disconnect(receive)

        return app

    return fault


async def _disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
