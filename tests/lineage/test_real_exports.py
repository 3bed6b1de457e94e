"""Real exports, against the record that SAP's graphical editor keeps of its own columns."""

import json
import re
from collections import defaultdict
from dataclasses import replace

from sap_backend.lineage import shape_of, trace
from sap_backend.lineage.documents import SQL
from tests.lineage.making import Known, assert_pointers_resolve, columns, real_exports, subjects_of

NODE = "sap.cdw.querybuilder."
# A string, a named argument, a function or a parameter; else a quoted or a bare name.
TOKEN = re.compile(r"""'[^']*'|\w+\s*(?:=>|\()|:\w+|"([^"]+)"|(\w+)""")


def editors_record(diagram):
    """Source columns by output column. It reads the diagram alone, never the query."""
    items = json.loads(diagram)["contents"]
    nodes = [
        item for item in items.values() if item["classDefinition"].startswith(NODE) and "elements" in item
    ]
    node_of = {element: node for node in nodes for element in node["elements"]}
    predecessors = defaultdict(list)
    for key in node_of:
        predecessors[items[key].get("successorElement")].append(key)

    def name(key):
        return items[key].get("newName") or items[key]["name"]

    def sources(key):
        node = node_of[key]
        if node["classDefinition"] == f"{NODE}Entity":
            return {(node["name"], items[key]["name"])}
        inputs = predecessors[key]
        if node["classDefinition"] == f"{NODE}CalculatedElements" and items[key].get("expression"):
            # The editor links no element to a formula, whose text names the node's input columns.
            named = {quoted or bare for quoted, bare in TOKEN.findall(items[key]["expression"])}
            feeders = [other for other in nodes if items.get(other.get("successorNode")) is node]
            inputs = [element for other in feeders for element in other["elements"] if name(element) in named]
        return {source for element in inputs for source in sources(element)}

    (output,) = [node for node in nodes if node["classDefinition"] == f"{NODE}Output"]
    return {name(key): sources(key) for key in output["elements"]}


def diagram_of(subject):
    older = (
        subject.document.get("definitions", {}).get(subject.name, {}).get("@DataWarehouse.querybuilder.model")
    )
    diagram = older or subject.document.get("editorSettings", {}).get(subject.name, {}).get("uiModel")
    return diagram if isinstance(diagram, str) else None


def test_column_sources_equal_the_editors_record_on_every_graphical_view():
    views = checked = 0
    for export in real_exports():
        subjects, known = subjects_of(export)
        for subject in filter(diagram_of, subjects):
            lineage = trace(subject, known)
            found = {column.name: set() for column in shape_of(subject).columns}
            for link in lineage.column_links:
                if link.dependent_column:
                    source = link.referenced.removeprefix("S:").replace(":", ".", 1)
                    found[link.dependent_column].add((source, link.referenced_column))

            assert found == editors_record(diagram_of(subject)), subject.name
            assert lineage.blind_spots == ()
            views += 1
            checked += len(found)

    assert (views, checked) == (14, 631)


def test_sql_text_gives_the_same_columns_as_the_query_that_sap_compiled_from_it():
    checked = 0
    for export in real_exports():
        subjects, known = subjects_of(export)
        for subject in subjects:
            view = subject.document.get("definitions", {}).get(subject.name, {})
            if SQL in view:
                text_only = {key: value for key, value in view.items() if key != "query"}
                document = {"definitions": subject.document["definitions"] | {subject.name: text_only}}
                from_text = trace(replace(subject, document=document), known)

                assert columns(from_text, subject.name) == columns(trace(subject, known), subject.name)
                assert from_text.blind_spots == ()
                checked += 1

    assert checked == 7


def test_a_cut_document_reads_as_it_does_inside_its_export():
    for export in real_exports():
        for subject in subjects_of(export)[0]:
            inside = replace(subject, document=export)
            lineage = trace(subject, Known())

            assert (shape_of(subject), lineage) == (shape_of(inside), trace(inside, Known()))
            assert_pointers_resolve(subject.document, lineage)


def test_only_a_lookup_without_rules_is_a_blind_spot():
    blind = []
    for export in real_exports():
        subjects, known = subjects_of(export)
        blind += [subject.name for subject in subjects if trace(subject, known).blind_spots]

    assert blind == ["il_german_car_reg_w_product_dim"]


def test_every_column_that_is_named_exists_in_its_object():
    for export in real_exports():
        subjects, known = subjects_of(export)
        for subject in subjects:
            for link in trace(subject, known).column_links:
                if (shape := known.shapes.get(link.referenced)) and shape.columns:
                    assert link.referenced_column in {
                        part.name for part in shape.columns + shape.associations
                    }
