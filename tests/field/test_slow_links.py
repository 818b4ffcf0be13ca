"""Real processes over links with the round trips of LTE, NB-IoT and satellites, and with loss."""

import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.fleet import feed, readings_of
from tests.support.namespaces import slow_link
from tests.support.needs import slow
from tests.support.processes import eventually

ROUND_TRIPS_S = [0.1, *slow(3, 15)]
LOSS = 0.05
pytestmark = pytest.mark.timeout(1500)


@pytest.fixture
def far_from_a_site(open_site):
    """Give a site with a central, and the device's end of the link to it."""
    with ExitStack() as stack:

        def start(link, round_trip_s):
            base, far = stack.enter_context(slow_link(round_trip_s, LOSS))
            with base.entered():
                site = open_site("--link", link, host=base.address)
                site.running_central, site.base = site.central(), base
                if link == "coap":
                    site.gateway()
            return site, far

        yield start


@pytest.mark.parametrize("round_trip_s", ROUND_TRIPS_S)
@pytest.mark.parametrize("link", ["mqtt", "coap"])
def test_the_doctor_passes_and_a_sleeper_tells_every_change(
    far_from_a_site, spawn, link, round_trip_s
):
    site, far = far_from_a_site(link, round_trip_s)
    Path("readings").write_text(readings_of("idle", 1))
    flags = ("--input", "cmd:cat readings", "--backend", "numpy")
    with far.entered():
        doctor = spawn("doctor", *site.flags("b"), *flags, stdout=subprocess.PIPE)
        agent = site.agent("a", "--sleep", "--stale-after", "1h")

    def shown(**fields):
        patience_s = 60 + 30 * round_trip_s
        eventually(lambda: fields.items() <= site.states.get("a", {}).items(), patience_s)

    for turn, state in enumerate(("idle", "pumping", "idle")):
        if turn == 2:  # a central that never heard of it answers by asking for a keyframe
            said = doctor.communicate()[0]
            site.running_central.terminate()
            site.running_central.wait()
            with site.base.entered():
                site.central("--db", "new.db")
            eventually(lambda: site.broker.log().count(" as central (") == 2)
        feed(agent, state)
        shown(state=state)
        if link == "mqtt":  # it hangs up each time, and only once the central has answered
            hung_up = site.broker.log().count("Client a disconnected")
            eventually(lambda n=hung_up: site.broker.log().count("Client a disconnected") > n, 600)
    if link == "mqtt":
        assert site.broker.log().count(" as a (") <= 5  # the model, three changes and one loss
    assert doctor.returncode == 0, said
    assert round_trip_s < 1 or "with a round trip of" in said
