"""Make docs/page.png: the fleet page of a live central, with made-up pumps and a made-up month.

    python tools/page_picture.py [FILE]

It needs what the tests need: mosquitto, Chromium and Playwright.
"""

import random
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import patch

import numpy as np
from playwright.sync_api import sync_playwright

sys.path.append(str(Path(__file__).resolve().parents[1]))  # for tests.support

from lociq.budget.limit import Budget
from lociq.protocol.conditions import ColumnFault, Condition, InputVerdict, Reason
from lociq.service.live import LiveCentral
from lociq.service.registry import RegistryChange
from tests.support.fleet import small_model
from tests.support.needs import REPOSITORY, program
from tests.support.processes import Mosquitto, eventually
from tests.support.web import running_site, speak, vanish

PLACES = ("Mill Lane", "Harbour", "East field", "Quarry", "Orchard", "Reservoir")
PUMPS = {
    f"pump-{n + 1}": RegistryChange(name=f"{PLACES[n % 6]} {n // 6 + 1}", tags=[tag])
    for n, tag in enumerate(("north", "south") * 12)
}
RULES = '[[alert]]\nname = "Cavitation"\nstate = "cavitating"\nfor = "2min"'
ALARMS = ("cavitating", "worn bearing")
FIRST_NOON = datetime(2026, 3, 1, 12, tzinfo=UTC).timestamp()
DAYS, DAY_S = 18, 86400
LINK = {"heartbeat_s": DAY_S, "keepalive_bytes_per_day": 0}


def model_with_alarms():
    (role,) = small_model().roles
    weights = np.array([1 + (name in ALARMS) for name in role.part.classes])
    book = role.part.codebook
    book = replace(book, class_weight=weights.astype(book.class_weight.dtype))
    return replace(small_model(), roles=(replace(role, part=replace(role.part, codebook=book)),))


def play_an_hour(central, now, rng):
    pause_s = rng.uniform(150, 500)
    for pump in PUMPS:
        at, level = now - 3500, rng.uniform(1, 3)
        while (at := at + rng.uniform(60, pause_s)) < now - 900:
            state = rng.choice(("pumping", "pumping", "idle"))
            level += -0.06 if state == "pumping" else 0.12
            speak(central, at, pump, state, values=[round(level, 2)], **LINK)


def break_some(central, now):
    stuck = InputVerdict(Condition.UNSOUND, (ColumnFault(1, Reason.STUCK),))
    speak(central, now - 840, "pump-17", "worn bearing", **LINK)
    speak(central, now - 420, "pump-8", "cavitating", values=[0.31], **LINK)
    speak(central, now - 200, "pump-4", stuck, **LINK)
    vanish(central, now - 100, "pump-21")


@contextmanager
def made_up_plant():
    ahead_s, rng = FIRST_NOON - time.time(), random.Random(1)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.callback((broker := Mosquitto(folder)).kill)
        stack.enter_context(patch.object(LiveCentral, "_now", lambda _: time.time() + ahead_s))
        options = {"budget": Budget.parse("5MB/month"), "values": (("level_m", 0.05),)}
        site = running_site(broker.url, folder / "db", model_with_alarms(), rules=RULES, **options)
        site = stack.enter_context(site)
        for pump, change in PUMPS.items():
            site.live.registry.change([pump], change)
        for day in range(DAYS):
            ahead_s += DAY_S * (day > 0)
            site.do(play_an_hour, rng)
            eventually(lambda day=day: len(site.get("fleet")["spending"]["curve"]) > day + 1)
        site.do(break_some)
        eventually(lambda: site.get("alerts")["open"])
        yield site


def main(path):
    with made_up_plant() as site, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"))
        page = browser.new_page(viewport={"width": 1200, "height": 1000}, timezone_id="UTC")
        page.goto(site.address.url)
        page.locator("#subjects table").wait_for()
        page.screenshot(path=path)


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else REPOSITORY / "docs" / "page.png")
