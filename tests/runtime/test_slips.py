"""Slips in files and arguments that must end in an error, and never in an open or empty answer."""

import pytest

from datasphere_api.arguments import to_request
from datasphere_api.errors import CallError
from datasphere_api.v1 import runtime_pb2
from sap_backend.domain.errors import SetupRequired
from sap_backend.plumbing.yaml_files import parse_yaml
from sap_backend.projects.document_formats import DocumentText
from sap_backend.projects.documents import parse_document
from sap_backend.projects.project_files import ProjectFile, ToolFile


@pytest.mark.parametrize(
    "rule", ["operator: startswith, value: ", "operator: ne, value: ~", 'operator: ge, value: ""']
)
def test_a_row_filter_without_a_value_does_not_open_every_row(rule):
    text = (
        f"environment: DEV\nspace: S\ntables:\n- name: T\n  row_filters: {{north: [{{column: R, {rule}}}]}}"
    )
    with pytest.raises(SetupRequired, match="line 4: the row filter on R has no value"):
        parse_yaml(text, ProjectFile, "project.yaml")


@pytest.mark.parametrize(
    "text",
    [
        "---\nmeta: {access_tags: [hr]}\n---\nPay",
        "---\naccess_tags: north\n---\n---\naccess_tags: hr\n---\nPay",
    ],
)
def test_tags_in_the_wrong_place_hide_the_document(text):
    with pytest.raises(SetupRequired, match="access_tags must stand once"):
        parse_document(DocumentText(text.splitlines()), "pay.md", "pay.md")


def test_a_heading_with_nothing_under_it_is_a_passage():
    passages = parse_document(
        DocumentText(["# Help", "", "## Hotline 0800", "", "## Hours", "Nine to five", "## End"]),
        "a.md",
        "a.md",
    ).passages
    assert [(passage.line, passage.text) for passage in passages] == [
        (3, "Hotline 0800"),
        (6, "Nine to five"),
        (7, "End"),
    ]


def test_a_reference_inside_a_value_is_an_error():
    with pytest.raises(SetupRequired, match="as a whole value"):
        parse_yaml("inputs: {n: integer}\nquery: {table: T, filters: {ITEM: Item $n}}", ToolFile, "tool.yaml")


@pytest.mark.parametrize(
    "arguments",
    [
        {"filters": [{"column": "A", "value": 12345678901234567.89}]},
        {"parameters": {"P": 12345678901234567.89}},
    ],
)
def test_a_number_that_json_has_rounded_is_refused(arguments):
    with pytest.raises(CallError, match="Send it as text"):
        to_request(runtime_pb2.QuerySmartTableRequest.DESCRIPTOR, arguments)


@pytest.mark.parametrize(
    ("asked", "written"),
    [("Preis", "Preise"), ("Erlös", "Erlöse"), ("Ergebnis", "Ergebnisse"), ("돈", "돈을")],
)
async def test_short_and_german_word_forms_match(shop, ann, asked, written):
    await shop.publish({"shop/knowledge/forms.txt": written})
    found = (await ann.client.call_tool("search_knowledge", {"query": asked})).structured_content["data"][
        "items"
    ]
    assert written in [passage["text"] for passage in found]
