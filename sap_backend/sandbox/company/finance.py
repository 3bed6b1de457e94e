"""Space FINANCE: plan against actuals in one currency, and the leftovers that an audit finds."""

from sap_backend.sandbox.builders import (
    analytic_model,
    convert_currency,
    data_flow,
    date,
    decimal,
    integer,
    measure,
    remote_table,
    select,
    shared,
    sqlscript_view,
    string,
    table,
    task_chain,
    view,
)
from sap_backend.sandbox.company import sales
from sap_backend.sandbox.content import Content

SPACE = "FINANCE"

_PLAN_AGAINST_ACTUAL = """\
-- Take the actuals from the converted view, so that both sides are in euros.
actuals = SELECT "SALES_ORG", "ORDER_YEAR", SUM("NET_AMOUNT_EUR") AS "ACTUAL"
    FROM "2VR_REVENUE_EUR"
    GROUP BY "SALES_ORG", "ORDER_YEAR";
RETURN SELECT p."SALES_ORG", p."PLAN_YEAR", p."PLAN_AMOUNT", a."ACTUAL"
    FROM "1LT_BUDGET" AS p
    LEFT JOIN :actuals AS a ON a."SALES_ORG" = p."SALES_ORG" AND a."ORDER_YEAR" = p."PLAN_YEAR";
"""
_CURRENCY_VIEWS = {
    "TCURR": (
        "Exchange rates",
        {"FCURR": string(5), "TCURR": string(5), "GDATU": date(), "UKURS": decimal(9, 5)},
    ),
    "TCURV": ("Exchange rate types", {"KURST": string(4), "BWAER": string(5)}),
    "TCURF": ("Conversion factors", {"FCURR": string(5), "TCURR": string(5), "FFACT": decimal(9, 0)}),
    "TCURN": ("Quotations", {"FCURR": string(5), "TCURR": string(5), "NOTATION": string(1)}),
    "TCURX": ("Decimal places", {"CURRKEY": string(5), "CURRDEC": integer()}),
}


def add_finance(content: Content) -> None:
    content.put_space(SPACE, "Finanzen und Controlling")
    for name, (label, columns) in _CURRENCY_VIEWS.items():
        stored = table(f"SAP.CURRENCY.TABLE.{name}", columns, label=label)
        content.put_all(SPACE, stored, view(f"SAP.CURRENCY.VIEW.{name}", stored, label=label))

    in_euros = convert_currency(
        "NET_AMOUNT_EUR",
        amount="NET_AMOUNT",
        currency="CURRENCY",
        to="'EUR'",
        on_date="ORDER_DATE",
        space=SPACE,
    )
    orders = shared(sales.SPACE, content.document(sales.SPACE, "3VF_SALES_ORDER"))
    revenue = view(
        "2VR_REVENUE_EUR",
        select(orders, "ORDER_ID", "ITEM_NO", "SALES_ORG", "ORDER_YEAR", in_euros),
        label="Umsatz in Konzernwährung",
        usage="fact",
        elements={"NET_AMOUNT_EUR": measure(decimal(17, 2, "Umsatz in EUR"))},
    )
    model = analytic_model(
        "4AM_REVENUE",
        revenue,
        attributes=["SALES_ORG", "ORDER_YEAR"],
        measures=["NET_AMOUNT_EUR"],
        label="Group revenue",
    )
    plan = {
        "SALES_ORG": string(4, "Verkaufsorganisation", key=True),
        "PLAN_YEAR": integer("Planjahr", key=True),
        "PLAN_AMOUNT": decimal(19, 2, "予算"),
    }
    planning = remote_table(
        "1RT_PLAN", plan, connection="PLANNING", remote='"PLAN"."REVENUE"', label="Planning"
    )
    budget = table("1LT_BUDGET", plan, label="売上予算")
    load_budget = data_flow("DF_BUDGET", planning, budget, label="Budget from the planning system")
    comparison = sqlscript_view(
        "3VR_PLAN_ACTUAL",
        _PLAN_AGAINST_ACTUAL,
        plan | {"ACTUAL": decimal(17, 2, "Ist")},
        label="Plan-Ist-Vergleich",
    )
    daily = task_chain("TC_FINANCE_DAILY", load_budget, label="Daily finance load")
    content.put_all(SPACE, revenue, model, planning, budget, load_budget, comparison, daily)

    content.put(SPACE, table("1LT_BUDGET_OLD", plan, label="Budget (old copy)"))
    content.put(SPACE, view("3VR_FORECAST", budget, label="Forecast (draft)"), status="NotDeployed")
    # Its source has been deleted.
    cost_centres = view(
        "2VR_COST_CENTER", select("1LT_COST_CENTER", "COST_CENTER", "NAME"), label="Kostenstellen"
    )
    content.put(SPACE, cost_centres, status="DesignTimeError")
