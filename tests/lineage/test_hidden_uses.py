"""Columns and objects that matter although no output column reads them."""

import pytest

from tests.lineage.making import (
    Known,
    columns,
    entity,
    links,
    ref,
    script_view,
    select,
    spots,
    sql_view,
    traced,
)

KNOWN = Known(T="A B", U="A C")
BOTH = "T.A U.A"
LARGEST = 'DECLARE n INT; SELECT MAX(C) INTO n FROM "U"; RETURN '


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("SELECT SUM(A) X FROM (SELECT DISTINCT A, B FROM T)", {"(group)": "T.A T.B"}),
        ("SELECT SUM(A) X FROM (SELECT DISTINCT * FROM T)", {"(group)": "T.A T.B"}),
        (
            "SELECT A X FROM (SELECT A, B FROM T UNION SELECT A, C FROM U)",
            {"X": BOTH, "(group)": "T.A T.B U.A U.C"},
        ),
        (
            "SELECT A X FROM (SELECT A, B FROM T INTERSECT SELECT A, C FROM U)",
            {"X": BOTH, "(group)": "T.A T.B U.A U.C"},
        ),
        (
            "SELECT A X FROM (SELECT A, B FROM T EXCEPT SELECT A, C FROM U)",
            {"(group)": "T.A T.B", "(filter)": "U.A U.C"},
        ),
        (
            "SELECT A X FROM T UNION SELECT A FROM U UNION ALL SELECT C FROM U",
            {"X": "T.A U.A U.C", "(group)": BOTH},
        ),
        (
            "SELECT A X FROM (SELECT A, B FROM T UNION ALL SELECT A, C FROM U)",
            {"X": BOTH, "(reference)": "T.B U.C"},
        ),
        ("SELECT A X FROM T ORDER BY B", {"(reference)": "T.B"}),
        ("SELECT A X FROM (SELECT * FROM T)", {}),
        ("SELECT A X FROM T WHERE EXISTS (SELECT C FROM U)", {"(reference)": "U.C"}),
        ("(SELECT A AS X FROM T) ORDER BY B LIMIT 1", {"(filter)": "T.B"}),
        ("SELECT X FROM ((SELECT A AS X FROM T) ORDER BY B LIMIT 1)", {"(filter)": "T.B"}),
        ("SELECT A X FROM (SELECT * FROM T ORDER BY 2 LIMIT 1)", {"(filter)": "T.B"}),
        ("SELECT A X FROM T UNION ALL SELECT A FROM U ORDER BY 1 LIMIT 3", {"X": BOTH, "(filter)": BOTH}),
        ("SELECT A X FROM T UNION ALL SELECT A FROM U ORDER BY X LIMIT 3", {"X": BOTH, "(filter)": BOTH}),
        ("SELECT A X FROM T LIMIT (SELECT MAX(C) FROM U)", {"(filter)": "U.C"}),
        ("SELECT A X FROM T LIMIT 1 OFFSET (SELECT MAX(C) FROM U)", {"(filter)": "U.C"}),
    ],
)
def test_a_query_uses_what_it_compares_sorts_by_or_merely_lists(text, expected):
    lineage = traced(sql_view("X", text), KNOWN)

    assert (columns(lineage), spots(lineage)) == ({"X": "T.A"} | expected, [])


@pytest.mark.parametrize(
    ("text", "filters"),
    [
        (LARGEST + 'SELECT A AS X FROM "T" LIMIT :n;', "U.C"),
        (LARGEST + 'SELECT A AS X FROM "T" WHERE B = n;', "T.B U.C"),
        ('DECLARE n INT; RETURN SELECT A AS X FROM "T" WHERE B = n;', "T.B"),
        ('DECLARE b INT = 1; RETURN SELECT A AS X FROM "T" WHERE B = 2;', "T.B"),
    ],
)
def test_a_scalar_variable_is_followed_with_or_without_its_colon(text, filters):
    lineage = traced(script_view("X", text), KNOWN)

    assert (columns(lineage), spots(lineage)) == ({"X": "T.A", "(filter)": filters}, [])


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ('WITH "T" AS (SELECT A FROM "T") SELECT A FROM "T"', ["X source T"]),
        ("WITH c (A) AS (SELECT A FROM T), d AS (SELECT A FROM c) SELECT A FROM d", ["X source T"]),
        ("SELECT A FROM (WITH U AS (SELECT A FROM T) SELECT A FROM U), U", ["X source T", "X source U"]),
        ("WITH RECURSIVE r AS (SELECT A FROM T UNION SELECT A FROM r) SELECT A FROM r", ["X source T"]),
    ],
)
def test_a_common_table_hides_an_object_only_where_it_is_in_scope(query, expected):
    for unreadable in ("", "!"):
        script = f"v = {query} {unreadable}; RETURN SELECT A AS X FROM :v;"

        assert links(traced(script_view("X", script))) == expected


def test_every_column_in_an_associations_condition_is_a_reference():
    on = [
        ref("A"),
        ">=",
        ref("_U", "A"),
        "and",
        {"func": "upper", "args": [ref("_U", "C")]},
        "=",
        {"val": "x"},
    ]

    assert columns(traced(entity("A", elements={"_U": {"target": "U", "on": on}}))) == {
        "(reference)": "U.A U.C X.A"
    }


def test_an_association_that_a_view_does_not_expose_still_needs_its_keys():
    mixin = {"_U": {"target": "U", "on": [ref("T", "B"), "=", ref("_U", "C")]}}

    assert columns(traced(entity("A", query=select("T", "A", mixin=mixin)))) == {
        "A": "T.A",
        "(reference)": "T.B U.C",
    }
