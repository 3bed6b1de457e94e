"""Memory while 2,000 definitions of 30 to 300 KB are indexed. They are wide tables, and a view on each."""

import random
import statistics

from sap_backend.sandbox import Content
from sap_backend.sandbox import builders as b
from tests.bench.distance import serving_far_away
from tests.bench.index import fill
from tests.support.rig import environment_for, over_stdio, stand_in

OBJECTS, SPACES = 2000, 20
BYTES_PER_COLUMN = 330  # As in SAP's sample exports, with their annotations.


def annotated_column(name):
    return b.string(40, name.replace("_", " ").title()) | {
        "@DataWarehouse.native.dataType": "NVARCHAR",
        "@EndUserText.quickInfo": f"The {name.lower()} as the source system has it",
        "@Common.FieldControl": {"#": "ReadOnly"},
        "@Analytics.hidden": False,
        "@ObjectModel.upperCase": True,
    }


def wide_content(objects):
    rng, content = random.Random(objects), Content()
    for number in range(objects // 2):
        width = int(30_000 * 10 ** rng.random() / BYTES_PER_COLUMN)
        names = [f"FIELD_{field}" for field in rng.sample(range(20_000), width)]
        table = b.table(f"TABLE_{number}", {name: annotated_column(name) for name in names})
        content.put_all(
            f"SPACE_{number % SPACES:02}", table, b.view(f"VIEW_{number}", b.select(table, *names))
        )
    return content


async def run(folder, report, objects=OBJECTS):
    content = wide_content(objects)
    sizes = [len(held.body) / 1000 for space in content.spaces.values() for held in space.objects.values()]
    for what, pick in (("smallest", min), ("mean", statistics.mean), ("largest", max)):
        report.figure(f"the {what} definition", pick(sizes), "KB")
    async with (
        serving_far_away(folder, DEV=stand_in(content)) as settings,
        over_stdio(environment_for(folder, settings | {"DSP_CALL_SECONDS": "900"})) as tools,
    ):
        await tools.data("list_spaces")
        seconds, peak = await fill(tools)
    report.figure("first index, without a budget", seconds, "s")
    report.at_most("the backend's peak memory", peak, 300, "MB")
