"""Reading runs and totals from a year's history of 100,000 devices, in SQLite.

A hundred of the devices change ten times a day. The rest change once a month, which keeps the file
small: a read takes the same number of rows from a device however often it has changed.
"""

import random
import tempfile
import time
from collections import deque
from datetime import date, timedelta
from itertools import islice
from pathlib import Path
from zoneinfo import ZoneInfo

from benchmarks.scoring import cpu_seconds, report
from lociq.budget.quota import QuotaRequest
from lociq.fleet.events import Change
from lociq.store import bulk, exports, saving, schema
from lociq.store.batches import BatchBuilder, CentralState
from lociq.store.history import Store
from lociq.store.schema import DAY_S
from lociq.store.time_in_state import midnight

DEVICES, BUSY, DAYS = 100_000, 100, 365
STATES = "idle", "pumping", "cavitating", "worn bearing"
FIRST_DAY, ZONE = date(2025, 1, 1), ZoneInfo("America/St_Johns")
LAST_DAY = FIRST_DAY + timedelta(DAYS)
EXPORTED_ROWS = 100_000


def run():
    names = [f"d{n:06}" for n in range(DEVICES)]
    with tempfile.TemporaryDirectory() as folder, Store.open(str(Path(folder, "db"))) as store:
        start = time.process_time()
        now, count = fill(store, names)
        report("changes stored and counted per CPU-second", count / (time.process_time() - start))
        measure(store, names, now)


def measure(store, names, now):
    month = midnight(LAST_DAY - timedelta(30), ZONE)

    def year_of(subjects):
        days = store.time_in_state(subjects, FIRST_DAY - timedelta(1), LAST_DAY, ZONE, now)
        total_s = sum(sum(day.seconds.values()) for day in days)
        assert abs(total_s - len(subjects or names) * DAYS * DAY_S) <= len(STATES)

    for title, read in {
        "a year of the fleet, by day": lambda: year_of(None),
        "a year of a tag of 100, by day": lambda: year_of(names[:BUSY]),
        "a year of a device, by day": lambda: year_of(names[:1]),
        "the fleet's totals": lambda: store.fleet_totals(range(16), now),
        "this month's totals of 50 devices": lambda: store.totals_since(month, now, names[:50]),
        "the hours of every device": lambda: store.seconds_at(STATES[1:], now),
        "a device's last 1,000 runs": lambda: store.runs(names[0], 0, now, 1000, now),
        "a month's timelines of 50": lambda: [store.timeline(n, month, now) for n in names[:50]],
    }.items():
        report(f"CPU-seconds to read {title}", cpu_seconds(read), at_most=1)
    for table in ("changes", "runs", "time-in-state"):
        with store.database.reading() as connection:
            rows, start = (
                exports.TABLES[table](connection, exports.Selection()),
                time.process_time(),
            )
            deque(islice(rows, 2))
            report(f"export {table}: CPU-seconds to the first row", time.process_time() - start)
            count = sum(1 for _ in islice(rows, EXPORTED_ROWS))
            report(f"export {table}: rows per CPU-second", count / (time.process_time() - start))


def fill(store, names, start=None):
    """Return the time at which the year ends, and the number of changes."""
    rng, start = random.Random(0), start or midnight(FIRST_DAY, ZoneInfo("UTC"))
    builder, count = BatchBuilder(0, [], {}), 0
    state = CentralState("", 0.0, QuotaRequest(1, 1, 1), [], {}, {}, {})
    changes = [(start, name) for name in names]
    with store.database.writing() as connection:
        bulk.insert(connection, schema.statuses, [(name, start, "live") for name in names])
        for day in range(int(start), int(start) + DAYS * DAY_S, DAY_S):
            changing = 10 * names[:BUSY] + rng.sample(names, len(names) // 30)
            changes += sorted((day + DAY_S * rng.random(), name) for name in changing)
            for at, name in changes:
                builder.note_change(Change(name, at, rng.choice(STATES), 1.0, False))
            saving.save(connection, builder.batch(state, day + DAY_S), 0, bulk.insert)
            count, changes = count + len(changes), []
        connection.execute(schema.shares.update().values(written_at=start + DAYS * DAY_S))
    return start + DAYS * DAY_S, count
