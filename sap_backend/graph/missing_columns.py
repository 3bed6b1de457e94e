"""Whether a column that a definition names exists."""

from collections.abc import Iterable, Mapping

from datasphere_api.v1.common_pb2 import GAP_REASON_UNRESOLVED_COLUMN
from sap_backend.index.records import StoredColumnLink
from sap_backend.index.view import IndexView
from sap_backend.lineage.model import Shape


class KnownColumns:
    def __init__(self, shapes: Mapping[str, Shape]) -> None:
        # A query names an association as it names a column.
        self._names = {
            node: {column.name for column in shape.columns} | {other.name for other in shape.associations}
            for node, shape in shapes.items()
            if shape.columns
        }

    def lacks(self, node: str, column: str) -> bool:
        """False too if the object's columns are not known, as for a flow or something outside the tenant."""
        return bool(column) and node in self._names and column not in self._names[node]

    def lacking_ends(self, link: StoredColumnLink) -> list[tuple[str, str]]:
        """The columns that a link names in other objects than its owner, and that those lack."""
        ends = ((link.referenced, link.referenced_column), (link.dependent, link.dependent_column))
        return [(node, column) for node, column in ends if node != link.owner and self.lacks(node, column)]


def report_missing_columns(view: IndexView, links: Iterable[StoredColumnLink]) -> None:
    """Gaps for columns that these links read and their indexed objects lack."""
    links = list(links)
    known = KnownColumns(view.shapes(list({link.referenced for link in links})))
    for link in links:
        if known.lacks(link.referenced, link.referenced_column):
            entries = view.stored_entries([link.owner, link.referenced])
            if view.is_current(entries[link.referenced], entries[link.owner].checked_at):
                detail = f"It names {link.referenced_column}, a column that {link.referenced} does not have."
                view.gap(GAP_REASON_UNRESOLVED_COLUMN, link.owner, detail)
