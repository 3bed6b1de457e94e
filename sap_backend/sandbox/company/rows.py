"""The rows of the exposed views and models, all derived from one list of order lines so that totals agree."""

from collections.abc import Sequence
from decimal import Decimal

from sap_backend.sandbox.company import finance, sales
from sap_backend.sandbox.content import Content, Row

_CUSTOMER_COLUMNS = ("CUSTOMER_ID", "CUSTOMER_NAME", "COUNTRY", "SALES_ORG")
_CUSTOMERS = (
    ("C100", "Nordlicht Fahrräder GmbH", "DE", "1000"),
    ("C200", "Alpenrad Großhandel AG", "DE", "1000"),
    ("C300", "한빛 자전거", "KR", "2000"),
    ("C400", "青空サイクル", "JP", "2000"),
    ("C500", "Fjord Sykkel AS", "NO", "3000"),
    ("C600", "Rider's Corner Ltd", "GB", "3000"),
)
_PRODUCT_COLUMNS = ("PRODUCT_ID", "PRODUCT_NAME", "CATEGORY")
_PRODUCTS = (
    ("P-CITY", "City bike", "Bikes", "649.00"),
    ("P-CARGO", "Cargo bike", "Bikes", "2890.00"),
    ("P-HELMET", "Helmet", "Accessories", "59.90"),
    ("P-LIGHT", "Light set", "Accessories", "24.95"),
    ("P-BATTERY", "Battery", "Parts", "419.50"),
)
_CENT = Decimal("0.01")


def add_rows(content: Content, *, development: bool) -> None:
    lines = [_order_line(number, development) for number in range(48)]
    content.put_rows(sales.SPACE, "3VF_SALES_ORDER", lines)
    content.put_rows(sales.SPACE, "4AM_SALES", [line | {"P_YEAR": line["ORDER_YEAR"]} for line in lines])
    content.put_rows(sales.SPACE, "3VR_REVENUE_BY_ORG", _totals(lines, ("SALES_ORG", "ORDER_YEAR")))
    content.put_rows(sales.SPACE, "3VR_CUSTOMER_MARGIN", _totals(lines, ("CUSTOMER_ID", "CUSTOMER_NAME")))
    in_euros = [line | {"NET_AMOUNT_EUR": line["NET_AMOUNT"]} for line in lines]
    content.put_rows(finance.SPACE, "4AM_REVENUE", in_euros)


def _order_line(number: int, development: bool) -> Row:
    order, item = divmod(number, 2)
    customer = _CUSTOMERS[order % len(_CUSTOMERS)]
    *product, price = _PRODUCTS[number * 3 % len(_PRODUCTS)]
    year, quantity = 2025 + order // 12, 1 + number * 7 % 11
    net = quantity * Decimal(price)
    cost = (net * (55 + number % 4 * 5) / 100).quantize(_CENT)
    return {
        "ORDER_ID": str(4500001 + order),
        "ITEM_NO": 10 * (item + 1),
        "ORDER_DATE": f"{year}-{order % 12 + 1:02}-{order + 3:02}",
        "ORDER_YEAR": year,
        **dict(zip(_CUSTOMER_COLUMNS, customer, strict=True)),
        **dict(zip(_PRODUCT_COLUMNS, product, strict=True)),
        "CURRENCY": "EUR",
        "QUANTITY": Decimal(quantity),
        "NET_AMOUNT": net,
        "COST_AMOUNT": cost,
        "MARGIN": (net * Decimal("0.98" if development else 1) - cost).quantize(_CENT),
        "GROSS_PROFIT": net - cost,
        "DOMESTIC_REVENUE": net if customer[3] == "1000" else None,
    }


def _totals(lines: list[Row], keys: Sequence[str]) -> list[Row]:
    totals: dict[tuple[object, ...], Row] = {}
    for line in lines:
        group = {key: line[key] for key in keys}
        total = totals.setdefault(tuple(group.values()), group | {"REVENUE": 0, "MARGIN": 0})
        total["REVENUE"] += line["NET_AMOUNT"]
        total["MARGIN"] += line["MARGIN"]
    return list(totals.values())
