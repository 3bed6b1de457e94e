"""Serve an ASGI app on loopback inside the running event loop."""

import asyncio
import contextlib
import errno
import socket
import ssl
from collections.abc import AsyncIterator, Iterator

import uvicorn
from starlette.types import ASGIApp


class _EmbeddedServer(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # Signals belong to the process that embeds us.


@contextlib.asynccontextmanager
async def serve_on_loopback(
    app: ASGIApp, *, tls: ssl.SSLContext | None = None, port: int = 0, ipv6: bool = False
) -> AsyncIterator[int]:
    """Yield the port that `app` listens on, at 127.0.0.1 and with `ipv6` also at ::1, where that exists.

    Raises:
        OSError: `port` is taken.
    """
    config = uvicorn.Config(
        app,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        # Longer than any client's idle limit, so that we never close a connection as it is reused.
        timeout_keep_alive=600,
    )
    config.load()
    config.ssl = tls
    server = _EmbeddedServer(config)
    with contextlib.ExitStack() as sockets:
        listeners = [sockets.enter_context(socket.create_server(("127.0.0.1", port)))]
        port = listeners[0].getsockname()[1]
        if ipv6:
            try:
                listeners.append(
                    sockets.enter_context(socket.create_server(("::1", port), family=socket.AF_INET6))
                )
            except OSError as error:
                if error.errno in (errno.EADDRINUSE, errno.EACCES):
                    raise
        for listener in listeners:
            # Accepted sockets inherit this. Without it a reply's body waits 40 ms behind its headers.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server.lifespan = config.lifespan_class(config)
        await server.startup(listeners)
        try:
            yield port
        finally:
            for listening in server.servers:
                listening.close()
            for connection in list(server.server_state.connections):
                connection.transport.abort()
            requests = list(server.server_state.tasks)
            for request in requests:
                request.cancel()
            await asyncio.gather(*requests, asyncio.sleep(0), return_exceptions=True)
