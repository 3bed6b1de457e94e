import sqlglot

from sap_backend.sandbox.builders import decimal, join, select, shared, source, table, view
from sap_backend.sandbox.builders.expressions import expression


def test_sql_text_becomes_csn():
    assert expression('ROUND((o."Net value" + 1) * :RATE, 2)') == {
        "func": "ROUND",
        "args": [
            {
                "xpr": [
                    {"xpr": [{"ref": ["o", "Net value"]}, "+", {"val": 1}]},
                    "*",
                    {"ref": ["RATE"], "param": True},
                ]
            },
            {"val": 2},
        ],
    }
    assert expression("A not in ('x')") == {"xpr": [{"ref": ["A"]}, "not", "in", {"list": [{"val": "x"}]}]}


def test_a_sql_view_has_valid_text_typed_columns_and_the_context_of_a_shared_source():
    orders = table("ORDERS", {"ID": decimal(5, 0), "NET": decimal(9, 3)})
    both = join(source(orders, "A"), shared("OTHER", orders, "B"), "A.ID = B.ID")
    definitions = view("V", select(both, "A.ID", "B.NET * 2 as TWICE"), sql=True)["definitions"]
    statement = sqlglot.parse_one(definitions["V"]["@DataWarehouse.sqlEditor.query"])

    assert {found.name for found in statement.find_all(sqlglot.exp.Table)} == {"ORDERS", "OTHER.ORDERS"}
    assert definitions["V"]["elements"]["TWICE"]["scale"] == 3
    assert definitions["OTHER"]["@DataWarehouse.space.name"] == "OTHER"
