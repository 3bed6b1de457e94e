"""Space BSG_BI: the shortest chain from a model to a table."""

from decimal import Decimal

from sap_backend.sandbox.builders import analytic_model, decimal, integer, measure, string, table, view
from sap_backend.sandbox.content import Content

SPACE = "BSG_BI"


def add_starter(content: Content) -> None:
    columns = {"ID": integer("ID", key=True), "NAME": string(100, "Name"), "AMOUNT": decimal(17, 2, "Amount")}
    test_table = table("T_TEST", columns, label="Test table")
    test_view = view(
        "V_TEST", test_table, label="Test view", usage="fact", elements={"AMOUNT": measure(columns["AMOUNT"])}
    )
    model = analytic_model(
        "AM_TEST", test_view, attributes=["ID", "NAME"], measures=["AMOUNT"], label="Test model"
    )
    content.put_space(SPACE, "Business intelligence")
    content.put_all(SPACE, test_table, test_view, model)
    rows = ({"ID": n, "NAME": f"Item {n}", "AMOUNT": n * Decimal("10.50")} for n in range(1, 6))
    content.put_rows(SPACE, "AM_TEST", rows)
