"""Views with a structured query."""

from sap_backend.lineage.model import Association, Shape
from tests.lineage.making import (
    Known,
    association,
    columns,
    entity,
    join,
    links,
    ref,
    resolve,
    select,
    spots,
    traced,
)


def test_a_plain_view_is_traced_without_asking_about_other_objects():
    known = Known()
    document = entity("A B", query=select("T", ref("T", "C", alias="B"), "A"))
    lineage = traced(document, known)

    assert links(lineage) == ["X source T"]
    assert resolve(document, lineage.links[0].pointer) == "T"
    assert [(link.dependent_column, link.expression) for link in lineage.column_links] == [
        ("A", "A"),
        ("B", "C"),
    ]
    assert (lineage.formulas, lineage.blind_spots, known.asked) == ((), (), [])


def test_a_formula_is_composed_through_a_subquery_in_from():
    inner = select("T", {"xpr": [ref("NET"), "+", ref("TAX")], "as": "GROSS"}, alias="Calculated Columns 1")
    lineage = traced(entity("D", query=select(inner, {"xpr": [ref("GROSS"), "*", {"val": 2}], "as": "D"})))

    assert links(lineage) == ["X source T"]
    assert columns(lineage) == {"D": "T.NET T.TAX"}
    assert lineage.formulas == (("D", "(NET + TAX) * 2"),)


def test_a_subquery_in_where_is_a_source_and_a_filter():
    lineage = traced(entity("A", query=select("T", "A", where=[ref("K"), "in", select("U", "ID")])))

    assert links(lineage) == ["X source T", "X source U"]
    assert columns(lineage) == {"A": "T.A", "(filter)": "T.K U.ID"}


def test_a_union_inside_from_matches_differently_named_columns_by_position():
    upper = {"func": "upper", "args": [ref("A")], "as": "Z"}
    union = {
        "SET": {"op": "union", "args": [select("T", "A", "B"), select("U", "B", upper)]},
        "as": "Union 1",
    }
    document = entity("A B", query=select(union, ref("Union 1", "A"), "B"))
    lineage = traced(document)

    assert columns(lineage) == {"A": "T.A U.B", "B": "T.B U.A", "(group)": "T.A T.B U.A U.B"}
    assert [link.expression for link in lineage.column_links if link.dependent_column] == [
        "A",
        "B",
        "B",
        "UPPER(A)",
    ]
    assert resolve(document, lineage.column_links[3].pointer) == upper


def test_the_second_branch_of_an_except_only_filters():
    query = {"SET": {"op": "except", "args": [select("T", "A"), select("U", "B")]}}

    assert columns(traced(entity("A", query=query))) == {"A": "T.A", "(group)": "T.A", "(filter)": "U.B"}


def test_a_star_over_one_source_needs_no_knowledge():
    known = Known()

    assert columns(traced(entity("A B", query=select("T", "*")), known)) == {"A": "T.A", "B": "T.B"}
    assert known.asked == []


def test_a_star_over_a_join_is_a_blind_spot_until_the_sources_are_known():
    document = entity("A B", query=select(join(ref("T"), ref("U")), "*"))

    assert spots(traced(document)) == ["unresolved_column columns"] * 2
    assert [spot.column for spot in traced(document).blind_spots] == ["A", "B"]
    assert columns(traced(document, Known(T="A"))) == {"A": "T.A", "B": "U.B"}


def test_a_union_of_stars_needs_the_order_of_columns():
    document = entity(
        "A", query={"SET": {"op": "union", "all": True, "args": [select("T", "*"), select("U", "*")]}}
    )

    assert (columns(traced(document)), spots(traced(document))) == (
        {"A": "T.A"},
        ["unresolved_column columns"],
    )
    assert columns(traced(document, Known(T="Z A", U="P Q"))) == {"A": "T.A U.Q"}


def test_columns_that_reach_no_output_still_count():
    source = join(ref("T", alias="t"), ref("U", alias="u"), ref("t", "K"), "=", ref("u", "K"))
    total = {"func": "sum", "args": [ref("t", "N")], "as": "N"}
    query = select(source, total, groupBy=[ref("u", "G")], having=[ref("u", "H"), ">", {"val": 0}])
    lineage = traced(entity("N", query=query))

    assert columns(lineage) == {"N": "T.N", "(join)": "T.K U.K", "(group)": "U.G", "(filter)": "U.H"}
    assert lineage.column_links[1].expression == "T.K = U.K"


