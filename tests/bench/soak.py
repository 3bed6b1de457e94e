"""10,000 calls of every tool over stdio and HTTP, on a tenant that changes, with faults switching on and off."""

import statistics

from tests.faults.soak import soak

PHASES, CALLS_A_PHASE = 50, 200


async def run(folder, report):
    outcome = await soak(folder, phases=PHASES, calls_a_phase=CALLS_A_PHASE)
    report.figure("calls", outcome.load.verdicts.total())
    report.figure("taken", outcome.seconds, "s")
    for verdict, count in outcome.load.verdicts.most_common():
        report.figure(f"  {verdict}", count)
    report.at_most("wrong answers, lost links and unnamed errors", len(outcome.load.mistakes), 0)
    for mistake in outcome.load.mistakes[:10]:
        print(mistake)
    report.figure("links made", outcome.links_made)
    report.figure("versions saved, in the tenant and in the files", len(outcome.versions))
    report.at_most("versions that the history lost", len(outcome.lost_versions), 0)
    report.at_most("temporary files left", len(outcome.leftovers), 0)
    for role, samples in outcome.memory.items():
        report.figure(f"{role}: memory at the end", samples[-1], "MB")
        report.at_most(f"{role}: memory, last quarter over second", _growth(samples), 1.1, "x")
        report.at_most(
            f"{role}: open files, last quarter over second", _growth(outcome.open_files[role]), 1.5, "x"
        )


def _growth(samples):
    """The first quarter is left out, because caches fill then."""
    quarter = len(samples) // 4
    return statistics.median(samples[-quarter:]) / statistics.median(samples[quarter : 2 * quarter])
