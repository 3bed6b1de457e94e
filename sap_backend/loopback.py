"""Serve an ASGI app on loopback inside the running event loop."""

import asyncio
import contextlib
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
    app: ASGIApp, *, tls: ssl.SSLContext | None = None, port: int = 0
) -> AsyncIterator[int]:
    """Yield the port that `app` listens on.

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
    with socket.create_server(("127.0.0.1", port)) as listener:
        # Accepted sockets inherit this. Without it a reply's body waits 40 ms behind its headers.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server.lifespan = config.lifespan_class(config)
        await server.startup([listener])
        try:
            yield listener.getsockname()[1]
        finally:
            for listening in server.servers:
                listening.close()
            for connection in list(server.server_state.connections):
                connection.transport.abort()
            requests = list(server.server_state.tasks)
            for request in requests:
                request.cancel()
            await asyncio.gather(*requests, asyncio.sleep(0), return_exceptions=True)
