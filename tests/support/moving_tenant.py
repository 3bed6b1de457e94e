"""A tenant of small definitions that modellers edit, with a record of what each object read at every moment."""

import bisect
import time
from collections import defaultdict
from datetime import UTC, datetime

from sap_backend.sandbox import Content
from sap_backend.sandbox import builders as b

COLUMNS = {"ID": b.integer(key=True), "ORG": b.string(), "AMOUNT": b.decimal()}
# Of 100 objects. Every space has all nine types, which is the dearest case for a recheck.
_MIX = {"T": 25, "RT": 5, "V": 39, "DAC": 1, "AM": 12, "DF": 5, "TF": 4, "RF": 4, "TC": 5}


def table(name):
    return b.table(name, COLUMNS)


class MovingTenant:
    def __init__(self, chance, spaces, objects_per_space=100):
        self.content, self.chance = Content(), chance
        self.spaces = [f"S{number:03}" for number in range(spaces)]
        self._counts = {kind: max(share * objects_per_space // 100, 1) for kind, share in _MIX.items()}
        self._history = defaultdict(lambda: [(0, None)])
        """For each object, from when on it read which tables. None while it does not exist."""
        self._ever_read_by = defaultdict(set)
        self.new_views = []
        """The ids of those that modellers have added, whether or not they still exist."""
        self._made = 0
        self._is_built = False
        for space in self.spaces:
            for kind, count in self._counts.items():
                for number in range(count):
                    self._put(space, f"{kind}_{number}")
        self._is_built = True

    def a_table(self, space):
        return f"{space}:T_{self.chance.randrange(self._counts['T'])}"

    def ids(self):
        return {f"{space}:{name}" for space in self.spaces for name in self.content.spaces[space].objects}

    def names(self, space, *kinds):
        return [name for name in self.content.spaces[space].objects if name.split("_")[0] in kinds]

    def edit(self, space):
        """One modeller's act. Returns the id of the object."""
        act, views = self.chance.random(), self.names(space, "V")
        self._made += 1
        if act < 0.15 and len(views) > 1:
            name = self.chance.choice(views)
            self.content.remove(space, name)
            self._history[f"{space}:{name}"].append((time.time(), None))
        elif act < 0.35:
            self._put(space, name := f"V_NEW{self._made}")
            self.new_views.append(f"{space}:{name}")
        else:
            name = self.chance.choice(self.names(space, "V", "AM", "DF", "TF"))
            self._put(space, name, as_draft=act < 0.55)
        return f"{space}:{name}"

    def add_first_of_a_type(self, space):
        self._made += 1
        name = f"ER_{self._made}"
        self._note(
            space,
            self.content.put(space, {"ermodels": {name: {}}}, object_type="er-models", name=name),
            set(),
        )
        return f"{space}:{name}"

    def states(self, node, since, until):
        """Each set of tables that an object read at some moment of that time."""
        history = self._history[node]
        first = bisect.bisect_right(history, since, key=lambda state: state[0]) - 1
        return [reads for at, reads in history[first:] if at <= until]

    def wrong_readers(self, source, claimed, since, until):
        """Those that an answer gives or leaves out, though at no moment of that time it was so."""
        return {
            node
            for node in claimed | self._ever_read_by[source]
            if (node in claimed) not in {source in (reads or ()) for reads in self.states(node, since, until)}
        }

    def _put(self, space, name, as_draft=False):
        kind = name.split("_")[0]
        home = self.chance.choice(self.spaces) if kind == "V" and self.chance.random() < 0.2 else space
        read = self.a_table(home)
        source = table(read.partition(":")[2])
        document = _document(kind, name, source if home == space else b.shared(home, source))
        reads = {read} if kind in ("V", "AM", "DAC", "DF", "TF") else set()
        stored = self.content.put(space, document, status="ChangesToDeploy" if as_draft else "Deployed")
        self._note(space, stored, reads, as_draft)

    def _note(self, space, stored, reads, as_draft=False):
        node = f"{space}:{stored.name}"
        if as_draft:
            reads = reads | self._history[node, "deployed"][-1][1]
        else:
            self._history[node, "deployed"] = [(0, reads)]
        if self._is_built:
            stored.changed_on = datetime.fromtimestamp(time.time(), UTC)
        self._history[node].append((time.time() if self._is_built else 0, frozenset(reads)))
        for source in reads:
            self._ever_read_by[source].add(node)


def _document(kind, name, source):
    target = table("T_0")
    makers = {
        "T": lambda: b.table(name, COLUMNS, label=f"Label {name}"),
        "RT": lambda: b.remote_table(name, COLUMNS, connection="ERP", remote=f'"ERP"."{name}"'),
        "V": lambda: b.view(name, b.select(source, *COLUMNS)),
        "DAC": lambda: b.access_control(name, source, user="ORG", criteria=["ID"]),
        "AM": lambda: b.analytic_model(name, source, attributes=["ID", "ORG"], measures=["AMOUNT"]),
        "DF": lambda: b.data_flow(name, source, target),
        "TF": lambda: b.transformation_flow(name, b.select(source, *COLUMNS), target),
        "RF": lambda: b.replication_flow(name, b.Replication(name, target), connection="ERP"),
        "TC": lambda: b.task_chain(name, b.data_flow("DF_0", source, target)),
    }
    return makers[kind]()


def readers_in(data):
    """Of a `get_dependencies` reply of depth 1."""
    return {edge["dependent"] for edge in data["edges"]}


def as_of(data):
    return datetime.fromisoformat(data["as_of"]).timestamp()
