"""One run with its steps and messages, live."""

from collections.abc import Sequence

from datasphere_api.v1 import operations_pb2 as pb
from datasphere_api.v1.common_pb2 import Page
from sap_backend.domain.times import in_utc, iso
from sap_backend.graph.paging import page_of
from sap_backend.runs.loads import RunTree, as_message
from sap_backend.runs.log_reader import LogReader
from sap_backend.sap.task_logs import FAILED, LogLine
from sap_backend.tools.call import Call


async def get_task_run(request: pb.GetTaskRunRequest, call: Call) -> pb.GetTaskRunResponse:
    environment = call.environment(request.environment, request.space)
    run = await environment.live(request.space).task_logs.details(request.space, request.log_id)
    # Log ids are unique in a tenant, not in a space.
    environment.check_readable(run.space_id or request.space)
    reader = LogReader(environment)
    top = await reader.read_tree(request.space, run)

    def build(shown: Sequence[tuple[RunTree, RunTree] | LogLine], page: Page) -> pb.GetTaskRunResponse:
        response = pb.GetTaskRunResponse(
            run=as_message(run, top.id),
            failed=bool(top.failed_steps()),
            page=page,
            coverage=reader.coverage(),
        )
        for entry in shown:
            if isinstance(entry, LogLine):
                logged = iso(in_utc(entry.timestamp)) if entry.timestamp else None
                response.messages.add(severity=entry.severity or "", text=entry.safe_text, time=logged)
            else:
                step, parent = entry
                response.steps.append(as_message(step.run, step.id))
                response.steps[-1].parent_log_id = parent.run.log_id or 0
                response.steps[-1].error = step.run.error if step.run.status == FAILED else ""
        return response

    entries: list[tuple[RunTree, RunTree] | LogLine] = [*top.descendants(), *(top.run.messages or ())]
    return page_of(entries, request, build)
