"""Reading runs and totals from a year's history of 100,000 devices, in SQLite.

A hundred of the devices change ten times a day. The rest change once a month, which keeps the file
small. Each read is also timed with a tenth of the devices, and with a tenth of the history.
"""

import random
import tempfile
from collections import deque
from datetime import date, timedelta
from functools import cache, partial
from itertools import islice
from pathlib import Path
from zoneinfo import ZoneInfo

from benchmarks.scoring import cpu_seconds, report
from lociq.budget.quota import QuotaRequest
from lociq.fleet.events import Change
from lociq.fleet.plans import Registration
from lociq.store import bulk, exports, registry, saving, schema
from lociq.store.batches import BatchBuilder, CentralState
from lociq.store.history import Store
from lociq.store.schema import DAY_S
from lociq.store.time_in_state import midnight

DEVICES, BUSY, DAYS = 100_000, 100, 365
STATES = "idle", "pumping", "cavitating", "worn bearing"
LAST_DAY, ZONE = date(2026, 1, 20), ZoneInfo("America/St_Johns")
NOW = midnight(LAST_DAY, ZoneInfo("UTC"))
NAMES = [f"d{n:06}" for n in range(DEVICES)]
EXPORTED_ROWS = 20_000
MOST_GROWTH = 15
"""For ten times the job. The rest is for indexes, sorting and the processor's caches."""
LEAST_S = 0.02
"""A shorter time counts as this much in a ratio, since it is mostly noise."""

_folder = cache(tempfile.TemporaryDirectory)


def run():
    sizes = (DEVICES, DAYS), (DEVICES // 10, DAYS), (DEVICES // 10, DAYS // 10)
    full, fewer, shorter = (measure(*size) for size in sizes)
    for title, seconds in full.items():
        report(f"CPU-seconds: {title}", seconds, at_most=None if "streamed" in title else 1)
        report_growth("devices", seconds, fewer[title])
        report_growth("history", fewer[title], shorter[title])


def report_growth(what, large_s, small_s):
    ratio = max(large_s, LEAST_S) / max(small_s, LEAST_S)
    report(f"  times as long for ten times the {what}", ratio, at_most=MOST_GROWTH)


def measure(devices, days):
    """CPU-seconds, by title."""
    names, month = NAMES[:devices], midnight(LAST_DAY - timedelta(30), ZONE)
    tenth = names[-devices // 10 :]

    def by_day(subjects, count=days + 1):
        return store.time_in_state(subjects, LAST_DAY - timedelta(count), LAST_DAY, ZONE, NOW)

    def every_day(subjects):
        total_s = sum(sum(day.seconds.values()) for day in by_day(subjects))
        assert abs(total_s - len(subjects or names) * days * DAY_S) <= len(STATES)

    def export(table, count):
        with store.database.reading() as connection:
            assert deque(islice(exports.TABLES[table](connection, exports.Selection()), count + 1))

    reads = {
        "every day of the fleet": lambda: every_day(None),
        "every day of a device": lambda: every_day(names[:1]),
        "every day of a tag of 100 busy devices": lambda: every_day(names[:BUSY]),
        "a week of a tag with a tenth of the fleet": lambda: list(by_day(tenth, 6)),
        "every day of that tag, to the first": lambda: next(by_day(tenth)),
        "every day of that tag, streamed": lambda: every_day(tenth),
        "the fleet's totals": lambda: store.fleet_totals(range(16), NOW),
        "the hours of every device": lambda: store.seconds_at(STATES[1:], NOW),
        "a device's last 1,000 runs": lambda: store.runs(names[0], 0, NOW, 1000, NOW),
        "a month's timelines of 50": lambda: [store.timeline(n, month, NOW) for n in names[:50]],
    }
    for table in ("changes", "runs", "time-in-state"):
        reads[f"export {table}, to the first row"] = partial(export, table, 1)
        reads[f"export {table}, {EXPORTED_ROWS:,} rows"] = partial(export, table, EXPORTED_ROWS)
    with Store.open(str(history_of(devices, days))) as store:
        return {title: least_seconds(read) for title, read in reads.items()}


def least_seconds(work):
    """What takes long is not repeated."""
    first_s = cpu_seconds(work, 1)
    return first_s if first_s > 2 else min(first_s, cpu_seconds(work, 1))


@cache
def history_of(devices, days):
    """The file of a fleet whose history ends `NOW`. Every tenth device has the tag `tenth`."""
    path = Path(_folder().name, f"{devices}-{days}.db")
    with Store.open(str(path)) as store:
        fill(store, NAMES[:devices], days)
    return path


def fill(store, names, days):
    rng, start, builder = random.Random(0), NOW - days * DAY_S, BatchBuilder(0, [], {})
    state = CentralState("", 0.0, QuotaRequest(1, 1, 1), [], {}, {}, {})
    changes = [(start, name) for name in names]
    with store.database.writing() as connection:
        bulk.insert(connection, schema.statuses, [(name, start, "live") for name in names])
        registry.save(connection, dict.fromkeys(names[::10], Registration(tags={"tenth"})))
        for day in range(start, NOW, DAY_S):
            changing = 10 * names[:BUSY] + rng.sample(names, len(names) // 30)
            changes += sorted((day + DAY_S * rng.random(), name) for name in changing)
            for at, name in changes:
                builder.note_change(Change(name, at, rng.choice(STATES), 1.0, False))
            saving.save(connection, builder.batch(state, day + DAY_S), 0, bulk.insert)
            changes = []
        connection.execute(schema.shares.update().values(written_at=NOW))
