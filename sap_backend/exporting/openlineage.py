"""Datasets, jobs and column lineage as OpenLineage's static events, which describe a design and not a run.

A table, view or model is a dataset. Whatever has sources is a job too: a view is the job that makes itself.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from typing import Any

from openlineage.client import event_v2 as ol
from openlineage.client import facet_v2 as facets
from openlineage.client.generated import column_lineage_dataset as columns
from openlineage.client.serde import Serde

from datasphere_api.plain import spell
from datasphere_api.v1 import common_pb2
from datasphere_api.v1 import graph_pb2 as pb
from sap_backend.domain.ids import is_external, split_id
from sap_backend.domain.object_types import FLOW_TYPES, TABLE_TYPES
from sap_backend.graph.column_walks import ALL_COLUMNS, is_between_measures, shaped_columns
from sap_backend.index.records import IndexEntry, StoredColumnLink, StoredLink
from sap_backend.index.stored_links import is_in_saved_version
from sap_backend.index.view import IndexView
from sap_backend.lineage.model import Shape

_ONLY_JOBS = (*FLOW_TYPES, common_pb2.OBJECT_TYPE_TASK_CHAINS)
_CARRY_NO_DATA = (pb.EDGE_KIND_ASSOCIATION, pb.EDGE_KIND_RUNS)
_INDIRECT = {
    pb.COLUMN_USE_FILTER: "FILTER",
    pb.COLUMN_USE_ACCESS_CONTROL: "FILTER",
    pb.COLUMN_USE_JOIN: "JOIN",
    pb.COLUMN_USE_GROUP: "GROUP_BY",
}
_AGGREGATE = re.compile(r"\b(SUM|AVG|MIN|MAX|COUNT|MEDIAN|STDDEV|VAR|STRING_AGG)\s*\(", re.IGNORECASE)


class OpenLineageEvents:
    """SALES:V is the dataset `SALES.V` in `namespace`. A source system's table is in a namespace below that."""

    def __init__(self, namespace: str, event_time: str) -> None:
        self._namespace = namespace
        self._event_time = event_time
        facets.set_producer(f"pkg:pypi/datasphere-mcp@{version('datasphere-mcp')}")

    def of_space(self, view: IndexView, space: str) -> list[str]:
        """One line of JSON each. They follow the saved versions."""
        entries = view.entries_in(space)
        nodes = sorted(entries)
        shapes = view.shapes(nodes)
        links: dict[str, list[StoredLink]] = defaultdict(list)
        uses: dict[str, list[StoredColumnLink]] = defaultdict(list)
        for link in view.links("id", nodes, is_in_saved_version):
            links[link.owner].append(link)
        for use in view.column_links("id", nodes, where=is_in_saved_version):
            uses[use.owner].append(use)
        view.report_blind_spots(entries.values(), lambda *_: True)
        events: list[Any] = []
        for node in nodes:
            shape = shapes.get(node, Shape())
            if shape.columns and entries[node].type not in _ONLY_JOBS:
                dataset = ol.StaticDataset(*self._named(node), facets=_dataset_facets(entries[node], shape))
                events.append(ol.DatasetEvent(eventTime=self._event_time, dataset=dataset))
            events += self._jobs(entries[node], shape, links[node], uses[node])
        return [Serde.to_json(event) for event in events]

    def _jobs(
        self, entry: IndexEntry, shape: Shape, links: Sequence[StoredLink], uses: Sequence[StoredColumnLink]
    ) -> Iterator[ol.JobEvent]:
        """A flow that copies A to X and B to Y is two jobs, or a catalog would draw A to Y."""
        moving = [link for link in links if link.kind not in _CARRY_NO_DATA]
        reads = [link for link in moving if link.dependent == entry.id]
        targets = sorted({link.dependent for link in moving if link.dependent != entry.id})
        namespace, name = self._named(entry.id)
        jobs = {name: targets if entry.type in _ONLY_JOBS else [entry.id]}
        if any(link.feeds for link in reads):
            jobs = {f"{name}.{split_id(target)[1]}": [target] for target in targets}
        for job_name, outputs in jobs.items():
            own = [use for use in uses if use.dependent in outputs and shaped_columns(use)]
            inputs = {link.referenced for link in reads if not link.feeds or link.feeds in outputs}
            inputs |= {use.referenced for use in own} - {entry.id}
            if inputs or entry.type in _ONLY_JOBS:
                yield ol.JobEvent(
                    eventTime=self._event_time,
                    job=ol.Job(namespace, job_name, _job_facets(entry, shape)),
                    inputs=[ol.InputDataset(*self._named(node)) for node in sorted(inputs)],
                    outputs=[
                        self._output(node, [use for use in own if use.dependent == node]) for node in outputs
                    ],
                )

    def _output(self, node: str, uses: Sequence[StoredColumnLink]) -> ol.OutputDataset:
        inputs: dict[str, dict[tuple[str, str], list[columns.Transformation]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for column, use, transformation in _from_other_datasets(uses):
            known = inputs[column][use.referenced, use.referenced_column]
            if transformation not in known:
                known.append(transformation)
        fields = {
            column: [
                columns.InputField(*self._named(source), field, how) for (source, field), how in own.items()
            ]
            for column, own in inputs.items()
        }
        for_all_rows = fields.pop(ALL_COLUMNS, [])
        facet = columns.ColumnLineageDatasetFacet(
            {c: columns.Fields(own) for c, own in fields.items()}, for_all_rows
        )
        return ol.OutputDataset(*self._named(node), facets={"columnLineage": facet} if uses else {})

    def _named(self, node: str) -> tuple[str, str]:
        if is_external(node):
            _, space, system, entity = node.split("/", 3)
            return f"{self._namespace}/{space}/{system}", entity
        return self._namespace, ".".join(split_id(node))


def _from_other_datasets(
    uses: Sequence[StoredColumnLink],
) -> Iterator[tuple[str, StoredColumnLink, columns.Transformation]]:
    """For each output column. A measure that is built on others takes their inputs, since catalogs draw no loop."""
    by_column: dict[str, list[StoredColumnLink]] = defaultdict(list)
    for use in uses:
        for column in shaped_columns(use):
            by_column[column].append(use)
    for column, own in by_column.items():
        pending, seen = [(use, use) for use in own], {column}
        for use, first in pending:
            if use.referenced != use.owner and not is_between_measures(use):
                yield column, use, _transformation(first if use.use == pb.COLUMN_USE_VALUE else use)
            elif use.referenced_column not in seen:
                seen.add(use.referenced_column)
                pending += [(below, first) for below in by_column.get(use.referenced_column, ())]


def _transformation(use: StoredColumnLink) -> columns.Transformation:
    if use.use != pb.COLUMN_USE_VALUE:
        return columns.Transformation(
            "INDIRECT", _INDIRECT.get(use.use, "CONDITIONAL"), use.expression or None
        )
    if use.expression in ("", use.referenced_column):
        return columns.Transformation("DIRECT", "IDENTITY")
    subtype = "AGGREGATION" if _AGGREGATE.search(use.expression) else "TRANSFORMATION"
    return columns.Transformation("DIRECT", subtype, use.expression)


def _dataset_facets(entry: IndexEntry, shape: Shape) -> dict[str, facets.DatasetFacet]:
    fields = [
        facets.schema_dataset.SchemaDatasetFacetFields(
            column.name, column.type or None, column.label or None, position
        )
        for position, column in enumerate(shape.columns, 1)
    ]
    kind = "TABLE" if entry.type in TABLE_TYPES else "VIEW"
    found: dict[str, facets.DatasetFacet] = {
        "schema": facets.schema_dataset.SchemaDatasetFacet(fields),
        "datasetType": facets.dataset_type_dataset.DatasetTypeDatasetFacet(kind, _type_word(entry)),
    }
    if shape.label:
        found["documentation"] = facets.documentation_dataset.DocumentationDatasetFacet(shape.label)
    return found


def _job_facets(entry: IndexEntry, shape: Shape) -> dict[str, facets.JobFacet]:
    found: dict[str, facets.JobFacet] = {
        "jobType": facets.job_type_job.JobTypeJobFacet("BATCH", "DATASPHERE", _type_word(entry))
    }
    if shape.label:
        found["documentation"] = facets.documentation_job.DocumentationJobFacet(shape.label)
    return found


def _type_word(entry: IndexEntry) -> str:
    return spell(common_pb2.ObjectType, entry.type).upper().replace("-", "_")
