"""describe_object"""

from collections.abc import Sequence

from datasphere_api.v1 import lineage_pb2 as pb
from datasphere_api.v1.common_pb2 import Page
from sap_backend.answers.paging import page_of
from sap_backend.index.records import Details
from sap_backend.index.view import IndexView, StoredLink
from sap_backend.lineage.model import Column, Shape


def answer(request: pb.DescribeObjectRequest, view: IndexView) -> pb.DescribeObjectResponse:
    root = view.root(request.space, request.technical_name, request.object_type)
    view.require_consulted([root.id])
    view.report_blind_spots([root], lambda *_: True)
    shape = view.shapes([root.id]).get(root.id, Shape())
    formulas = dict(view.details([root.id]).get(root.id, Details()).formulas)
    links = {
        (link.dependent != root.id, link.dependent, link.referenced, link.kind): link
        for link in view.links("id", [root.id])
        if view.visible(link.referenced) and view.visible(link.dependent)
    }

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
            keys=[column.name for column in columns if column.key],
            measures=[column.name for column in columns if column.measure],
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
        )

    ordered = sorted(links.values(), key=lambda link: link.dependent != root.id)
    entries: list[StoredLink | Column] = [*ordered, *shape.columns]
    return page_of(entries, request, build)
