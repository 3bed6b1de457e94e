"""The sandbox's company, whose definitions are built by code that knows nothing of the extractor."""

from sap_backend.lineage import shape_of, trace, type_of
from sap_backend.lineage.model import ObjectDefinition
from sap_backend.sandbox import company
from tests.lineage.making import Known, assert_pointers_resolve


def test_every_traced_column_exists_in_its_source():
    content = company("DEV")
    documents = {
        (s.name, name): content.document(s.name, name) for s in content.spaces.values() for name in s.objects
    }
    subjects = [ObjectDefinition(space, name, type_of(d, name), d) for (space, name), d in documents.items()]
    known = Known(list(content.spaces))
    known.shapes = {subject.id: shape_of(subject) for subject in subjects}
    checked = 0
    for subject in subjects:
        lineage = trace(subject, known)
        assert_pointers_resolve(subject.document, lineage)
        for link in lineage.column_links:
            if shape := known.shapes.get(link.referenced):
                assert link.referenced_column in [column.name for column in shape.columns], link
                checked += 1

    assert checked > 100
