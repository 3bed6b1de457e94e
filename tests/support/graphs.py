"""Replies reduced to what a test compares."""


def name_in(node):
    return node.rpartition("/")[2] if node.startswith("external/") else node.partition(":")[2]


def arrows(data):
    return {(name_in(edge["dependent"]), name_in(edge["referenced"]), edge["kind"]) for edge in data["edges"]}


def gaps(data):
    assert data["complete"] is not bool(data["gaps"])
    return {(gap["reason"], gap["subject"]) for gap in data["gaps"]}


def resolve(content, evidence):
    """What an evidence pointer names in the tenant's own copy of the definition."""
    found = content.document(*evidence["object"].split(":", 1))
    for step in evidence["pointer"].split("/")[1:]:
        found = found[int(step) if isinstance(found, list) else step.replace("~1", "/").replace("~0", "~")]
    return found


def column_arrows(data):
    return {
        (
            name_in(e["dependent"]),
            e["dependent_column"],
            name_in(e["referenced"]),
            e["referenced_column"],
            e["kind"],
        )
        for e in data["edges"]
    }


def definition_reads(tenant):
    """Requests that fetched one definition, or several at once."""
    return [
        r
        for r in tenant.requests
        if r.path.endswith("/content") or (r.path.count("/") == 7 and "dwaas" in r.path)
    ]
