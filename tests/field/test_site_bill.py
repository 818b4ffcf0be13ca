"""The kernel's count of a real site's IP bytes, against the ledger and against the cap."""

import json
import time
from itertools import cycle

import pytest

from lociq.sim.pumps import TYPICAL
from tests.support.billing import DEVICE, MeteredSite, crash_loop, flapping_link, forgetful_nat
from tests.support.fleet import readings_of
from tests.support.needs import slow
from tests.support.processes import eventually

MACHINES = [f"m{number}" for number in range(5)]
CAP_BYTES = 20_000


class MeteredHall(MeteredSite):
    """Its machines change together."""

    def open(self, *agent_flags, cap_bytes=None):
        self._states = cycle(TYPICAL)
        return super().open("--source", "unit", *agent_flags, cap_bytes=cap_bytes)

    def change(self):
        state = next(self._states)
        for machine in MACHINES:
            for line in readings_of(state, 20).splitlines():
                print(json.dumps(json.loads(line) | {"unit": machine}), file=self.agent.stdin)
        self.agent.stdin.flush()
        return state

    def tell_a_change(self, timeout_s=60):
        def shown():
            return {self.states.get(f"{DEVICE}.{name}", {}).get("state") for name in MACHINES}

        before = shown()
        while (state := self.change()) in before:
            pass
        eventually(lambda: shown() == {state}, timeout_s)

    def final_ledger_error(self):
        self.agent.terminate()
        self.agent.wait()
        self.states.wait_for(f"{DEVICE}.m0", status="offline")
        time.sleep(1)
        with self.base.entered():
            [link] = self._get("/api/v1/sites")["items"]
        assert (link["id"], link["devices"]) == (DEVICE, len(MACHINES))
        return (link["data_bytes"] + link["upkeep_bytes"]) / self.field.ip_bytes() - 1


@pytest.mark.parametrize("link", ["coap", *slow("password")])
def test_a_sites_ledger_is_within_3_percent_of_the_kernel(tmp_path, link):
    with MeteredHall(tmp_path, link) as hall:
        hall.open("--keepalive", "2s")
        for trouble in (crash_loop, flapping_link, forgetful_nat):
            trouble(hall)
            for _ in range(10):
                hall.tell_a_change()
        assert abs(hall.final_ledger_error()) < 0.03


@pytest.mark.parametrize("link", ["password", *slow("coap")])
def test_a_sites_cap_is_its_links(tmp_path, link):
    with MeteredHall(tmp_path, link) as hall:
        hall.open(cap_bytes=CAP_BYTES)
        first = f"{DEVICE}.m0"
        eventually(lambda: hall.change() and hall.states[first]["status"] == "throttled")
        for trouble in (flapping_link, crash_loop):
            trouble(hall)
            hall.keep_changing(60)
        assert hall.field.ip_bytes() <= CAP_BYTES
