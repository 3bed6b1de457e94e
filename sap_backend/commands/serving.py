"""`serve`"""

import asyncio
import contextlib
import gc
import json
import os
import secrets
import signal
import sys
import threading
from collections.abc import Mapping

import structlog

from sap_backend.access.authenticator import open_authenticator
from sap_backend.domain.errors import BackendError, SetupRequired
from sap_backend.rpc.server import serve_grpc
from sap_backend.settings import load_settings
from sap_backend.settings.model import Settings
from sap_backend.startup.backend import Backend, open_backend


async def serve_shared(environ: Mapping[str, str]) -> None:
    """Serve the callers that the policy names, until SIGTERM or Ctrl-C."""
    stop = _stop_on_signals()
    settings = load_settings(environ)
    if not settings.policy_file:
        raise SetupRequired(
            "A shared backend needs to know its callers. Set DSP_POLICY_FILE, and create it with "
            "`datasphere-backend api-key NAME --environment DEV --space SPACE`."
        )
    async with (
        open_authenticator(settings) as authenticator,
        open_backend(settings) as backend,
        serve_grpc(backend, authenticator, shared=True) as addresses,
    ):
        structlog.get_logger().info(
            "serving",
            addresses=addresses,
            tls=_tls_mode(settings),
            environments=list(backend.environments),
        )
        await _serve_until(stop, backend)


async def serve_privately() -> None:
    """Serve the frontend that started us, until it closes our stdin or dies.

    It learns the address and a fresh token from our stdout, a pipe that no other user can read.
    """
    stop = _stop_on_signals()
    loop = asyncio.get_running_loop()

    def watch_stdin() -> None:
        while os.read(0, 1024):
            pass
        with contextlib.suppress(RuntimeError):  # The loop has ended already.
            loop.call_soon_threadsafe(stop.set)

    threading.Thread(target=watch_stdin, daemon=True).start()
    token = secrets.token_urlsafe(32)
    try:
        async with (
            open_backend(load_settings(os.environ)) as backend,
            open_authenticator(backend.settings, token) as authenticator,
            serve_grpc(backend, authenticator) as (address,),
        ):
            _tell_frontend(
                address=address,
                token=token,
                warnings=backend.warnings,
                sandbox=backend.settings.mock_mode,
                has_policy=bool(backend.settings.policy_file),
            )
            await _serve_until(stop, backend)
    except BackendError as error:
        _tell_frontend(error=error.message)


def _tls_mode(settings: Settings) -> str:
    if settings.tls_client_ca:
        return "mutual"
    return "on" if settings.tls_cert else "off"


def _tell_frontend(**facts: object) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), json.dumps(facts).encode() + b"\n")


async def _serve_until(stop: asyncio.Event, backend: Backend) -> None:
    for part, fault in backend.settings.faults.items():
        structlog.get_logger().error("part cannot be used", part=part, cause=fault)
    # Threads that read or fill the index must hand the interpreter back to waiting calls quickly.
    sys.setswitchinterval(0.001)
    # A large answer makes many short-lived objects, and at the default the collector takes half of its time.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
    for tenant in backend.tenants.values():
        tenant.connection.pool.grow()
    await stop.wait()


def _stop_on_signals() -> asyncio.Event:
    stop = asyncio.Event()
    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
    return stop
