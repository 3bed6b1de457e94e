"""Rows of any exposed view or model, for someone who reads as themselves."""

from datasphere_api.v1 import accounts_pb2 as pb
from datasphere_api.v1.runtime_pb2 import QuerySmartTableRequest
from sap_backend.domain.errors import NotFound, Unsupported
from sap_backend.projects import queries
from sap_backend.projects.access import ProjectAccess
from sap_backend.projects.catalog import Project
from sap_backend.projects.project_files import ProjectFile, TableEntry
from sap_backend.projects.tables import SEE_PROJECTS, UnknownName
from sap_backend.tools.call import Call


async def query_data(request: pb.QueryDataRequest, call: Call) -> pb.QueryDataResponse:
    environment = call.environment(request.environment, request.space)
    environment.require_tenant()
    if not environment.settings.rows:
        raise Unsupported(
            f"query_data is off for {environment.name}. The backend's operator turns it on with "
            f"DSP_{environment.name}_ROWS=true."
        )
    # A project of one table and no rules, so that SAP's own rights alone decide.
    table = TableEntry.model_construct(name=request.table)
    file = ProjectFile.model_construct(
        environment=environment.name, space=request.space, read_as="caller", tables=(table,)
    )
    access = ProjectAccess(call, Project("", file), frozenset())
    try:
        rows = await queries.query(access, QuerySmartTableRequest.FromString(request.SerializeToString()))
    except NotFound:
        raise NotFound(
            f"{request.space} has no deployed analytic model or exposed view {request.table}. "
            "Tables cannot be read, and names are case-sensitive."
        ) from None
    except UnknownName as error:
        raise UnknownName(error.message.replace(SEE_PROJECTS, "See describe_object.")) from None
    return pb.QueryDataResponse.FromString(rows.SerializeToString())
