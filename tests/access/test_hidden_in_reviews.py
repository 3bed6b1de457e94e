"""Health checks, plans and audits name nothing of a space that the caller may not read."""

import json

import pytest

from tests.access.test_hidden_spaces import unmentioned
from tests.support.shared import grant


@pytest.mark.parametrize("own", ["INBOUND", "SALES", "FINANCE"])
async def test_no_review_names_anything_of_a_forbidden_space(site, own):
    content = site.tenant.content
    every_finding = ["exposed_unprotected", "broken_reference", "unused", "duplicate", "persist_candidate"]
    questions = [("plan_transport", {"space": own, "target_environment": "PRD"})]
    for space in (own, ""):
        questions += [
            ("check_health", {"space": space}),
            ("audit_space", {"space": space, "findings": every_finding}),
        ]
    async with site.tools(site.key(grant())) as wide:
        await wide.data("check_health")
    site.tenant.requests.clear()
    async with site.tools(site.key(grant(spaces=[own]))) as narrow:
        text = json.dumps([await narrow.data(tool, limit=200, **arguments) for tool, arguments in questions])
    others = content.spaces.keys() - {own}
    assert [
        name for name in (*unmentioned(content, own), *(f"{space}:" for space in others)) if name in text
    ] == []
    assert not [r.path for r in site.tenant.requests for space in others if f"/tasks/logs/{space}" in r.path]
