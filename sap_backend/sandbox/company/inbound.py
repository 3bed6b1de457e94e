"""Space INBOUND: what arrives from the source systems, shared with the other spaces."""

from sap_backend.sandbox.builders import (
    Replication,
    data_flow,
    date,
    decimal,
    delta_table,
    integer,
    remote_table,
    replication_flow,
    string,
    table,
    task_chain,
)
from sap_backend.sandbox.content import Content

SPACE = "INBOUND"


def add_inbound(content: Content, *, development: bool) -> None:
    order_columns = {
        "ORDER_ID": string(10, "Sales order", key=True),
        "ORDER_DATE": date("Belegdatum"),
        "CUSTOMER_ID": string(10, "Customer"),
        "SALES_ORG": string(4, "Verkaufsorganisation"),
        "CURRENCY": string(5, "Währung"),
        "STATUS": string(1, "Status"),
    }
    order_origins = {
        "ORDER_ID": "VBELN",
        "ORDER_DATE": "AUDAT",
        "CUSTOMER_ID": "KUNNR",
        "SALES_ORG": "VKORG",
        "CURRENCY": "WAERK",
        "STATUS": "GBSTK",
    }
    item_columns = {
        "ORDER_ID": string(10, "Sales order", key=True),
        "ITEM_NO": integer("Item", key=True),
        "PRODUCT_ID": string(18, "Product"),
        "QUANTITY": decimal(13, 3, "Quantity"),
        "NET_AMOUNT": decimal(17, 2, "Nettowert"),
        "COST_AMOUNT": decimal(17, 2, "Cost"),
    }
    item_origins = {
        "ORDER_ID": "VBELN",
        "ITEM_NO": "POSNR",
        "PRODUCT_ID": "MATNR",
        "QUANTITY": "KWMENG",
        "NET_AMOUNT": "NETWR",
        "COST_AMOUNT": "WAVWR",
    }
    orders, orders_twin = delta_table("1LT_SALES_ORDER", order_columns, label="Kundenaufträge")
    items, items_twin = delta_table("1LT_SALES_ITEM", item_columns, label="Auftragspositionen")
    replicate_sales = replication_flow(
        "RF_S4_SALES",
        Replication("VBAK", orders_twin, order_origins),
        Replication("VBAP", items_twin, item_origins),
        connection="S4_ERP",
        container="/SLT/001",
        label="Sales orders from the ERP system",
    )

    accounts = remote_table(
        "1RT_CRM_ACCOUNT",
        {
            "ACCOUNT_NO": string(10, key=True),
            "COMPANY": string(80),
            "COUNTRY_ISO": string(2),
            "TIER": string(1),
        },
        connection="CRM_DB",
        remote='"CRM"."ACCOUNT"',
        label="CRM accounts",
    )
    customers = table(
        "1LT_CUSTOMER",
        {
            "CUSTOMER_ID": string(10, "Customer", key=True),
            "CUSTOMER_NAME": string(80, "고객 이름"),
            "COUNTRY": string(2, "국가"),
            "SEGMENT": string(1, "Segment"),
        },
        label="고객 마스터",
    )
    load_customers = data_flow(
        "DF_CRM_CUSTOMER",
        accounts,
        customers,
        {
            "CUSTOMER_ID": "ACCOUNT_NO",
            "CUSTOMER_NAME": "TRIM(COMPANY)",
            "COUNTRY": "UPPER(COUNTRY_ISO)",
            "SEGMENT": "TIER",
        },
        label="Customers from CRM",
    )
    products = table(
        "1LT_PRODUCT",
        {
            "PRODUCT_ID": string(18, "Product", key=True),
            "PRODUCT_NAME": string(40, "製品名"),
            "CATEGORY": string(20, "製品カテゴリ"),
        },
        label="製品マスタ",
    )
    replicate_products = replication_flow(
        "RF_PLM_PRODUCT", Replication("PRODUCT", products), connection="PLM", label="Products from PLM"
    )
    web_orders = remote_table(
        "1RT_WEB_ORDER",
        {
            "CART_ID": string(10, "Cart", key=True),
            "PLACED_ON": date("Placed on"),
            "SKU": string(18, "Article"),
            "TOTAL": decimal(17, 2, "Total"),
        },
        connection="WEBSHOP",
        remote="<NULL>\x7fshop\x7forders",
        label="Web shop orders (live)",
    )
    master_data = task_chain("TC_MASTER_DATA", replicate_products, load_customers, label="Stammdaten laden")
    nightly = task_chain("TC_INBOUND_NIGHTLY", master_data, replicate_sales, label="Nightly inbound load")

    content.put_space(SPACE, "Inbound layer")
    content.put_all(SPACE, orders, orders_twin, items, items_twin, replicate_sales, accounts, customers)
    content.put_all(SPACE, load_customers, products, replicate_products, web_orders, master_data, nightly)
    if development:
        returns = {
            "RETURN_ID": string(10, "Return", key=True),
            "PRODUCT_ID": string(18, "Product"),
            "REFUND": decimal(17, 2, "Refund"),
        }
        content.put(SPACE, table("1LT_RETURNS", returns, label="Retouren"))
