"""Who put DEV ahead of PRD, and when."""

from datetime import datetime, timedelta

from sap_backend.sandbox.content import Content

_WORK = {
    ("INBOUND", "1LT_RETURNS"): ("DATA_ENGINEER", 21),
    ("SALES", "3VR_RETURNS"): ("DATA_ENGINEER", 20),
    ("SALES", "2VD_CUSTOMER"): ("SALES_MODELLER", 19),
    ("SALES", "2VD_PRODUCT"): ("SALES_MODELLER", 18),
    ("SALES", "2VR_ORDER_LINE"): ("FINANCE_MODELLER", 17),
}
"""The SAP user, and how many hours ago."""


def date_yesterdays_work(development: Content, now: datetime) -> list[tuple[str, str]]:
    """Returns the space and name of each object that was made or edited. Before, it was as PRD has it."""
    for (space, name), (user, hours) in _WORK.items():
        stored = development.get(space, name)
        stored.changed_by = user
        stored.changed_on = stored.deployed_on = now - timedelta(hours=hours)
    return list(_WORK)
