"""The page's requests and the commands, with 100,000 live devices and a year's history, in SQLite.

Each is asked with no copy of the fleet at hand, as when a page is first opened, and again with a
tenth of the devices. The history is that of the section `time_in_state`.
"""

import gc
import shutil
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest.mock import patch

from benchmarks import startup
from benchmarks.scoring import cpu_seconds, report
from benchmarks.time_in_state import (
    DAY_S,
    DAYS,
    DEVICES,
    NAMES,
    NOW,
    STATES,
    history_of,
    least_seconds,
    report_growth,
)
from lociq.cli.central import tune_for_latency
from lociq.service.live import LiveCentral
from tests.support.processes import Mosquitto, eventually
from tests.support.web import running_site, speak

BATCH = 2000
MONTH = {"subject": NAMES[:50], "since": NOW - 31 * DAY_S}
REQUESTS = {
    "the overview": ("api/v1/fleet", {}),
    "the list, the worst first, with its hours": ("api/v1/subjects", {"sort": "attention"}),
    "the list, searched": ("api/v1/subjects", {"search": "idle 99"}),
    "the list, by this month's hours": ("api/v1/subjects", {"sort": "-month"}),
    "a month's timelines of 50 busy devices": ("api/v1/timelines", MONTH),
    "the fleet's hours on each day of a year": ("api/v1/time-in-state", {"days": DAYS}),
    "a week's hours of a tag with a tenth of it": ("api/v1/time-in-state", {"tag": "tenth"}),
    "the fleet's totals": ("api/v1/totals", {}),
    "a device's last 1,000 runs": (f"api/v1/runs/{NAMES[0]}", {"limit": 1000}),
    "the metrics": ("metrics", {}),
}
COMMANDS = (
    "status --http {port}",
    "hours d000007 --db {db}",
    "devices d000007 --name Pump --db {db}",
    "devices d000007 --name Pump --http {port}",
    "export runs --source d000007 --db {db}",
    "export time-in-state --by fleet --db {db}",
    "rollout --db {db}",
)
LISTINGS = "hours --db {db}", "devices --db {db}", "export devices --db {db}"
"""These print a line or more for each device, so only their growth has a target."""


def run():
    full, fewer = serve(DEVICES), serve(DEVICES // 10)
    for title, seconds in full.items():
        is_listing = title.removeprefix("lociq ") in LISTINGS
        report(f"CPU-seconds: {title}", seconds, at_most=None if is_listing else 1)
        report_growth("devices", seconds, fewer[title])


def serve(devices):
    def join(central, now, first):
        for number in range(first, first + BATCH):
            speak(central, now, NAMES[number], STATES[number % len(STATES)])

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        database = shutil.copy(history_of(devices, DAYS), folder)
        ahead_s = NOW - time.time()
        stack.callback((broker := Mosquitto(folder)).kill)
        stack.enter_context(patch.object(LiveCentral, "_now", lambda _: time.time() + ahead_s))
        site = stack.enter_context(running_site(broker.url, database, retention_s=2 * DAYS * DAY_S))
        for first in range(0, devices, BATCH):
            site.do(join, first)
        eventually(lambda: cpu_seconds(lambda: time.sleep(2), 1) < 0.1, 600)  # all is saved
        stack.callback(gc.set_threshold, *gc.get_threshold())
        stack.callback(gc.unfreeze)
        tune_for_latency()
        return measure(site, database)


def measure(site, database):
    """CPU-seconds, by title. A command's include the central's."""

    def ask(path, query):
        site.view.expire()
        site.http.get(path, params=query).raise_for_status()

    found = {title: least_seconds(partial(ask, *request)) for title, request in REQUESTS.items()}
    for command in (*COMMANDS, *LISTINGS):
        words = command.format(port=site.address.port, db=database).split()
        site.view.expire()
        start = time.process_time()
        own_s = startup.cpu_seconds("-m", "lociq.cli", *words, repeats=1)
        found[f"lociq {command}"] = own_s + time.process_time() - start
    return found
