"""No output changes with a source column unless an edge says so. SQLite is the judge of what changes."""

import os
import random
import re
from collections import Counter, defaultdict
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


def shaped_outputs(lineage):
    shaped = defaultdict(set)
    for link in lineage.column_links:
        if link.use != COLUMN_USE_REFERENCE:
            outputs = [link.dependent_column] if link.dependent_column else link.bears_on or OUTPUTS
            shaped[short(link.referenced), link.referenced_column].update(outputs)
    return shaped


def named_columns(text):
    """Read off the text, where each column has its table's alias."""
    return sorted(
        {
            (table, column)
            for table, alias in re.findall(r"\b(T\d+) (S\d+)", text)
            for column in re.findall(rf"\b{alias}\.([A-F])", text)
        }
    )


def changes(chance, text, run, sources):
    """For each change to one of these columns: the outputs whose values changed, and whether any row did."""
    tables = sorted(set(re.findall(r"\bT\d+", text)))
    data = {name: [[cell(chance) for _ in TABLES[name]] for _ in range(4)] for name in tables}
    machine = Machine(data)
    with closing(machine.db):
        before = run(machine)
        for table, column in sources:
            # One value in every row turns a condition on the column wholly on or off.
            for value in (0, 3, "rowid % 4"):
                machine.db.execute(f"UPDATE {table} SET {column} = {value}")
                after = run(machine)
                outputs = {
                    name
                    for n, name in enumerate(OUTPUTS)
                    if {row[n] for row in before} != {row[n] for row in after}
                }
                yield (table, column), outputs, Counter(before) != Counter(after)
            machine.fill(table, data[table])


@pytest.mark.parametrize(("make", "cases"), [(a_query, 3 * CASES), (a_script, CASES)])
def test_whatever_changes_has_an_edge(make, cases):
    seen = Counter()
    for seed in range(cases):
        chance = random.Random(seed)
        text, document, run = make(chance)
        lineage = traced(document, KNOWN)
        assert lineage.blind_spots == (), text
        named, shaped = named_columns(text), shaped_outputs(lineage)
        linked = {(short(link.referenced), link.referenced_column) for link in lineage.column_links}
        assert sorted(linked) == named, (seed, text)
        # No change can prove a column wrong that is said to shape every output.
        narrow = [source for source in named if len(shaped[source]) < len(OUTPUTS)]
        for source, changed, any_row_changed in changes(chance, text, run, narrow):
            assert changed <= shaped[source], (seed, source, text)
            assert shaped[source] or not any_row_changed, (seed, source, text)
            seen.update(changed=len(changed), narrow=1)

    # An edge from everything to everything would pass too, and so would outputs that never change.
    assert min(seen["changed"], seen["narrow"]) > cases, seen
