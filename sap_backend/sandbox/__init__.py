"""A stand-in Datasphere tenant, which mock mode serves and the tests run against."""

from sap_backend.sandbox.behaviour import Behaviour
from sap_backend.sandbox.company import company
from sap_backend.sandbox.content import Content, StoredObject
from sap_backend.sandbox.serving import ServedTenant, serve_tenant
from sap_backend.sandbox.task_runs import TaskRun
from sap_backend.sandbox.tenant import RecordedRequest, SandboxTenant
from sap_backend.sandbox.users import SandboxUser, company_users

__all__ = [
    "Behaviour",
    "Content",
    "RecordedRequest",
    "SandboxTenant",
    "SandboxUser",
    "ServedTenant",
    "StoredObject",
    "TaskRun",
    "builders",
    "company",
    "company_users",
    "serve_tenant",
]
