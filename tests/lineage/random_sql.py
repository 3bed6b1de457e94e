"""Makes up queries and scripts, and runs them in SQLite.

A query's text is valid in both dialects. A script is made as HANA's text together with a function that does
the same, so running it owes nothing to the parser under test.
"""

import re
import sqlite3
from itertools import count

# So many that a column is seldom used twice. With few, an edge from one use hides that another has none.
TABLES = {f"T{number}": ["A", "B", "C", "D", "E", "F"] for number in range(20)}
OUTPUTS = ["X", "Y", "Z"]
SCALARS = ["M", "N"]
TABLE_VARIABLES = ["P", "Q"]


class QueryMaker:
    def __init__(self, chance, results=(), scalars=()):
        """`results` name earlier queries: common tables and table variables."""
        self.chance = chance
        self.results = results
        self.scalars = [f":{name}" for name in scalars]
        self.numbers = count()

    def pick(self, *makers):
        return self.chance.choice(makers)()

    def maybe(self, likelihood, make):
        return make() if self.chance.random() < likelihood else ""

    def value(self, visible, depth):
        def leaf():
            return self.chance.choice([*visible, *visible, *self.scalars, "1"])

        if depth <= 0:
            return leaf()

        def inner():
            return self.value(visible, depth - 1)

        return self.pick(
            *[leaf] * 5,
            lambda: f"({inner()} {self.chance.choice('+-*')} {inner()})",
            lambda: f"COALESCE({inner()}, {inner()})",
            lambda: f"CASE WHEN {self.condition(visible, depth - 1)} THEN {inner()} ELSE {inner()} END",
            lambda: self.subquery(visible, "MAX({})"),
        )

    def subquery(self, outer, output):
        source, own = self.table()
        where = self.maybe(0.7, lambda: f" WHERE {self.chance.choice(own)} >= {self.value(outer, 0)}")
        return f"(SELECT {output.format(self.chance.choice(own))} FROM {source}{where})"

    def condition(self, visible, depth):
        def compared():
            operator = self.chance.choice(["=", "<", ">=", "<>"])
            return f"{self.value(visible, depth - 1)} {operator} {self.value(visible, 0)}"

        return self.pick(
            *[compared] * 4,
            lambda: f"{self.value(visible, 0)} IS NOT NULL",
            lambda: f"({compared()} OR {compared()})",
            lambda: f"{self.value(visible, 0)} IN {self.subquery(visible, '{}')}",
            lambda: f"EXISTS {self.subquery(visible, '{}')}",
        )

    def table(self):
        names = self.results if self.results and self.chance.random() < 0.4 else list(TABLES)
        name, alias = self.chance.choice(names), f"S{next(self.numbers)}"
        return f"{name} {alias}", [f"{alias}.{column}" for column in TABLES.get(name, OUTPUTS)]

    def source(self, depth):
        if depth <= 0 or self.chance.random() < 0.4:
            return self.table()
        alias = f"S{next(self.numbers)}"
        return f"({self.query(depth - 1)}) {alias}", [f"{alias}.{column}" for column in OUTPUTS]

    def sources(self, depth):
        text, visible = self.source(depth)
        for _ in range(self.chance.choice([0, 1, 1, 2])):
            right, added = self.source(depth)
            kind = self.chance.choice(["INNER", "LEFT", "LEFT", "LEFT", "RIGHT", "FULL"])
            text += f" {kind} JOIN {right} ON {self.chance.choice(visible)} = {self.chance.choice(added)}"
            visible += added
        return text, visible

    def select(self, depth):
        source, visible = self.sources(depth)
        values = [self.value(visible, 1) for _ in OUTPUTS]
        first, second = self.chance.sample(visible, 2)
        grouping = ""
        style = self.chance.random()
        if style < 0.15:
            values = [first, f"SUM({second})", self.chance.choice(["COUNT(*)", f"MIN({second})"])]
            grouping = f" GROUP BY {first}" + self.maybe(
                0.5, lambda: f" HAVING MAX({self.chance.choice(visible)}) > 1"
            )
        elif style < 0.25:
            values[0] = f"{self.chance.choice(['RANK()', f'SUM({first})'])} OVER (ORDER BY {second})"
        listed = ", ".join(f"{value} AS {name}" for value, name in zip(values, OUTPUTS, strict=True))
        where = self.maybe(0.5, lambda: f" WHERE {self.condition(visible, 1)}")
        return f"SELECT {self.maybe(0.1, lambda: 'DISTINCT ')}{listed} FROM {source}{where}{grouping}"

    def query(self, depth):
        operator = self.chance.choice(["UNION", "UNION ALL", "UNION ALL", "EXCEPT", "INTERSECT"])
        text = self.select(depth) + self.maybe(0.15, lambda: f" {operator} {self.select(depth - 1)}")
        return text + self.maybe(0.1, lambda: f" ORDER BY {self.chance.choice(['X', '2', 'Z DESC'])} LIMIT 3")

    def statement(self):
        if self.chance.random() < 0.8:
            return self.query(2)
        common = self.query(1)
        self.results = ["W"]
        return f"WITH W AS ({common}) {self.query(1)}"


