"""From an empty central and five agents to named states, and then a new one.

The central and the agents are real processes, the operator is a real browser, and no file is given.
"""

import json
import threading
from contextlib import contextmanager

import httpx
import numpy as np
import pytest
from playwright.sync_api import expect

from lociq.sim.pumps import FEATURES, TYPICAL
from tests.support.processes import eventually, free_port, listening

PUMPS = [f"pump-{number}" for number in range(5)]
KNOWN = ("idle", "pumping", "cavitating")
READINGS = TYPICAL | {"dry run": (5.0, 3.0, 6.5, 11.0, 55.0, 85.0)}
NOISE = np.array([0.15, 2.0, 0.06, 0.15, 0.8, 0.8])
PERIOD_S, DWELL_READINGS = 0.05, 70
SLOW_MS = 240_000


@contextmanager
def pumping(agents):
    """Feeds the agents. Each goes round the known states, unless the dict holds it in one."""
    held, stopped = {}, threading.Event()

    def feed():
        rng, step = np.random.default_rng(0), 0
        while not stopped.wait(PERIOD_S):
            step += 1
            for number, (name, agent) in enumerate(agents.items()):
                state = held.get(name) or KNOWN[(step // DWELL_READINGS + number) % len(KNOWN)]
                values = (READINGS[state] + NOISE * rng.normal(size=len(NOISE))).round(3).tolist()
                print(json.dumps(dict(zip(FEATURES, values, strict=True))), file=agent.stdin)
                agent.stdin.flush()

    thread = threading.Thread(target=feed)
    thread.start()
    try:
        yield held
    finally:
        stopped.set()
        thread.join()


def what_it_is(state):
    """As an engineer would tell from its typical values."""
    medians = np.array([state["typical"][column][1] for column in FEATURES])
    return min(READINGS, key=lambda name: np.abs((READINGS[name] - medians) / NOISE).sum())


@pytest.mark.timeout(600)
def test_from_an_empty_central_to_named_states_and_a_new_one(mosquitto, spawn, page, lociq):
    def get(path):
        return httpx.get(f"{url}api/v1/{path}", timeout=60, trust_env=False, verify=False).json()

    def card(name):
        return page.locator(f'article[data-key="state {name}"]')

    def state_of(pump):
        return page.locator(f'#subjects tr[data-key="{pump}"] .state-now .state')

    def roll_out():
        page.get_by_role("button", name="Roll out").click()
        expect(page.locator(".publish")).to_have_count(0, timeout=SLOW_MS)
        page.get_by_role("link", name="Fleet").click()

    port, broker = free_port(), ("--broker", mosquitto.url)
    url = f"http://127.0.0.1:{port}/"
    spawn("central", *broker, "--budget", "500MB/month", "--http", port)
    options = *broker, "--input", "-", "--backend", "numpy"
    agents = {pump: spawn("agent", *options, "--id", pump) for pump in PUMPS}
    eventually(lambda: listening(port))
    with pumping(agents) as held:
        page.goto(url)
        expect(page.locator("#subjects td.values")).to_contain_text(["flow_l_min"] * len(PUMPS))
        expect(page.locator("#health")).to_have_text("running")
        page.locator("#attention").get_by_text("Open").click()
        expect(page.locator(".progress")).to_contain_text("from 5 devices")
        eventually(lambda: get("states")["kinds"][0]["sample"]["readings"] >= 1200, 120)
        page.get_by_label("How many states").fill("3")
        page.get_by_role("button", name="Find the states").click()
        expect(page.locator("article")).to_have_count(3, timeout=SLOW_MS)
        expect(page.locator(".scatter circle").nth(100)).to_be_visible()
        for state in get("states")["kinds"][0]["states"]:
            card(state["name"]).get_by_label("Name").fill(name := what_it_is(state))
            page.keyboard.press("Enter")
            expect(card(name)).to_be_visible()
        card("cavitating").get_by_text("Alarm").click()
        expect(card("cavitating").get_by_text("Alarm")).to_have_attribute("aria-pressed", "true")
        roll_out()

        held.update(zip(PUMPS, KNOWN * 2, strict=False))
        for pump, state in held.items():
            expect(state_of(pump)).to_have_text(state)
        expect(page.locator("#attention .severe")).to_contain_text("cavitatingpump-2")

        held.update(dict.fromkeys(PUMPS[:2], "dry run"))
        expect(page.locator("#attention")).to_contain_text("State unknown")
        expect(page.locator("#attention")).to_contain_text("on offer", timeout=SLOW_MS)
        page.locator("#attention").get_by_text("Open").click()
        page.locator(".offer").first.get_by_label("Name").fill("dry run")
        page.keyboard.press("Enter")
        expect(card("dry run")).to_be_visible()
        roll_out()
        held[PUMPS[4]] = "dry run"
        for pump, state in held.items():
            expect(state_of(pump)).to_have_text(state)

        assert lociq("states", "rename", "idle", "resting", "--http", port).status == 0
        expect(state_of(PUMPS[3])).to_have_text("resting")
        assert "cavitating (alarm)" in lociq("states", "list", "--http", port).out