def associated(*listed):
    mixin = {"_U": association("_U", "U", "KEY", "ID", ["$projection"])}
    query = select("T", ref("K", alias="KEY"), ref("_U"), *listed, mixin=mixin)
    names = " ".join(["KEY", *(column["as"] for column in listed)])
    return entity(names, elements={"_U": association("_U", "U", "KEY", "ID")}, query=query)


def test_an_association_is_linked_once_and_joins_nothing_by_itself():
    lineage = traced(associated())

    assert links(lineage) == ["X source T", "X association U"]
    assert columns(lineage) == {"KEY": "T.K", "(reference)": "U.ID X.KEY"}


def test_a_path_through_an_own_association_reads_the_target_and_joins_on_source_columns():
    lineage = traced(associated(ref("_U", "NAME", alias="N")))

    assert columns(lineage) == {
        "KEY": "T.K",
        "N": "U.NAME",
        "(join)": "T.K U.ID",
        "(reference)": "U.ID X.KEY",
    }


def test_a_path_through_the_associations_of_sources_needs_their_shapes():
    document = entity("N", query=select("T", ref("T", "_U", "_W", "NAME", alias="N")))
    known = Known(
        ["FAR"],
        T=Shape(associations=(Association("_U", "S:U", (("K", "ID"),)),)),
        U=Shape(associations=(Association("_W", "S:FAR.W", (("L", "ID"),)),)),
    )

    assert spots(traced(document)) == ["unresolved_column columns"]
    assert links(traced(document, known)) == ["X source T", "X association U", "X association FAR:W"]
    assert columns(traced(document, known)) == {"N": "FAR:W.NAME", "(join)": "FAR:W.ID T.K U.ID U.L"}


def test_outputs_defined_by_each_other_end_in_a_blind_spot():
    query = select("T", ref("$projection", "B", alias="A"), ref("$projection", "A", alias="B"))

    assert set(spots(traced(entity("A B", query=query)))) == {"unresolved_column columns"}


def test_parameters_are_neither_objects_nor_columns():
    parameter = {"ref": ["P"], "param": True}
    source = {"ref": [{"id": "V", "args": {"P": parameter}}]}
    lineage = traced(entity("A", query=select(source, {"xpr": [ref("V", "N"), "*", parameter], "as": "A"})))

    assert (links(lineage), columns(lineage)) == (["X source V"], {"A": "V.N"})
    assert lineage.formulas == (("A", "N * :P"),)


def test_currency_tables_are_lookups():
    arguments = {
        "AMOUNT": ref("NET"),
        "RATES_TABLE": {"val": "SAP.CURRENCY.TCURR"},
        "STEPS": {"val": "convert"},
    }
    lineage = traced(
        entity("A", query=select("T", {"func": "convert_currency", "args": arguments, "as": "A"}))
    )

    assert links(lineage) == ["X source T", "X lookup SAP.CURRENCY.TCURR"]


def test_a_context_tells_a_shared_object_from_a_dotted_local_name():
    document = entity(
        "A", query=select(join(ref("FAR.a.b:v1.T"), ref("SAP.TIME.DAY")), ref("FAR.a.b:v1.T", "A"))
    )
    document["definitions"]["FAR"] = {"kind": "context", "@DataWarehouse.space.name": "FAR"}
    document["definitions"]["SAP"] = {"kind": "context"}
    known = Known(["SAP"])

    assert links(traced(document, known)) == ["X source FAR:a.b:v1.T", "X source SAP.TIME.DAY"]
    assert known.asked == []


def test_without_a_context_the_list_of_spaces_decides():
    document = entity("A", query=select("FAR.T", "A"))

    assert links(traced(document, Known(["FAR"]))) == ["X source FAR:T"]
    assert links(traced(document)) == ["X source FAR.T"]


def test_a_local_object_wins_over_a_space_that_its_name_starts_with():
    known = Known(["B"], **{"B.LOCAL": Shape()})

    assert links(traced(entity("A", query=select("B.LOCAL", "A")), known)) == ["X source B.LOCAL"]


def test_one_trace_maps_every_column_of_a_wide_view():
    names = [f"C{number}" for number in range(2000)]

    assert columns(traced(entity(" ".join(names), query=select("T", *names)))) == {n: f"T.{n}" for n in names}


def test_an_unknown_clause_is_a_blind_spot():
    assert spots(traced(entity("A", query=select("T", "A", qualify=[ref("B")])))) == ["unknown_format"]
