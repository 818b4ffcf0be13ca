"""A year of 1,000 devices' time in state, counted as a central would count it, and then read."""

import random
import tempfile
import time
from datetime import date, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import sqlalchemy as sql

from benchmarks.scoring import cpu_seconds, report
from lociq.store import bulk, counters, retention, schema
from lociq.store.history import Store
from lociq.store.schema import DAY_S

DEVICES, DAYS, CHANGES_PER_DAY = 1000, 365, 3
"""A read takes three rows a day however many changes there were, so few will do."""
STATES = "idle", "pumping", "cavitating", "worn bearing"
FIRST_DAY = date(2025, 1, 1)


def run():
    names = [f"d{n:04}" for n in range(DEVICES)]
    with tempfile.TemporaryDirectory() as folder, Store.open(str(Path(folder, "db"))) as store:
        start = time.process_time()
        now = fill(store, names)
        report("CPU-seconds to store and count a day", (time.process_time() - start) / DAYS)
        with store.database.reading() as connection:
            size = connection.scalar(
                sql.select(sql.func.sum(sql.func.length(schema.counters.c.counts)))
            )
        report("MB of counters for the year", size / 1e6)
        last_day, zone = FIRST_DAY + timedelta(DAYS), ZoneInfo("America/St_Johns")
        for title, subjects in (
            ("the fleet", None),
            ("a tag", names[::2]),
            ("a device", names[:1]),
        ):

            def read(subjects=subjects):
                days = store.time_in_state(subjects, FIRST_DAY - timedelta(1), last_day, zone, now)
                total_s = sum(sum(day.seconds.values()) for day in days)
                assert total_s == len(subjects or names) * DAYS * DAY_S

            report(f"CPU-seconds to read a year of {title}, by day", cpu_seconds(read), at_most=1)


def fill(store, names):
    """Return the time at which the year ends. The history is kept for 90 days."""
    rng, start = random.Random(0), (FIRST_DAY - date(1970, 1, 1)).days * DAY_S
    with store.database.writing() as connection:
        bulk.insert(connection, schema.statuses, [(name, start, "live") for name in names])
        bulk.insert(connection, schema.changes, [(n, start, "idle", 1.0, False) for n in names])
    for day in range(start, start + DAYS * DAY_S, DAY_S):
        times = sorted(day + DAY_S * rng.random() for _ in range(DEVICES * CHANGES_PER_DAY))
        rows = [(rng.choice(names), at, rng.choice(STATES), 1.0, False) for at in times]
        with store.database.writing() as connection:
            bulk.insert(connection, schema.changes, rows)
            assert counters.advance(connection, day + DAY_S)
            retention.sweep(connection, day + DAY_S, 90 * DAY_S)
    return start + DAYS * DAY_S
