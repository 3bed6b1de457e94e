"""Whoever keeps a record of what the index learns."""

from collections.abc import Collection, Sequence
from typing import Protocol

from sap_backend.domain.object_types import ObjectKind
from sap_backend.sources.source import Fetched


class Observer(Protocol):
    """It is called in the index's writing thread, before the index commits. If it raises, the index keeps nothing.

    So it never lacks what the index has, but may be told the same twice.
    """

    def read(self, batch: Sequence[Fetched]) -> None:
        """Definitions that were read. One that was read by name may lack what only a listing tells."""

    def listed(self, space: str, types: Sequence[ObjectKind], names: Collection[str], at: float) -> None:
        """At that time the space held exactly these objects of these types, delta twins aside."""

    def vanished(self, space: str, names: Sequence[str], at: float) -> None:
        """Indexed objects that were deleted. Those that the SAP user may no longer see are not told of."""
