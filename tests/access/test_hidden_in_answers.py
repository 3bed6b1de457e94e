"""Whole answers name nothing of a hidden space, and say that they are incomplete."""

from tests.support.graphs import gaps
from tests.support.shared import grant

QUESTIONS = [
    ("describe_space", {}),
    ("describe_space", {"space": "SALES"}),
    ("describe_space", {"space": "SALES", "graph": True}),
    ("get_impact", {"target": "2VR_ORDER_LINE.NET_AMOUNT"}),
    ("find_columns", {"query": "amount"}),
    ("explain_column", {"space": "SALES", "technical_name": "4AM_SALES", "column": "NET_AMOUNT"}),
]


async def test_nothing_hidden_is_named(site):
    async with site.tools(site.key(grant())) as wide, site.tools(site.key(grant(spaces=["SALES"]))) as narrow:
        for tool, arguments in QUESTIONS:
            everything = str(await wide.reply(tool, **arguments))
            assert any(space in everything for space in ("INBOUND", "FINANCE"))
            reply = await narrow.reply(tool, **arguments)
            assert ("denied", "hidden") in gaps(reply["data"])
            assert [word for word in ("INBOUND", "FINANCE", "VBAP", "S4_ERP") if word in str(reply)] == []

        for target in ("VBAP", "VBAX", "S4_ERP", "1LT_SALES_ITEM"):
            error = await narrow.error("get_impact", target=target)
            assert (error["code"], "INBOUND" in error["message"]) == ("NOT_FOUND", False)
        for target in ("INBOUND:1LT_PRODUCT", "inbound:NO_SUCH", "external/INBOUND/S4_ERP"):
            assert (await narrow.error("get_impact", target=target))["code"] == "PERMISSION_DENIED"
