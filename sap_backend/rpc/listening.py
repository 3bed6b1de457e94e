"""Where the gRPC server listens, and with what protection."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import grpc
from filelock import FileLock, Timeout

from datasphere_api.addresses import stays_on_this_machine
from sap_backend.domain.errors import SetupRequired
from sap_backend.plumbing.files import read_text
from sap_backend.settings import Settings

_UNIX = "unix:"


def server_tls(settings: Settings) -> grpc.ServerCredentials | None:
    if not (settings.tls_cert and settings.tls_key):
        if settings.tls_cert or settings.tls_key or settings.tls_client_ca:
            raise SetupRequired("TLS needs both DSP_TLS_CERT and DSP_TLS_KEY.")
        return None
    pair = (
        read_text(settings.tls_key, "DSP_TLS_KEY").encode(),
        read_text(settings.tls_cert, "DSP_TLS_CERT").encode(),
    )
    clients = (
        read_text(settings.tls_client_ca, "DSP_TLS_CLIENT_CA").encode() if settings.tls_client_ca else None
    )
    return grpc.ssl_server_credentials([pair], clients, require_client_auth=clients is not None)


@contextlib.contextmanager
def listening(server: grpc.aio.Server, address: str, tls: grpc.ServerCredentials | None) -> Iterator[str]:
    """Yield the address as bound. A Unix socket never uses TLS.

    Raises:
        SetupRequired
    """
    if not tls and not stays_on_this_machine(address):
        raise SetupRequired(f"Listening on {address} needs TLS. Set DSP_TLS_CERT and DSP_TLS_KEY.")
    with contextlib.ExitStack() as stack:
        try:
            if address.startswith(_UNIX):
                path = Path(address.removeprefix(_UNIX).removeprefix("//"))
                # gRPC would take over the socket of a running server in silence.
                stack.enter_context(FileLock(f"{path}.lock", timeout=0))
                server.add_insecure_port(address)
                path.chmod(0o660)  # For a frontend under another user of our group.
            else:
                port = server.add_secure_port(address, tls) if tls else server.add_insecure_port(address)
                address = f"{address.rpartition(':')[0]}:{port}"
        except Timeout:
            raise SetupRequired(f"Another backend is listening on {address}.") from None
        except (RuntimeError, OSError):
            raise SetupRequired(
                f"Cannot listen on {address}. It may be in use or too long a path"
                + (", or DSP_TLS_CERT and DSP_TLS_KEY may not be a PEM pair." if tls else ".")
            ) from None
        yield address
