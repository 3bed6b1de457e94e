from decimal import Decimal
from xml.etree import ElementTree

import pytest

from sap_backend.sandbox.builders import decimal, remote_table, table, view

ROOT = "/api/v1/datasphere/consumption"
ORDERS = f"{ROOT}/relational/SALES/3VF_SALES_ORDER/_3VF_SALES_ORDER"
MODEL = f"{ROOT}/analytical/SALES/4AM_SALES/_4AM_SALES"


async def rows(client, path, **options):
    reply = await client.get(path, params={f"${name}": value for name, value in options.items()})
    return reply.raise_for_status().json(parse_float=Decimal)["value"]


async def test_the_catalog_has_only_what_is_exposed_and_a_model_has_no_relational_url(client):
    assets = {asset["name"]: asset for asset in await rows(client, f"{ROOT}/catalog/spaces('SALES')/assets")}

    assert set(assets) == {"3VF_SALES_ORDER", "3VR_REVENUE_BY_ORG", "3VR_CUSTOMER_MARGIN", "4AM_SALES"}
    assert (assets["4AM_SALES"]["assetRelationalDataUrl"], assets["4AM_SALES"]["hasParameters"]) == (
        None,
        True,
    )
    assert "INBOUND" not in [space["name"] for space in await rows(client, f"{ROOT}/catalog/spaces")]


async def test_every_asset_has_metadata_that_names_its_entity_set(client):
    for asset in await rows(client, f"{ROOT}/catalog/assets"):
        url = asset["assetRelationalMetadataUrl"] or asset["assetAnalyticalMetadataUrl"]
        entity_set = ElementTree.fromstring((await client.get(url)).content).find(".//{*}EntitySet")

        assert entity_set.get("Name").removeprefix("_") == asset["name"]
        assert (await client.get(url, headers={"accept": "application/json"})).status_code == 406


@pytest.mark.parametrize("relative", [False, True])
async def test_next_links_lead_through_all_rows_but_top_gets_none(client, tenant, relative):
    tenant.behaviour.data_page_size, tenant.behaviour.relative_next_links = 20, relative
    sizes, url = [], client.base_url.join(f"{ORDERS}?$select=ORDER_ID")
    while url:
        page = (await client.get(url)).json()
        sizes.append(len(page["value"]))
        url = "@odata.nextLink" in page and url.join(page["@odata.nextLink"])
    cut = (await client.get(ORDERS, params={"$top": 30})).json()

    assert sizes == [20, 20, 8]
    assert len(cut["value"]) == 20 and "@odata.nextLink" not in cut


async def test_a_relational_read_filters_sorts_selects_and_counts(client):
    text = "startswith(PRODUCT_ID,'P-C') and not (QUANTITY lt 10) and ORDER_DATE ge 2025-01-01"
    found = await rows(client, ORDERS, filter=text, orderby="QUANTITY desc", select="QUANTITY")
    counted = (await client.get(ORDERS, params={"$filter": text, "$count": "true", "$top": 0})).json()

    assert (found[0], found[-1]) == ({"QUANTITY": 11}, {"QUANTITY": 10})
    assert (counted["@odata.count"], counted["value"]) == (len(found), [])


async def test_an_analytical_select_aggregates_the_rows_of_the_chosen_year(client):
    totals = await rows(client, f"{MODEL}(P_YEAR=2025)/Set", select="SALES_ORG,NET_AMOUNT")
    lines = await rows(client, ORDERS, filter="ORDER_YEAR eq 2025 and SALES_ORG eq '1000'")

    assert len(totals) == 3
    assert totals[0] == {"SALES_ORG": "1000", "NET_AMOUNT": sum(line["NET_AMOUNT"] for line in lines)}


@pytest.mark.parametrize(
    ("url", "status"),
    [
        (MODEL, 400),
        (f"{MODEL}(P_YEAR=2025)", 400),
        (f"{MODEL}(P_YEAR='2025')/Set", 400),
        (f"{MODEL}(P_YEAR=2025)/Set?$count=true", 400),
        (f"{ORDERS}?$filter=CUSTOMER_ID eq 'O''Neil'", 400),
        (f"{ORDERS}?$filter=tolower(CUSTOMER_ID) eq 'c100'", 400),
        (f"{ORDERS}?$select=NOPE", 400),
        (f"{ORDERS}?$search=bike", 400),
        (f"{ROOT}/relational/SALES/3VF_SALES_ORDER/3VF_SALES_ORDER", 404),
        (f"{ROOT}/relational/SALES/4AM_SALES/$metadata", 404),
        (f"{ROOT}/relational/BSG_BI/V_TEST/$metadata", 404),
    ],
)
async def test_what_a_tenant_cannot_do_is_refused(client, url, status):
    assert (await client.get(url)).json()["error"]["code"] == str(status)


async def test_an_analytical_read_needs_a_language(client):
    del client.headers["accept-language"]

    assert (await client.get(f"{MODEL}(P_YEAR=2025)/Set")).status_code == 400


async def test_a_federated_asset_loses_paging_and_ranges_until_it_is_persisted(client, tenant):
    remote = remote_table("R", ["ID"], connection="ERP", remote="R")
    tenant.content.put_all("S", remote, view("LIVE", remote, exposed=True))

    async def statuses():
        queries = ("$filter=ID eq 'a'", "$filter=ID gt 'a'", "$top=1")
        return [(await client.get(f"{ROOT}/relational/S/LIVE/LIVE?{query}")).status_code for query in queries]

    assert await statuses() == [200, 400, 400]
    tenant.content.put_run("S", "LIVE")
    assert await statuses() == [200, 200, 200]


async def test_odd_names_are_renamed_and_decimals_keep_every_digit(client, tenant):
    tenant.content.put("S", view("A.B", table("T", {"/BIC/X": decimal(19, 2)}), exposed=True))
    tenant.content.put_rows("S", "A.B", [{"/BIC/X": Decimal("12345678901234567.89")}])

    assert '[{"_BIC_X":12345678901234567.89}]' in (await client.get(f"{ROOT}/relational/S/A.B/A_B")).text
