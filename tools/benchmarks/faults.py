"""The three promises over seeded schedules of faults. See docs/faults.md."""

import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress

from benchmarks.scoring import report
from tests.sim.faults.promises import check
from tests.sim.faults.schedule import Schedule

SCHEDULES = int(os.environ.get("LOCIQ_SCHEDULES", 10_000))


def checked(seed):
    """None if a promise is broken."""
    with suppress(AssertionError):
        return check(Schedule(seed).run())


def run():
    with ProcessPoolExecutor() as pool:
        results = list(pool.map(checked, range(SCHEDULES), chunksize=20))
    failed = [seed for seed, result in enumerate(results) if result is None]
    found = [result for result in results if result is not None]
    name = f"of {SCHEDULES:,} schedules, those that broke a promise {failed[:8]}"
    report(name, len(failed), at_most=0)
    for link in sorted({each.link for each in found}):
        worst = max((each for each in found if each.link == link), key=lambda e: e.wrong_share)
        report(
            f"{link}: longest wrong state, as a share of its limit", worst.wrong_share, at_most=1
        )
        report("  in seconds", worst.wrong_s)
    report("the greatest share of a cap that was spent", max(e.cap_share for e in found), at_most=1)
    report("changes in the histories", sum(each.changes for each in found))
    report("  of which late", sum(each.late_changes for each in found))
