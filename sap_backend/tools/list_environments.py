"""The environments that the caller may read, and which parts of the backend are down."""

import time

from datasphere_api.v1 import catalog_pb2 as pb
from datasphere_api.v1.common_pb2 import Environment
from sap_backend.domain.errors import SetupRequired
from sap_backend.settings.model import AGENTS
from sap_backend.tools.call import Call


async def list_environments(request: pb.ListEnvironmentsRequest, call: Call) -> pb.ListEnvironmentsResponse:
    response = pb.ListEnvironmentsResponse()
    for environment in call.usable_environments():
        try:
            checked = await environment.indexed_spaces()
        except SetupRequired as fault:
            checked = {}
            response.warnings.append(f"{environment.name}: {fault.message}")
        response.items.add(
            environment=Environment.Value(f"ENVIRONMENT_{environment.name}"),
            all_spaces=environment.readable_spaces is None,
            spaces=sorted(environment.readable_spaces or ()),
            spaces_backend=environment.spaces_backend,
            indexed_spaces=len(checked),
            index_age_seconds=round(time.time() - min(checked.values())) if checked else None,
        )
    for part, cause in call.settings.faults.items():
        if part == AGENTS or call.may_use(part):
            response.warnings.append(f"{part} cannot be used. {cause}")
    if cause := call.projects.folder_fault():
        response.warnings.append(f"Projects cannot be used. {cause}")
    if not (call.settings.tenants or call.settings.mock_mode or call.settings.files_dir):
        response.warnings.append(
            "No environment is set up. Run `datasphere-backend doctor`, name your exports with --files, "
            "or set DSP_MOCK_MODE=true for the sandbox."
        )
    return response
