"""The page's requests to a live central with 100,000 devices and a year's history, in SQLite.

Each is asked with no copy of the fleet at hand, as when a page is first opened. The history is that
of the section `time_in_state`.
"""

import gc
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

from benchmarks.scoring import cpu_seconds, report
from benchmarks.time_in_state import DAY_S, DAYS, DEVICES, STATES, fill
from lociq.service.live import LiveCentral
from lociq.store.history import Store
from tests.support.processes import Mosquitto, eventually
from tests.support.web import running_site, speak

NAMES = [f"d{n:06}" for n in range(DEVICES)]
BATCH = 2000


def run():
    with tempfile.TemporaryDirectory() as folder:
        with Store.open(str(database := Path(folder, "db"))) as store:
            now, _ = fill(store, NAMES)
        serve(database, now)


def serve(database, now):
    def join(central, now, first):
        for number in range(first, first + BATCH):
            speak(central, now, NAMES[number], STATES[number % len(STATES)])

    ahead_s = now - time.time()
    with ExitStack() as stack:
        stack.callback((broker := Mosquitto(database.parent)).kill)
        stack.enter_context(patch.object(LiveCentral, "_now", lambda _: time.time() + ahead_s))
        site = stack.enter_context(running_site(broker.url, database, retention_s=2 * DAYS * DAY_S))
        for first in range(0, DEVICES, BATCH):
            site.do(join, first)
        eventually(lambda: cpu_seconds(lambda: time.sleep(3), 1) < 0.1, 600)  # all is saved
        gc.freeze()  # as `lociq central` does
        measure(site, now)


def measure(site, now):
    def ask(path, query):
        site.view.expire()
        site.http.get(path, params=query).raise_for_status()

    month = {"subject": NAMES[:50], "since": now - 31 * DAY_S}
    for title, path, query in (
        ("the overview", "api/v1/fleet", {}),
        ("the list, the worst first, with its hours", "api/v1/subjects", {"sort": "attention"}),
        ("the list, searched", "api/v1/subjects", {"search": "idle 99"}),
        ("the list, by this month's hours", "api/v1/subjects", {"sort": "-month"}),
        ("a month's timelines of 50 busy devices", "api/v1/timelines", month),
        ("the fleet's hours on each day of a year", "api/v1/time-in-state", {"days": DAYS}),
        ("the fleet's totals", "api/v1/totals", {}),
        ("a device's last 1,000 runs", f"api/v1/runs/{NAMES[0]}", {"limit": 1000}),
        ("the metrics", "metrics", {}),
    ):
        seconds = cpu_seconds(lambda path=path, query=query: ask(path, query))
        report(f"CPU-seconds for {title}", seconds, at_most=1)
    # The totals at a midnight are kept for a minute, so this asks for another zone's.
    first = {"sort": "-month", "zone": "Asia/Kathmandu"}
    seconds = cpu_seconds(lambda: ask("api/v1/subjects", first), repeats=1)
    report("CPU-seconds for the list by hours, the first time in a minute", seconds, at_most=1)
