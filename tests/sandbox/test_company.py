import pytest

from sap_backend.sandbox import company

LOGS = "/api/v1/datasphere/tasks/logs"


def bodies(content):
    return {
        (s.name, name): stored.body for s in content.spaces.values() for name, stored in s.objects.items()
    }


async def test_last_nights_sales_chain_completed_with_a_failed_step(client):
    latest = (await client.get(f"{LOGS}/SALES/objects/TC_SALES_NIGHTLY")).json()[0]
    details = {"accept": "application/vnd.sap.datasphere.task.log.details+json"}
    chain = (await client.get(f"{LOGS}/SALES/{latest['logId']}", headers=details)).json()
    step = (await client.get(f"{LOGS}/SALES/{chain['children'][0]['logId']}", headers=details)).json()

    assert (await client.get(f"{LOGS}/SALES/{latest['logId']}")).json() == {"status": "COMPLETED"}
    assert (step["objectId"], step["status"], step["messages"][-1]["severity"]) == (
        "TF_ORDER_LINE",
        "FAILED",
        "ERROR",
    )


async def test_a_later_run_mended_the_budget_load(client):
    runs = (await client.get(f"{LOGS}/FINANCE/objects/DF_BUDGET")).json()

    assert [run["status"] for run in runs[:2]] == ["COMPLETED", "FAILED"]


async def test_a_missing_task_privilege_is_an_empty_403(client, tenant):
    tenant.behaviour.tasks_denied = True
    reply = await client.get(f"{LOGS}/FINANCE/objects/DF_BUDGET")

    assert (reply.status_code, reply.content) == (403, b"")


def test_dev_and_prd_differ_only_as_the_story_says():
    dev, prd = bodies(company("DEV")), bodies(company("PRD"))

    assert {name for _, name in dev.keys() - prd.keys()} == {"1LT_RETURNS", "3VR_RETURNS"}
    assert {name for _, name in prd.keys() - dev.keys()} == {"3VR_KEY_ACCOUNTS"}
    changed = {key[1] for key in dev.keys() & prd.keys() if dev[key] != prd[key]}
    assert changed == {"2VD_CUSTOMER", "2VD_PRODUCT", "2VR_ORDER_LINE"}


@pytest.mark.parametrize("environment", ["DEV", "PRD"])
def test_exactly_one_reference_is_broken(environment):
    content = company(environment)
    dangling = [
        (name, reference)
        for space, name in bodies(content)
        for reference in content.get(space, name).references
        if not content.resolve(space, reference)
    ]

    assert dangling == [("2VR_COST_CENTER", "1LT_COST_CENTER")]
