"""What `tasks replication-flows status` says of a flow's objects.

SAP does not publish the answer. `datasets` and `lastTransferAt` are from another tool's code, the other keys and the
words for states are inferred from the monitor's. So a state that fits no known word is never taken for a good one.
"""

import enum
import re
from datetime import datetime

import msgspec

from sap_backend.plumbing.json_answers import decode
from sap_backend.sap.repository import Repository


class Phase(enum.Enum):
    """Each with the words that tell it. The first that fits counts, as in DELTA_FAILED."""

    FAILED = "FAIL|ERROR"
    PAUSED = "PAUS|SUSPEND|STOP"
    UNKNOWN = "RETRY"
    INITIAL = "INITIAL|CREATED|PENDING"
    DELTA = "DELTA|^ACTIVE$"
    DONE = "COMPLETED"


class ReplicatedObject(msgspec.Struct, frozen=True, rename="camel"):
    target: str | None = None
    state: str | None = None
    status: str | None = None
    last_transfer_at: datetime | None = None

    @property
    def word(self) -> str:
        return (self.state or self.status or "")[:60]

    @property
    def phase(self) -> Phase:
        return next((phase for phase in Phase if re.search(phase.value, self.word.upper())), Phase.UNKNOWN)


class _Status(msgspec.Struct):
    datasets: list[ReplicatedObject]


_STATUS = msgspec.json.Decoder(_Status)


async def replicated_objects(repository: Repository, space: str, name: str) -> list[ReplicatedObject]:
    """Raises: BackendError"""
    body = await repository.replication_status(space, name)
    status: _Status = decode(body, f"the status of {name} in {space}", _STATUS)
    return status.datasets
