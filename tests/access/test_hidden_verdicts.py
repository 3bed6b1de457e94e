"""What a caller may not see leaves a verdict open, and never turns it around."""

from sap_backend.sandbox import Content
from sap_backend.sandbox import builders as b
from tests.support.graphs import gaps
from tests.support.rig import stand_in
from tests.support.shared import grant, shared_in_process


async def test_an_association_into_a_hidden_space_leaves_protection_unconfirmed(tmp_path):
    data, rights = b.table("DATA", ["ID", "ORG"]), b.table("RIGHTS", ["USER", "ORG"])
    control = b.access_control("CONTROL", rights, user="USER", criteria=["ORG"])
    guarded = b.view("GUARDED", data, protected_by=b.Link(control, {"ORG": "ORG"}))
    above = b.view("ABOVE", b.shared("HR", guarded))

    def fact(name, target):
        link = b.Link(target, {"ID": "ID"})
        return b.view(name, data, usage="fact", exposed=True, associations={"_D": link})

    content = Content()
    content.put_all("HR", data, rights, control, guarded)
    content.put_all(
        "OWN",
        data,
        above,
        fact("DIRECT", b.shared("HR", guarded)),
        fact("INDIRECT", above),
        fact("OPEN", data),
    )
    async with shared_in_process(tmp_path, stand_in(content)) as site:
        for spaces in (["OWN", "HR"], ["OWN"]):
            async with site.tools(site.key(grant(spaces=spaces))) as tools:
                audit = await tools.data("audit_space", space="OWN", findings=["exposed_unprotected"])
            assert [i["id"] for i in audit["items"] if i["finding"] == "exposed_unprotected"] == ["OWN:OPEN"]
            assert {("protection_unconfirmed", f"OWN:{name}") for name in ("DIRECT", "INDIRECT")} <= gaps(
                audit
            )
