"""Builders of documents in the shapes of real exports, for `Content.put`.

orders = table("ORDERS", {"ID": string(10, key=True), "NET": decimal()})
gross = view("V_GROSS", select(orders, "ID", "NET * 1.19 as GROSS", where="NET > 0"))
content.put_all("SALES", orders, gross, analytic_model("AM_GROSS", gross, measures=["GROSS"]))
"""

from sap_backend.sandbox.builders.columns import column, date, decimal, integer, measure, string
from sap_backend.sandbox.builders.entities import (
    Link,
    access_control,
    delta_table,
    remote_table,
    sql_text_view,
    sqlscript_view,
    table,
    view,
)
from sap_backend.sandbox.builders.flows import (
    Replication,
    data_flow,
    intelligent_lookup,
    replication_flow,
    task_chain,
    transformation_flow,
)
from sap_backend.sandbox.builders.models import Dimension, analytic_model
from sap_backend.sandbox.builders.queries import convert_currency, join, select, shared, source, union

__all__ = [
    "Dimension",
    "Link",
    "Replication",
    "access_control",
    "analytic_model",
    "column",
    "convert_currency",
    "data_flow",
    "date",
    "decimal",
    "delta_table",
    "integer",
    "intelligent_lookup",
    "join",
    "measure",
    "remote_table",
    "replication_flow",
    "select",
    "shared",
    "source",
    "sql_text_view",
    "sqlscript_view",
    "string",
    "table",
    "task_chain",
    "transformation_flow",
    "union",
    "view",
]
