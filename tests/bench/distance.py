"""A tenant 40 ms away. The delay is added to TCP, so that handshakes cost what they really do."""

import asyncio
import contextlib
import time

from tests.support.rig import serving

ROUND_TRIP_MS = 40
_ONE_WAY = ROUND_TRIP_MS / 2000


async def _carry(reader, writer, not_before):
    in_flight = asyncio.Queue()

    async def take():
        with contextlib.suppress(OSError):
            while chunk := await reader.read(1 << 20):
                in_flight.put_nowait((max(time.monotonic(), not_before) + _ONE_WAY, chunk))
        in_flight.put_nowait((0, b""))

    taking = asyncio.create_task(take())
    try:
        while (packet := await in_flight.get())[1]:
            # The loop's timer rounds up to a millisecond, which would lengthen the round trip.
            await asyncio.sleep(packet[0] - time.monotonic() - 0.0005)
            writer.write(packet[1])
    finally:
        taking.cancel()
        writer.close()


@contextlib.asynccontextmanager
async def _delayed(port):
    connections = set()

    async def connect(client_reader, client_writer):
        connections.add(asyncio.current_task())
        established = time.monotonic() + 2 * _ONE_WAY  # TCP's own handshake.
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.gather(_carry(client_reader, writer, established), _carry(reader, client_writer, 0))

    server = await asyncio.start_server(connect, "127.0.0.1", 0)
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        server.close()
        for connection in connections:
            connection.cancel()


@contextlib.asynccontextmanager
async def serving_far_away(folder, **tenants):
    """Like `serving`."""
    async with serving(folder, **tenants) as settings, contextlib.AsyncExitStack() as stack:
        for name in tenants:
            near = settings[f"DSP_{name}_BASE_URL"]
            far = (
                f"https://127.0.0.1:{await stack.enter_async_context(_delayed(int(near.rpartition(':')[2])))}"
            )
            settings = {key: value.replace(near, far) for key, value in settings.items()}
        yield settings
