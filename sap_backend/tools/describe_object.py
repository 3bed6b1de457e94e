"""One object's columns, formulas, sources and targets."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate

from datasphere_api.v1 import lineage_pb2 as pb
from datasphere_api.v1.common_pb2 import Page
from datasphere_api.v1.graph_pb2 import EDGE_KIND_WRITTEN_BY
from sap_backend.graph.missing_columns import report_missing_columns
from sap_backend.graph.paging import page_of
from sap_backend.graph.walks import require_upstream_of
from sap_backend.index.records import Details, StoredLink
from sap_backend.index.view import IndexView
from sap_backend.lineage.model import Column, Shape
from sap_backend.tools.call import Call

# Keys and measures are on every page, so they must leave room for the page itself.
_NAME_LIST_BYTES = 10_000


async def describe_object(request: pb.DescribeObjectRequest, call: Call) -> pb.DescribeObjectResponse:
    environment = call.environment(request.environment, request.space)
    return await environment.ask(partial(_answer, request), request.refresh)


def _answer(request: pb.DescribeObjectRequest, view: IndexView) -> pb.DescribeObjectResponse:
    root = view.root(request.space, request.technical_name, request.object_type)
    require_upstream_of(view, [root.id])
    view.require_consulted([root.id])
    view.report_blind_spots([root], lambda *_: True)
    shape = view.shapes([root.id]).get(root.id, Shape())
    formulas = dict(view.details([root.id]).get(root.id, Details()).formulas)
    # A flow fills a delta-capture table through its twin.
    writers = [
        link._replace(dependent=root.id)
        for link in view.links(
            "dependent", [root.id, *shape.delta_twins], lambda link: link.kind == EDGE_KIND_WRITTEN_BY
        )
    ]
    links = {
        (link.dependent, link.referenced, link.kind): link for link in view.links("id", [root.id]) + writers
    }
    shown_nodes = {root.id, *(link.referenced for link in links.values())}
    report_missing_columns(
        view, (link for link in view.column_links("id", [root.id]) if link.referenced in shown_nodes)
    )
    warnings = view.warnings()
    keys = _bounded("keys", [column.name for column in shape.columns if column.key], warnings)
    measures = _bounded("measures", [column.name for column in shape.columns if column.measure], warnings)

    def build(shown: Sequence[StoredLink | Column], page: Page) -> pb.DescribeObjectResponse:
        columns = [entry for entry in shown if isinstance(entry, Column)]
        references = [entry for entry in shown if isinstance(entry, StoredLink)]
        return pb.DescribeObjectResponse(
            id=root.id,
            object_type=root.type,
            business_name=shape.label,
            variant=shape.variant,
            semantic_usage=shape.semantic_usage,
            exposed=shape.exposed,
            status=root.status,
            keys=keys,
            measures=measures,
            parameters=[
                pb.ParameterInfo(name=p.name, label=p.label, type=p.type, default=p.default)
                for p in shape.parameters
            ],
            sources=[
                pb.Reference(id=r.referenced, kind=r.kind) for r in references if r.dependent == root.id
            ],
            targets=[pb.Reference(id=r.dependent, kind=r.kind) for r in references if r.dependent != root.id],
            columns=[
                pb.ColumnInfo(
                    name=column.name,
                    label="" if column.label == column.name else column.label,
                    type=column.type,
                    key=column.key,
                    measure=column.measure,
                    aggregation=column.aggregation,
                    formula=formulas.get(column.name, ""),
                )
                for column in columns
            ],
            total_columns=len(shape.columns),
            page=page,
            coverage=view.coverage(),
            warnings=warnings,
        )

    ordered = sorted(links.values(), key=lambda link: link.dependent != root.id)
    entries: list[StoredLink | Column] = [*ordered, *shape.columns]
    return page_of(entries, request, build)


def _bounded(field: str, names: list[str], warnings: list[str]) -> list[str]:
    sizes = accumulate(len(name.encode()) + len('"", ') for name in names)
    fitting = sum(size <= _NAME_LIST_BYTES for size in sizes)
    if fitting < len(names):
        warnings.append(
            f"{field} holds the first {fitting} of {len(names)}. The pages of columns mark them all."
        )
    return names[:fitting]
