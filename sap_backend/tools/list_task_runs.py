"""One object's runs, live."""

from datasphere_api.v1 import operations_pb2 as pb
from sap_backend.domain.ids import object_id
from sap_backend.graph.paging import page_of
from sap_backend.runs.loads import as_message
from sap_backend.tools.call import Call

_NO_RUNS = "No run is on record. The tenant deletes old logs."


async def list_task_runs(request: pb.ListTaskRunsRequest, call: Call) -> pb.ListTaskRunsResponse:
    space, name = request.space, request.technical_name
    environment = call.environment(request.environment, space)
    runs = (await environment.live(space).task_logs.history(space, name)).runs
    if not runs:  # A mistyped name has no runs either.
        await environment.ask(lambda view: view.root(space, name, request.object_type))
    return page_of(
        runs,
        request,
        lambda shown, page: pb.ListTaskRunsResponse(
            items=[as_message(run, object_id(space, name)) for run in shown],
            page=page,
            warnings=[] if runs else [_NO_RUNS],
        ),
    )
