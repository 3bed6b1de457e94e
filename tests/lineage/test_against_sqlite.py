"""No output changes with a source column unless an edge says so. SQLite is the judge of what changes."""

import os
import random
from collections import Counter
from contextlib import closing

import pytest

from datasphere_api.v1.graph_pb2 import COLUMN_USE_REFERENCE
from tests.lineage.making import Known, script_view, short, sql_view, traced
from tests.lineage.random_sql import OUTPUTS, TABLES, Machine, QueryMaker, ScriptMaker

CASES = int(os.environ.get("DSP_PROPERTY_CASES", "120"))
KNOWN = Known(**{name: " ".join(columns) for name, columns in TABLES.items()})


def a_query(chance):
    text = QueryMaker(chance).statement()
    return text, sql_view(" ".join(OUTPUTS), text), lambda machine: machine.rows(text)


def a_script(chance):
    text, run = ScriptMaker(chance).script()
    return text, script_view(" ".join(OUTPUTS), text), run


def cell(chance):
    return chance.choice([0, 1, 1, 2, 2, 3, None])


def changes(chance, run):
    """For each source column: the outputs whose values changed with it, and whether any row did."""
    data = {name: [[cell(chance) for _ in columns] for _ in range(4)] for name, columns in TABLES.items()}
    machine = Machine(data)
    with closing(machine.db):
        before = run(machine)
        for table, columns in TABLES.items():
            for at, column in enumerate(columns):
                machine.load(
                    data | {table: [[*row[:at], cell(chance), *row[at + 1 :]] for row in data[table]]}
                )
                after = run(machine)
                outputs = {
                    name
                    for n, name in enumerate(OUTPUTS)
                    if {row[n] for row in before} != {row[n] for row in after}
                }
                yield (table, column), outputs, Counter(before) != Counter(after)


@pytest.mark.parametrize("make", [a_query, a_script])
def test_whatever_changes_has_an_edge(make):
    seen = Counter()
    for seed in range(CASES):
        chance = random.Random(seed)
        text, document, run = make(chance)
        lineage = traced(document, KNOWN)
        assert lineage.blind_spots == (), text
        for source, changed, any_row_changed in changes(chance, run):
            shaped = {
                column
                for link in lineage.column_links
                if (short(link.referenced), link.referenced_column) == source
                and link.use != COLUMN_USE_REFERENCE
                for column in ([link.dependent_column] if link.dependent_column else link.bears_on or OUTPUTS)
            }
            assert changed <= shaped, (seed, source, text)
            assert shaped or not any_row_changed, (seed, source, text)
            seen.update(changed=len(changed), ruled_out=len(OUTPUTS) - len(shaped))

    # An edge from everything to everything would pass too, and so would outputs that never change.
    assert min(seen["changed"], seen["ruled_out"]) > 2 * CASES, seen