class ReturnedError(Exception):
    """Carries a script's result out of its blocks."""


class BrokeError(Exception):
    pass


class Machine:
    """The tables, and a script's variables while it runs."""

    def __init__(self, data):
        self.db = sqlite3.connect(":memory:")
        self.scalars = {}
        for name in [*data, *TABLE_VARIABLES]:
            self.db.execute(f"CREATE TABLE {name} ({', '.join(TABLES.get(name, OUTPUTS))})")
        for name, rows in data.items():
            self.fill(name, rows)

    def fill(self, table, rows):
        self.db.execute(f"DELETE FROM {table}")
        slots = ", ".join("?" for _ in TABLES.get(table, OUTPUTS))
        self.db.executemany(f"INSERT INTO {table} VALUES ({slots})", rows)

    def rows(self, sql):
        sql = re.sub(rf":({'|'.join(TABLE_VARIABLES)})\b", r"\1", sql)
        return self.db.execute(re.sub(r":(R\d+)\.", r":\1_", sql), self.scalars).fetchall()

    def scalar(self, expression):
        return self.rows(f"SELECT {expression}")[0][0]


class ScriptMaker(QueryMaker):
    """Each statement is a pair: its text, and what it does to a Machine."""

    def __init__(self, chance):
        super().__init__(chance, [f":{name}" for name in TABLE_VARIABLES], SCALARS)
        # Makes queries that read no variable, with aliases that the script has not used.
        self.plain = QueryMaker(chance)
        self.plain.numbers = self.numbers

    def script(self):
        declared = [f"DECLARE {name} INT = 1;" for name in SCALARS]
        declared += [f"DECLARE {name} TABLE (X INT, Y INT, Z INT);" for name in TABLE_VARIABLES]
        start = [self.set_table(name, self.plain.select(0)) for name in TABLE_VARIABLES]
        result = f"SELECT X, Y + :M AS Y, COALESCE(:N, Z) AS Z FROM :{self.chance.choice(TABLE_VARIABLES)}"
        text, run = self.sequence([*start, self.block(2, 3), self.result(result)])

        def rows(machine):
            machine.scalars = dict.fromkeys(SCALARS, 1)
            try:
                run(machine)
            except ReturnedError as returned:
                return returned.args[0]

        return "\n".join([*declared, text]), rows

    def sequence(self, statements):
        def run(machine):
            for _, step in statements:
                step(machine)

        return "\n".join(text for text, _ in statements), run

    def block(self, depth, length=2):
        simple = [self.set_scalar, self.set_scalar, self.insert, self.update, self.delete, self.set_table]
        nested = [lambda: self.branch(depth), lambda: self.count(depth), lambda: self.cursor(depth)]
        return self.sequence([self.pick(*simple, *nested * (2 if depth else 0)) for _ in range(length)])

    def variable(self):
        return self.chance.choice(TABLE_VARIABLES)

    def result(self, query):
        def run(machine):
            raise ReturnedError(machine.rows(query))

        return f"RETURN {query};", run

    def set_scalar(self):
        name, value = self.chance.choice(SCALARS), self.value([self.subquery([], "MIN({})")], 1)
        text = self.chance.choice([f"{name} = {value};", f"SELECT {value} INTO {name} FROM DUMMY;"])
        return text, lambda machine: machine.scalars.update({name: machine.scalar(value)})

    def set_table(self, name=None, query=None):
        # Cut short, so that tables do not grow in loops.
        name, query = name or self.variable(), query or f"{self.select(0)} ORDER BY 1, 2, 3 LIMIT 5"
        return f"{name} = {query};", lambda machine: machine.fill(name, machine.rows(query))

    def change(self, text):
        return f"{text};", lambda machine: machine.rows(text)

    def insert(self):
        return self.change(
            f"INSERT INTO :{self.variable()} VALUES ({', '.join(self.value([], 1) for _ in OUTPUTS)})"
        )

    def update(self):
        assignment = f"{self.chance.choice(OUTPUTS)} = {self.chance.choice([*OUTPUTS, *self.scalars])} + 1"
        return self.change(f"UPDATE :{self.variable()} SET {assignment} WHERE {self.row_condition()}")

    def delete(self):
        return self.change(f"DELETE FROM :{self.variable()} WHERE {self.row_condition()}")

    def row_condition(self):
        return f"{self.chance.choice(OUTPUTS)} > {self.value([self.subquery([], 'MIN({})')], 0)}"

    def branch(self, depth):
        ends = [self.block(0, 0)] * 3 + [self.result(self.select(0))]
        yes = self.sequence([self.block(depth - 1, 1), self.chance.choice(ends)])
        return self.either(yes, self.block(depth - 1, self.chance.choice([0, 0, 1])))

    def early_exit(self):
        def leave(_):
            raise BrokeError

        return self.either(("BREAK;", leave), self.block(0, 0))

    def either(self, first, second):
        (yes, run_yes), (no, run_no) = first, second
        condition = f"{self.subquery([], 'AVG({})')} > {self.value([], 0)}"

        def run(machine):
            (run_yes if machine.scalar(condition) else run_no)(machine)

        return f"IF {condition} THEN\n{yes}\n{no and 'ELSE ' + no}\nEND IF;", run

    def loop(self, head, rounds, names, depth):
        """`rounds` gives the values of `names` for each round."""
        self.scalars += [f":{name}" for name in names]
        exits = [self.early_exit()] if self.chance.random() < 0.5 else []
        body, run_body = self.sequence([*exits, self.block(depth - 1)])
        del self.scalars[-len(names) :]

        def run(machine):
            for values in rounds(machine):
                machine.scalars |= zip([name.replace(".", "_") for name in names], values, strict=True)
                try:
                    run_body(machine)
                except BrokeError:
                    return

        return f"FOR {head} DO\n{body}\nEND FOR;", run

    def count(self, depth):
        name, bound = f"I{next(self.numbers)}", f"MOD({self.value([self.subquery([], 'MAX({})')], 0)}, 4)"

        def rounds(machine):
            last = machine.scalar(bound.replace("MOD(", "(").replace(", 4)", " % 4)"))
            return [(number + 1,) for number in range(int(last or 0))]

        return self.loop(f"{name} IN 1..{bound}", rounds, [name], depth)

    def cursor(self, depth):
        row = f"R{next(self.numbers)}"
        source, visible = self.plain.table()
        listed = ", ".join(f"{self.chance.choice(visible)} AS {name}" for name in OUTPUTS)
        query = f"SELECT {listed} FROM {source} WHERE {self.chance.choice(visible)} > 1 ORDER BY {visible[0]}"
        return self.loop(
            f"{row} AS {query}", lambda machine: machine.rows(query), [f"{row}.{n}" for n in OUTPUTS], depth
        )
