"""Analytic models, as they are modelled."""

from sap_backend.lineage import shape_of
from sap_backend.lineage.model import Association, Shape
from tests.lineage import examples
from tests.lineage.making import Known, columns, conditions, links, ref, spots, subject_of, traced

COLUMNS = {
    "SHARE": "X.EU_NET X.NET",
    "EU_NET": "X.NET X.REGION",
    "NET": "FACT.AMOUNT",
    "BUYER": "FACT.BUYER_ID",
    "REGION": "BUYERS.AREA",
    "(join)": "BUYERS.ID FACT.BUYER_ID",
    "(filter)": "CALENDAR.TODAY FACT.BUYER_ID",
    "(reference)": "BUYERS.ID X.BUYER",
}
LINKS = ["X source FACT", "X dimension BUYERS", "X lookup CALENDAR"]
FORMULAS = {"SHARE": "EU_NET / NET", "EU_NET": "NET WHERE REGION = 'EU'"}
CONDITIONS = ["FACT.BUYER_ID = BUYERS.ID [left] -> REGION", ":DAY = TODAY -> all", "BUYER = :WHO -> all"]


def with_column(name, column, element=None, section="measures", field=None, model=None):
    model = model or examples.analytic_model()
    model["definitions"]["X"]["elements"][name] = element or {}
    model["definitions"]["X"]["query"]["SELECT"]["columns"].append(column | {"as": name})
    if field:
        model["businessLayerDefinitions"]["X"].setdefault(section, {})[name] = field
    return model


def kinds(model):
    return {column.name: column.measure_type for column in shape_of(subject_of(model)).columns}


def test_a_measure_names_the_measures_and_attributes_that_it_is_built_on():
    model = examples.analytic_model()
    lineage = traced(model)

    assert (links(lineage), columns(lineage), spots(lineage)) == (LINKS, COLUMNS, [])
    assert (dict(lineage.formulas), conditions(lineage)) == (FORMULAS, CONDITIONS)
    assert kinds(model) == {
        "SHARE": "calculated",
        "EU_NET": "restricted",
        "NET": "base",
        "BUYER": "",
        "REGION": "",
    }


def test_a_model_without_a_query_is_read_from_its_business_layer():
    model = examples.analytic_model()
    del model["definitions"]["X"]["query"]
    fact = Shape(associations=(Association("_Buyer", "S:BUYERS", (("BUYER_ID", "ID"),)),))
    lineage = traced(model, Known(FACT=fact))

    assert (links(lineage), columns(lineage), spots(lineage)) == (LINKS, COLUMNS, [])
    assert (dict(lineage.formulas), conditions(lineage)) == (FORMULAS, CONDITIONS)


def test_a_distinct_count_and_an_exception_aggregation_read_their_attributes():
    step = {"exceptionAggregationBehavior": {"#": "MAX"}, "exceptionAggregationElements": ["REGION"]}
    best = {
        "@AnalyticsDetails.measureType": {"#": "CALCULATION"},
        "@AnalyticsDetails.exceptionAggregationSteps": [step],
    }
    heads = {"@Aggregation.default": {"#": "COUNT_DISTINCT"}, "@Aggregation.referenceElement": ["BUYER"]}
    model = with_column("BEST", {"xpr": [ref("$projection", "NET"), "/", ref("$projection", "HEADS")]}, best)
    lineage = traced(with_column("HEADS", {"val": None}, heads, model=model))

    assert (columns(lineage)["HEADS"], columns(lineage)["BEST"]) == ("X.BUYER", "X.HEADS X.NET X.REGION")
    assert dict(lineage.formulas) == FORMULAS | {
        "BEST": "MAX(NET / HEADS BY REGION)",
        "HEADS": "COUNT_DISTINCT(BUYER)",
    }
    assert [(c.measure_type, c.exception_aggregation) for c in shape_of(subject_of(model)).columns[-2:]] == [
        ("calculated", "MAX BY REGION"),
        ("count_distinct", ""),
    ]


def test_a_variable_of_the_type_filter_bears_only_on_the_measures_that_it_restricts():
    is_chosen = [ref("$projection", "REGION"), "=", {"ref": ["AREA"], "param": True}]
    restricted = {"xpr": ["case", "when", *is_chosen, "then", ref("$projection", "NET"), "end"]}
    model = with_column("CHOSEN", restricted, {"@AnalyticsDetails.measureType": {"#": "RESTRICTION"}})
    model["businessLayerDefinitions"]["X"]["variables"] = {
        "AREA": {"parameterType": "IAnalyticModelParameterType.Filter", "referenceAttribute": "REGION"},
        "WHO": {"parameterType": "IAnalyticModelParameterType.StoryFilter", "referenceAttribute": "BUYER"},
    }
    lineage = traced(model)

    assert columns(lineage)["(filter)"] == "FACT.BUYER_ID"
    assert dict(lineage.formulas)["CHOSEN"] == "NET WHERE REGION = :AREA"
    assert [(use.name, use.effects, use.bears_on) for use in lineage.variables] == [
        ("AREA", ("used in a formula",), ("CHOSEN",)),
        ("WHO", ("filters BUYER",), None),
    ]


def test_a_looked_up_variable_bears_on_the_measures_that_use_it():
    lineage = traced(
        with_column("DUE", {"xpr": [ref("$projection", "NET"), "*", {"ref": ["DAY"], "param": True}]})
    )

    assert ":DAY = TODAY -> DUE" in conditions(lineage)
    assert lineage.variables[0].effects == ("looked up in CALENDAR.TODAY", "used in a formula")


def test_a_member_of_a_structure_is_neither_a_count_nor_a_measure():
    member = {
        "crossCalculationType": "Type.RestrictedCrossCalculation",
        "formula": "[0] = [1]",
        "elements": {"0": {"key": "REGION"}, "1": {"operandType": "Type.ConstantValue", "value": "US"}},
    }
    element = {"@AnalyticsDetails.measureType": {"#": "RESTRICTION"}, "@Aggregation.default": {"#": "COUNT"}}
    model = with_column(
        "IN_US", {"func": "count", "args": [{"val": 1}]}, element, "crossCalculations", member
    )
    lineage, column = traced(model), shape_of(subject_of(model)).columns[-1]

    assert dict(lineage.formulas)["IN_US"] == "each measure WHERE REGION = 'US'"
    assert columns(lineage)["IN_US"] == "X.REGION"
    assert (column.measure_type, column.measure, column.aggregation) == ("structure_member", False, "")


def test_a_conversion_measure_reads_its_base_and_the_rates():
    field = {"measureType": "Type.CurrencyConversionMeasure", "key": "NET", "referenceDate": {"key": "DAY"}}
    model = with_column("NET_EUR", ref("$projection", "NET"), field=field)
    lineage = traced(model, Known(**{f"SAP.CURRENCY.VIEW.TCUR{letter}": "A" for letter in "VXNRF"}))

    assert (columns(lineage)["NET_EUR"], kinds(model)["NET_EUR"], spots(lineage)) == (
        "X.NET",
        "conversion",
        [],
    )
    assert dict(lineage.formulas)["NET_EUR"] == "CONVERT_CURRENCY(NET, :DAY)"
    assert "CONVERT_CURRENCY by SAP.CURRENCY.VIEW.TCURR -> NET_EUR" in conditions(lineage)


def test_a_measure_that_only_the_engine_knows_is_a_blind_spot():
    lineage = traced(with_column("NOVEL", {"val": None}, field={"measureType": "Type.NovelMeasure"}))

    assert [spot.column for spot in lineage.blind_spots] == ["NOVEL"]
