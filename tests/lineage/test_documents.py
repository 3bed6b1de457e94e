"""Types, shapes and the cutting of exports."""

import pytest

from datasphere_api.v1.common_pb2 import ObjectType
from sap_backend.lineage import shape_of, split_export, type_of
from sap_backend.lineage.model import Association, Column, Parameter, Shape
from tests.lineage import examples
from tests.lineage.making import association, entity, links, script_view, sql_view, subject_of, traced

FAR = {"kind": "context", "@DataWarehouse.space.name": "FAR"}


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (entity("A"), "LOCAL_TABLES"),
        (examples.delta_table(), "LOCAL_TABLES"),
        (examples.remote_table(), "REMOTE_TABLES"),
        (examples.protected_view(), "VIEWS"),
        (script_view("A", "RETURN"), "VIEWS"),
        (examples.analytic_model(), "ANALYTIC_MODELS"),
        (examples.access_control(), "DATA_ACCESS_CONTROLS"),
        (examples.intelligent_lookup(), "INTELLIGENT_LOOKUPS"),
        (examples.data_flow(), "DATA_FLOWS"),
        (examples.replication_flow(), "REPLICATION_FLOWS"),
        (examples.transformation_flow(), "TRANSFORMATION_FLOWS"),
        (examples.task_chain(), "TASK_CHAINS"),
        ({"definitions": {"X": {"kind": "context"}}}, "UNSPECIFIED"),
        ({}, "UNSPECIFIED"),
    ],
)
def test_a_document_tells_its_type(document, expected):
    assert ObjectType.Name(type_of(document, "X")) == f"OBJECT_TYPE_{expected}"


def test_a_shape_holds_what_a_person_would_ask_first():
    net = {
        "@EndUserText.label": "Net",
        "type": "cds.Decimal",
        "precision": 17,
        "scale": 2,
        "@AnalyticsDetails.measureType": {"#": "BASE"},
        "@Aggregation.default": {"#": "SUM"},
    }
    elements = {
        "ID": {"type": "cds.Integer", "key": True},
        "NET": net,
        "_U": association("_U", "FAR.U", "ID", "K"),
    }
    annotations = {
        "@EndUserText.label": "Orders",
        "@ObjectModel.modelingPattern": {"#": "ANALYTICAL_FACT"},
        "@DataWarehouse.consumption.external": True,
        "@DataWarehouse.sqlEditor.query": "SELECT 1",
    }
    document = entity("", annotations, elements=elements, params={"P": {"type": "cds.Integer", "default": 0}})
    document["definitions"]["FAR"] = FAR

    assert shape_of(subject_of(document)) == Shape(
        label="Orders",
        variant="sql",
        semantic_usage="Fact",
        exposed=True,
        columns=(
            Column("ID", "", "Integer", key=True),
            Column("NET", "Net", "Decimal(17,2)", False, True, "SUM"),
        ),
        associations=(Association("_U", "FAR:U", (("ID", "K"),)),),
        parameters=(Parameter("P", "", "Integer", "0"),),
        script="SELECT 1",
    )


def test_a_shape_names_twins_variables_and_the_formulas_of_a_flow():
    assert shape_of(subject_of(examples.delta_table())).delta_twins == ("S:X_Changes",)
    assert shape_of(subject_of(examples.analytic_model())).parameters[1] == Parameter("WHO", default="1, 2")
    assert 'ROUND("NET" * "RATE", 2)' in shape_of(subject_of(examples.data_flow())).script


def test_a_filter_variable_is_listed_once():
    model = examples.analytic_model()
    model["definitions"]["X"]["params"] = {"$WHO": {}}

    assert [parameter.name for parameter in shape_of(subject_of(model)).parameters] == ["DAY", "WHO"]


def test_an_export_is_cut_into_single_reads_with_only_the_contexts_they_need():
    table = entity("A")["definitions"]["X"]
    twin = table | {"@DataWarehouse.enclosingObject": "T"}
    export = sql_view("A", 'SELECT A FROM "FAR"."T"') | {"editorSettings": {"X": {}}, "meta": {}}
    export["definitions"] |= {
        "FAR": FAR,
        "FAR.T": table,
        "SAP": {"kind": "context"},
        "T": table,
        "T_Delta": twin,
    }

    documents = split_export(export)

    assert list(documents) == ["X", "T", "T_Delta"]
    assert documents["T"] == {"definitions": {"T": table}}
    assert documents["X"] == {
        "definitions": {"X": export["definitions"]["X"], "FAR": FAR},
        "editorSettings": {"X": {}},
    }
    assert links(traced(documents["X"])) == ["X source FAR:T"]
