"""The sandbox company, edited on its tenant and in its exports, with a record of what was true when."""

import bisect
import itertools
import json
import time
from datetime import UTC, datetime

from sap_backend.plumbing.files import replace_file
from sap_backend.sandbox import builders as build
from sap_backend.sandbox import company
from tests.support.files import save_content

FORMULA, EXTRA = "2VR_ORDER_LINE", "3VR_EXTRA"
STATES = list(itertools.product((False, True), repeat=2))
"""Whether FORMULA has another margin, and whether EXTRA exists."""
LEDGER = {"space": "LEDGER", "technical_name": "SCALED"}
"""A view whose factor counts up, so that no version of it is like another."""

_AMOUNTS = build.table("AMOUNTS", {"ID": build.integer(key=True), "AMOUNT": build.decimal()})


class Timeline:
    def __init__(self, value):
        self._times, self._values = [0], [value]

    @property
    def now(self):
        return self._values[-1]

    def set(self, value):
        self._times.append(time.time())
        self._values.append(value)

    def between(self, since, until):
        """Each value that it had at some moment of that time."""
        first = bisect.bisect_right(self._times, since) - 1
        return self._values[first : bisect.bisect_right(self._times, until)]


class MovingCompany:
    def __init__(self, content, exports):
        self.content, self._exports = content, exports
        self._has_other_formula, self._has_extra = Timeline(False), Timeline(False)
        self.factor = Timeline(1)
        self._formulas = [company(name).document("SALES", FORMULA) for name in ("DEV", "PRD")]
        content.put_all("LEDGER", _AMOUNTS, _scaled(1))
        save_content(exports, content)

    def states(self, since, until):
        """An answer may have met each of the two objects at another moment."""
        switches = (self._has_other_formula, self._has_extra)
        return set(itertools.product(*(switch.between(since, until) for switch in switches)))

    def become(self, state):
        has_other_formula, has_extra = state
        if has_other_formula != self._has_other_formula.now:
            self._save("SALES", self._formulas[has_other_formula])
            self._has_other_formula.set(has_other_formula)
        if has_extra != self._has_extra.now:
            if has_extra:
                query = build.select(self._formulas[0], "ORDER_ID", "MARGIN")
                self._save("SALES", build.view(EXTRA, query, exposed=True))
            else:
                self.content.remove("SALES", EXTRA)
                (self._exports / "SALES" / f"{EXTRA}.json").unlink()
            self._has_extra.set(has_extra)

    def count_up(self):
        self._save("LEDGER", _scaled(self.factor.now + 1))
        self.factor.set(self.factor.now + 1)

    def _save(self, space, document):
        stored = self.content.put(space, document)
        stored.changed_on = stored.deployed_on = datetime.now(UTC)
        replace_file(self._exports / space / f"{stored.name}.json", json.dumps(document).encode())


def _scaled(factor):
    return build.view("SCALED", build.select(_AMOUNTS, "ID", f"AMOUNT * {factor} as AMOUNT"))
