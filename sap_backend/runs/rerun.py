"""The order in which to run things again, so that each reads fresh data."""

from collections.abc import Collection, Mapping, Sequence

from sap_backend.domain.object_types import FLOW_TYPES
from sap_backend.graph.ordering import in_dependency_order, nearest_among
from sap_backend.runs.activities import is_load
from sap_backend.runs.incidents import Downstream
from sap_backend.runs.loads import Logs, last_good_load
from sap_backend.runs.runnables import tasks_in


def keeps_a_copy(below: Downstream, logs: Logs) -> list[str]:
    """The loaders downstream that will not catch up by themselves."""
    found = []
    for node, entry in below.loaders.items():
        runs = logs.runs(node)
        is_used_flow = entry.type in FLOW_TYPES and (node not in logs.histories or any(map(is_load, runs)))
        if (is_used_flow or last_good_load(runs)) and not logs.continuous_run(node):
            found.append(node)
    return found


def rerun_order(
    tasks: Sequence[str],
    sources: Mapping[str, list[str]],
    steps_of: Mapping[str, list[str]],
    unfinished_chains: Collection[str],
) -> list[str]:
    """`tasks`, each after those that it reads from. `sources` has the data's way between them.

    A chain stands for its tasks if it is unfinished or all of them must run, unless another task lies between them.
    """
    needs = nearest_among(tasks, sources)
    inside = {chain: tasks_in([chain], steps_of) for chain in steps_of}
    chain_of: dict[str, str] = {}
    for chain in sorted(
        inside, key=lambda chain: (chain not in unfinished_chains, -len(inside[chain]), chain)
    ):
        members = [task for task in (chain, *inside[chain]) if task in needs]
        is_whole = len(members) == len(inside[chain]) > 1
        if (chain in unfinished_chains or is_whole) and chain_of.keys().isdisjoint(members):
            chain_of |= dict.fromkeys(members, chain)
    tangled = {node for group in _ordered(needs, chain_of) if len(group) > 1 for node in group}
    chain_of = {task: chain for task, chain in chain_of.items() if chain not in tangled}
    return [node for group in _ordered(needs, chain_of) for node in group]


def _ordered(needs: Mapping[str, set[str]], chain_of: Mapping[str, str]) -> list[list[str]]:
    joined: dict[str, list[str]] = {}
    for task, others in needs.items():
        joined.setdefault(chain_of.get(task, task), []).extend(chain_of.get(o, o) for o in sorted(others))
    return in_dependency_order(joined)
