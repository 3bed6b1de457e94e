"""The contract's services and RPCs, for code that treats them all alike."""

import re
from collections.abc import Iterator

from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor

from datasphere_api.v1 import (
    accounts_pb2,
    answers_pb2,
    callers_pb2,
    catalog_pb2,
    changes_pb2,
    lineage_pb2,
    operations_pb2,
    review_pb2,
    runtime_pb2,
)

SERVICES: tuple[ServiceDescriptor, ...] = tuple(
    service
    for module in (
        catalog_pb2,
        answers_pb2,
        lineage_pb2,
        operations_pb2,
        review_pb2,
        changes_pb2,
        runtime_pb2,
        accounts_pb2,
        callers_pb2,
    )
    for service in module.DESCRIPTOR.services_by_name.values()
)

MAX_MESSAGE_BYTES = 32 * 1024 * 1024
"""Room for the largest answer that the backend accepts from a tenant."""

NO_CALLER = "none"
"""The scope of RPCs that a frontend makes for a browser, which has no credential."""

REQUEST_ID_KEY = "x-request-id"
PROJECT_KEY = "x-project-id"
"""Pins one project. Its value is percent-encoded."""
ERROR_DOMAIN = "datasphere-mcp"


def methods() -> Iterator[MethodDescriptor]:
    for service in SERVICES:
        yield from service.methods


def snake_case(name: str) -> str:
    """Turns an RPC's name into the name of its tool, and of the backend method that serves it."""
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()
