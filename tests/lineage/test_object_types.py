"""Tables, models, controls, lookups, flows and chains."""

import pytest

from datasphere_api.v1.common_pb2 import ObjectType
from sap_backend.lineage import shape_of, trace
from sap_backend.lineage.model import Lineage, ObjectDefinition, Shape
from tests.lineage import examples
from tests.lineage.making import (
    Known,
    association,
    columns,
    entity,
    links,
    short,
    spots,
    subject_of,
    traced,
)


def test_a_local_table_depends_only_on_its_associations():
    lineage = traced(entity("K", elements={"_U": association("_U", "U", "K", "ID")}))

    assert (links(lineage), columns(lineage), spots(lineage)) == (
        ["X association U"],
        {"(reference)": "U.ID X.K"},
        [],
    )


def test_a_delta_table_is_joined_to_its_twin_whatever_it_is_called():
    lineage = traced(examples.delta_table())

    assert links(lineage) == ["X delta X_Changes"]
    assert columns(lineage) == {"ID": "X_Changes.ID", "(filter)": "X_Changes.Mode"}


@pytest.mark.parametrize("locator", ['"SALES"."VBAK"', "<NULL>\x7fSALES\x7fVBAK", "SALES.VBAK"])
def test_a_remote_table_links_to_one_entity_however_it_is_spelled(locator):
    lineage = traced(examples.remote_table(locator))

    assert links(lineage) == ["X source external/S/ERP/SALES.VBAK"]
    assert "same name assumed" in lineage.column_links[0].expression
    assert lineage.formulas == ()


def test_an_open_sql_table_links_to_its_schema():
    table = entity("ID", {"@DataWarehouse.external.schema": "S#ETL", "@DataWarehouse.external.entity": "RAW"})

    assert columns(traced(table)) == {"ID": "external/S/S#ETL/RAW.ID"}


def test_a_protected_view_depends_on_its_control_and_on_the_filtered_column():
    lineage = traced(examples.protected_view())

    assert links(lineage) == ["X source T", "X access_control BY_AREA"]
    assert columns(lineage)["(access_control)"] == "BY_AREA.AREA T.LAND X.REGION"


def test_a_control_reads_its_permissions_entity():
    lineage = traced(examples.access_control())

    assert links(lineage) == ["X source RIGHTS"]
    assert columns(lineage) == {"AREA": "RIGHTS.AREA", "(access_control)": "RIGHTS.AREA RIGHTS.USER"}


def test_an_intelligent_lookup_returns_columns_of_both_sources():
    lineage = traced(examples.intelligent_lookup())

    assert links(lineage) == ["X source INCOMING", "X source PRODUCTS"]
    assert columns(lineage) == {
        "TEXT": "INCOMING.TEXT",
        "NAME": "PRODUCTS.NAME",
        "(join)": "INCOMING.TEXT PRODUCTS.ALIAS PRODUCTS.NAME",
        "(filter)": "PRODUCTS.ACTIVE",
    }


def test_a_lookup_without_its_rules_is_not_taken_for_a_table():
    assert spots(traced({"definitions": examples.intelligent_lookup()["definitions"]})) == ["unknown_format"]


def test_columns_skip_over_a_data_flow():
    lineage = traced(examples.data_flow())
    taxes = "external/S/ERP/FIN.TAXES"

    assert links(lineage) == ["TOTALS written_by X", "X reads ORDERS", f"X reads {taxes}"]
    assert columns(lineage, "TOTALS") == {
        "ID": "ORDERS.ID",
        "GROSS": f"ORDERS.NET {taxes}.RATE",
        "(join)": f"ORDERS.TAX {taxes}.CODE",
        "(filter)": "ORDERS.NET",
    }
    assert (lineage.column_links[1].expression, spots(lineage)) == ("ROUND(NET * RATE, 2)", [])


def test_an_aggregation_groups_by_its_plain_columns():
    mappings = examples.expressions(ID='"ID"', N='SUM("NET")')
    flow = examples.piped_flow(examples.process("com.sap.dataflow.aggregation", attributeMappings=mappings))

    assert columns(traced(flow), "TOTALS") == {"ID": "ORDERS.ID", "N": "ORDERS.NET", "(group)": "ORDERS.ID"}


@pytest.mark.parametrize(
    ("component", "reason"),
    [("com.sap.dataflow.sandboxPythonOperator", "unreadable_script"), ("com.sap.new", "unknown_format")],
)
def test_an_opaque_operator_hides_columns_but_not_objects(component, reason):
    lineage = traced(examples.piped_flow(examples.process(component, script="return data")))

    assert links(lineage) == ["TOTALS written_by X", "X reads ORDERS"]
    assert (lineage.column_links, spots(lineage)) == ((), [f"{reason} columns"])


