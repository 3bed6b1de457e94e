"""The tasks of a chain that run only after another has failed."""

from collections import defaultdict

import msgspec

from sap_backend.lineage.model import Document

# Real chains have ANY and COMPLETED. What an error port writes is a guess, so it is whatever else there is.
_AFTER_SUCCESS = ("ANY", "COMPLETED")


class _Task(msgspec.Struct, rename="camel"):
    object_id: str = ""


class _Node(msgspec.Struct, rename="camel"):
    id: int | str
    task_identifier: _Task | None = None


class _End(msgspec.Struct, rename="camel"):
    node_id: int | str
    status_required: str = "ANY"


class _Link(msgspec.Struct, rename="camel"):
    start_node: _End
    end_node: _End


class _Chain(msgspec.Struct):
    nodes: list[_Node]
    links: list[_Link]


class _Chains(msgspec.Struct):
    taskchains: dict[str, _Chain]


def error_branch_tasks(document: Document, name: str) -> set[str]:
    """The names of the objects that lie only behind an error port. Empty if the chain's links cannot be read."""
    try:
        chain = msgspec.convert(document, _Chains).taskchains[name]
    except (msgspec.ValidationError, KeyError):
        return set()
    following = defaultdict(set)
    for link in chain.links:
        if link.start_node.status_required in _AFTER_SUCCESS:
            following[link.start_node.node_id].add(link.end_node.node_id)
    reached = {node.id for node in chain.nodes} - {link.end_node.node_id for link in chain.links}
    pending = list(reached)
    while pending:
        further = following[pending.pop()] - reached
        reached |= further
        pending += further
    tasks = {node.id: node.task_identifier.object_id for node in chain.nodes if node.task_identifier}
    return set(tasks.values()) - {task for node, task in tasks.items() if node in reached}
