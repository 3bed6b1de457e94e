"""Space SALES: the order model, and most of what sets DEV apart from PRD."""

from sap_backend.sandbox.builders import (
    Dimension,
    Link,
    access_control,
    analytic_model,
    decimal,
    integer,
    intelligent_lookup,
    join,
    measure,
    select,
    shared,
    source,
    string,
    table,
    task_chain,
    transformation_flow,
    union,
    view,
)
from sap_backend.sandbox.builders.queries import Relation
from sap_backend.sandbox.company import inbound
from sap_backend.sandbox.content import Content
from sap_backend.sandbox.documents import Document

SPACE = "SALES"


def add_sales(content: Content, *, development: bool) -> None:
    def from_inbound(name: str, alias: str = "") -> Relation:
        return shared(inbound.SPACE, content.document(inbound.SPACE, name), alias)

    customer_columns = ["CUSTOMER_ID", "CUSTOMER_NAME", "COUNTRY"]
    customer = view(
        "2VD_CUSTOMER",
        select(from_inbound("1LT_CUSTOMER"), *customer_columns, *([] if development else ["SEGMENT"])),
        label="고객",
        usage="dimension",
        elements={"COUNTRY": string(3 if development else 2, "국가")},
    )
    product = view("2VD_PRODUCT", from_inbound("1LT_PRODUCT"), label="製品", usage="dimension")
    if development:
        product["editorSettings"]["2VD_PRODUCT"]["uiModel"] = '{"contents":{"symbol":{"x":240,"y":80}}}'

    order_lines = select(
        join(
            from_inbound("1LT_SALES_ORDER", "H"),
            from_inbound("1LT_SALES_ITEM", "I"),
            "H.ORDER_ID = I.ORDER_ID",
        ),
        *("H.ORDER_ID", "I.ITEM_NO", "H.ORDER_DATE", "H.CUSTOMER_ID", "H.SALES_ORG", "H.CURRENCY"),
        *("I.PRODUCT_ID", "I.QUANTITY", "I.NET_AMOUNT", "I.COST_AMOUNT"),
        where="H.STATUS <> 'X'",
    )
    lines = table("2LT_ORDER_LINE", order_lines.elements, label="Order lines")
    load_lines = transformation_flow("TF_ORDER_LINE", order_lines, lines, label="Join orders and items")
    margin = "NET_AMOUNT * 0.98 - COST_AMOUNT" if development else "NET_AMOUNT - COST_AMOUNT"
    enriched = view(
        "2VR_ORDER_LINE",
        select(lines, *order_lines.elements, f"{margin} as MARGIN", "YEAR(ORDER_DATE) as ORDER_YEAR"),
        label="Order lines with margin",
        elements={"MARGIN": decimal(17, 2, "Deckungsbeitrag"), "ORDER_YEAR": integer("Geschäftsjahr")},
    )

    permissions = table(
        "1LT_SALES_ORG_ACCESS",
        {"USER_ID": string(100, "User", key=True), "SALES_ORG": string(4, "Verkaufsorganisation", key=True)},
        label="Who may see which sales organisation",
    )
    control = access_control(
        "DAC_SALES_ORG", permissions, user="USER_ID", criteria=["SALES_ORG"], label="By sales organisation"
    )
    amounts = ("QUANTITY", "NET_AMOUNT", "COST_AMOUNT", "MARGIN")
    to_customer, to_product = {"CUSTOMER_ID": "CUSTOMER_ID"}, {"PRODUCT_ID": "PRODUCT_ID"}
    fact = view(
        "3VF_SALES_ORDER",
        enriched,
        label="Kundenaufträge (Fakten)",
        usage="fact",
        exposed=True,
        elements={name: measure(source(enriched).elements[name]) for name in amounts},
        associations={"_CUSTOMER": Link(customer, to_customer), "_PRODUCT": Link(product, to_product)},
        protected_by=Link(control, {"SALES_ORG": "SALES_ORG"}),
    )
    year = {"P_YEAR": integer("Geschäftsjahr")}
    fact_of_year = view(
        "3VF_SALES_YEAR",
        select(fact, where="ORDER_YEAR = :P_YEAR"),
        label="Orders of one year",
        usage="fact",
        parameters=year,
        associations={"_CUSTOMER": Link(customer, to_customer), "_PRODUCT": Link(product, to_product)},
    )
    model = analytic_model(
        "4AM_SALES",
        fact_of_year,
        attributes=["ORDER_ID", "ORDER_DATE", "SALES_ORG", "CUSTOMER_ID", "PRODUCT_ID"],
        measures=["QUANTITY", "NET_AMOUNT", "COST_AMOUNT"],
        dimensions={
            "_CUSTOMER": Dimension(customer, to_customer, ["CUSTOMER_NAME", "COUNTRY"]),
            "_PRODUCT": Dimension(product, to_product, ["PRODUCT_NAME", "CATEGORY"]),
        },
        calculated={"GROSS_PROFIT": "NET_AMOUNT - COST_AMOUNT"},
        restricted={"DOMESTIC_REVENUE": ("NET_AMOUNT", "SALES_ORG = '1000'")},
        variables=year,
        label="Sales analysis",
    )
    by_organisation = view(
        "3VR_REVENUE_BY_ORG",
        select(
            fact,
            "SALES_ORG",
            "ORDER_YEAR",
            "SUM(NET_AMOUNT) as REVENUE",
            group_by=["SALES_ORG", "ORDER_YEAR"],
        ),
        label="Umsatz je Verkaufsorganisation",
        exposed=True,
    )
    by_customer = view(
        "3VR_CUSTOMER_MARGIN",
        select(
            join(source(enriched, "L"), source(customer, "C"), "L.CUSTOMER_ID = C.CUSTOMER_ID", "left"),
            *("C.CUSTOMER_ID", "C.CUSTOMER_NAME", "SUM(L.NET_AMOUNT) as REVENUE", "SUM(L.MARGIN) as MARGIN"),
            group_by=["C.CUSTOMER_ID", "C.CUSTOMER_NAME"],
        ),
        label="고객별 매출 이익",
        exposed=True,
        sql=True,
    )
    direct = select(enriched, "'DIRECT' as CHANNEL", "ORDER_DATE", "PRODUCT_ID", "NET_AMOUNT")
    online = select(from_inbound("1RT_WEB_ORDER"), "'WEB' as CHANNEL", "PLACED_ON", "SKU", "TOTAL")
    channels = view("2VR_ALL_CHANNELS", source(union(direct, online), "Union 1"), label="全チャネルの売上")
    # Errors are ignored, so the chain ends COMPLETED even on a night when its flow fails.
    nightly = task_chain(
        "TC_SALES_NIGHTLY", load_lines, enriched, ignore_errors=True, label="Nightly sales load"
    )

    prices = table(
        "1LT_MARKET_PRICE",
        {"ARTICLE": string(40, "Artikel", key=True), "PRICE": decimal(17, 2, "Preis")},
        label="Marktpreise",
    )
    matched_prices = intelligent_lookup(
        "IL_MARKET_PRICE",
        prices,
        product,
        match={"ARTICLE": "PRODUCT_NAME"},
        returns=["CATEGORY"],
        label="Match market prices to products",
    )

    content.put_space(SPACE, "Vertrieb")
    content.put_all(
        SPACE, customer, product, lines, load_lines, enriched, permissions, control, fact, fact_of_year
    )
    content.put_all(SPACE, model, by_organisation, by_customer, channels, nightly, prices, matched_prices)
    content.put(SPACE, _returns(from_inbound("1LT_RETURNS")) if development else _key_accounts(customer))


def _returns(returns: Relation) -> Document:
    """Only in DEV, and so is its source."""
    query = select(returns, "PRODUCT_ID", "SUM(REFUND) as REFUNDS", group_by=["PRODUCT_ID"])
    return view("3VR_RETURNS", query, label="Retouren je Produkt")


def _key_accounts(customer: Document) -> Document:
    """Only in PRD. It uses a column that DEV has dropped, and one whose type DEV has changed."""
    query = select(customer, "CUSTOMER_ID", "COUNTRY", "SEGMENT", where="SEGMENT = 'A'")
    return view("3VR_KEY_ACCOUNTS", query, label="Key accounts")