def test_a_transformation_flow_reads_what_its_embedded_view_reads():
    lineage = traced(examples.transformation_flow())

    assert links(lineage) == ["TOTALS written_by X", "X reads ORDERS"]
    assert columns(lineage, "TOTALS") == {"AMOUNT": "ORDERS.NET", "(filter)": "ORDERS.OPEN"}


def test_a_transformation_flow_names_the_space_of_a_shared_source():
    processes = {
        "read": examples.process(
            "com.sap.dwc.source.table", name="FAR.T", crossSpaceName="FAR", sourceTableName="T"
        ),
        "load": examples.process("com.sap.dwc.target", name="U", attributeMappings=examples.copies(A="B")),
    }

    assert columns(traced(examples.flow("transformationflows", processes, ("read", "load", "in"))), "U") == {
        "A": "FAR:T.B"
    }


def test_a_flow_that_writes_a_delta_table_writes_its_twin():
    lineage = traced(examples.transformation_flow(), Known(TOTALS=Shape(delta_twins=("S:TOTALS_Delta",))))

    assert links(lineage)[:2] == ["TOTALS written_by X", "TOTALS_Delta written_by X"]
    assert columns(lineage, "TOTALS_Delta") == columns(lineage, "TOTALS")


def test_a_replication_flow_keeps_each_source_with_its_own_target():
    lineage = traced(examples.replication_flow())
    orders, buyers = "external/S/ERP/CDS.ORDERS", "external/S/ERP/CDS.KNA1"

    assert [(link.referenced, short(link.feeds)) for link in lineage.links if link.feeds] == [
        (orders, "ORDERS"),
        (buyers, "BUYERS"),
    ]
    assert columns(lineage, "ORDERS") == {"ID": f"{orders}.ID"}
    assert columns(lineage, "BUYERS") == {
        "ID": f"{buyers}.ID",
        "TITLE": f"{buyers}.NAME",
        "(filter)": f"{buyers}.LAND",
    }


def test_a_chain_runs_each_object_once():
    lineage = traced(examples.task_chain(("DATA_FLOWS", "LOAD"), ("VIEWS", "V"), ("VIEWS", "V")))

    assert (links(lineage), spots(lineage)) == (["X runs LOAD", "X runs V"], [])


def test_a_procedure_in_a_chain_is_external_and_a_blind_spot():
    lineage = traced(examples.task_chain(("SQL_SCRIPT_PROCEDURE", "CLEAN")))

    assert (links(lineage), spots(lineage)) == (
        ["X runs external/S/SQL_SCRIPT_PROCEDURE/CLEAN"],
        ["unknown_format"],
    )


@pytest.mark.parametrize("name", ["BUSINESS_ENTITIES", "FACT_MODELS", "CONSUMPTION_MODELS", "PACKAGES"])
def test_an_unpublished_format_is_a_blind_spot(name):
    subject = ObjectDefinition("S", "X", ObjectType.Value(f"OBJECT_TYPE_{name}"), {"anything": {"X": {}}})

    assert spots(trace(subject, Known())) == ["unknown_format"]


def test_a_diagram_has_no_lineage():
    assert traced({"editorSettings": {"X": {"editor": {"default": "ERMODELER"}}}}) == Lineage()


def test_a_value_help_needs_its_column():
    parameters = {"P": {"@Consumption.valueHelpDefinition": [{"entity": {"name": "YEARS", "element": "Y"}}]}}
    lineage = traced(entity("A", params=parameters))

    assert (links(lineage), columns(lineage)) == (["X lookup YEARS"], {"(reference)": "YEARS.Y"})


def test_a_control_that_lists_no_criteria_has_its_own_elements_for_them():
    rule = {"sourceEntity": "RIGHTS", "principalElement": "USER"}
    lineage = traced(entity("AREA", {"@DataWarehouse.dataAccessControl.definition": rule}))

    assert columns(lineage) == {"AREA": "RIGHTS.AREA", "(access_control)": "RIGHTS.AREA RIGHTS.USER"}


def test_a_data_flow_reads_and_writes_other_systems_through_application_operators():
    def remote(role, name, **config):
        reference = {"connectionName": "ERP", "remoteObjectReference": {"name": name}}
        return examples.process(f"com.sap.application.{role}", **reference, **config)

    processes = {
        "read": remote("consumer.v2", "VBAP"),
        "load": remote("producer.v2", "ZOUT", attributeMappings=examples.expressions(N='"NETWR"')),
    }
    flow = examples.flow("dataflows", processes, ("read", "load", "in"))
    lineage = traced(flow)

    assert (columns(lineage, "external/S/ERP/ZOUT"), spots(lineage)) == (
        {"N": "external/S/ERP/VBAP.NETWR"},
        [],
    )
    assert shape_of(subject_of(flow)).outside_names == ("ERP", "VBAP", "ZOUT")
