"""A stand-in Datasphere tenant, which mock mode serves and the tests run against."""

from sap_backend.sandbox.behaviour import Behaviour
from sap_backend.sandbox.company import company
from sap_backend.sandbox.content import Content, StoredObject
from sap_backend.sandbox.serving import ServedTenant, serve_tenant
from sap_backend.sandbox.task_runs import TaskRun
from sap_backend.sandbox.tenant import RecordedRequest, SandboxTenant

__all__ = [
    "Behaviour",
    "Content",
    "RecordedRequest",
    "SandboxTenant",
    "ServedTenant",
    "StoredObject",
    "TaskRun",
    "builders",
    "company",
    "serve_tenant",
]
