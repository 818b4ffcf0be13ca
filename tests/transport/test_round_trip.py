"""Each link measures its round trip, and sets its timers by it."""

from contextlib import ExitStack, closing

import pytest

from lociq.agent.settings import AgentSettings
from lociq.sim.links.base import LinkEnds
from lociq.sim.links.coap import SimCoapLink
from lociq.sim.network import Faults, FaultyNetwork
from lociq.sim.options import ReplayOptions
from lociq.sim.scheduler import Scheduler
from lociq.transport.connect import open_link
from lociq.transport.link import Signal
from lociq.transport.mqtt.broker import Broker
from lociq.transport.round_trip import RoundTrip
from tests.support.links import TOPICS, WILL, GatewaySite, echoing_central, events_until
from tests.support.namespaces import slow_link
from tests.support.needs import slow
from tests.support.processes import Mosquitto

HEARTBEAT = bytes([0x21, 0, 0])


def test_it_is_the_longest_of_late_and_a_repeated_request_counts_only_once():
    round_trip = RoundTrip({})
    for seconds, repeated, expected in [
        (0.2, 0, 0),
        (6.4, 1, 6),
        (0.2, 0, 0),
        (9, 0, 9),
        (1, 0, 9),
    ]:
        round_trip.measured(seconds, repeated)
        assert round_trip.seconds == expected
    assert RoundTrip(round_trip.memory).seconds == 9
    for _ in range(8):
        round_trip.measured(0.1)
    assert round_trip.memory == {}


def coap_bytes_per_packet(round_trip_s, loss, monkeypatch, packets=1000):
    """On the virtual clock. Return what a packet that was answered cost, and the link."""
    monkeypatch.setattr(
        SimCoapLink, "_bill_uplink", lambda link, p: link.meter.upkeep(link.costs.up(len(p)), 0)
    )
    monkeypatch.setattr(SimCoapLink, "_bill_downlink", lambda *_: None)
    clock, network = Scheduler(), FaultyNetwork(Faults(loss=loss, round_trip_s=round_trip_s))
    ends = LinkEnds(clock, network, lambda *_: link.from_central(b"\x20", ""), lambda _: None)
    link = SimCoapLink("a", "", ReplayOptions(device=AgentSettings("a"), link="coap"), ends)
    answered = 0
    while answered < packets:
        while link.timer_at == float("inf"):
            link.send(HEARTBEAT) if link.connected else link.dial(WILL)
        clock.now = min(clock.next_action_at, link.timer_at)
        clock.run_next_action() if clock.now == clock.next_action_at else link.on_timer()
        answered += link.poll(0).count(b"")
    return link.wire_bytes / packets, link


@pytest.mark.parametrize("loss", [0, 0.1])
@pytest.mark.parametrize("round_trip_s", [3, 12, 15])
def test_a_slow_coap_link_costs_what_a_quick_one_does(round_trip_s, loss, monkeypatch):
    quick_bytes, _ = coap_bytes_per_packet(0.1, loss, monkeypatch)
    slow_bytes, link = coap_bytes_per_packet(round_trip_s, loss, monkeypatch)
    assert slow_bytes == pytest.approx(quick_bytes, rel=0.03)
    assert link.costs.round_trip_s >= round_trip_s


@pytest.mark.timeout(900)
@pytest.mark.parametrize("round_trip_s", [0.1, *slow(3, 15)])
@pytest.mark.parametrize("kind", ["mqtt", "coap"])
def test_a_real_link_measures_it_and_hangs_up_without_loss(kind, round_trip_s, tmp_path):
    with ExitStack() as stack:
        base, far = stack.enter_context(slow_link(round_trip_s, loss=0))
        with base.entered():
            stack.callback((server := Mosquitto(tmp_path, base.address)).kill)
            address = Broker.parse(server.url)
            heard = stack.enter_context(echoing_central(address))
            if kind == "coap":
                address = stack.enter_context(GatewaySite(address, ["a"], base.address)).address(
                    "a"
                )
        with far.entered(), closing(open_link(address, TOPICS, "a", keepalive_s=1200)) as link:
            link.dial(WILL)
            events_until(link, lambda events: Signal.CONNECTED in events, timeout_s=120)
            assert link.costs.round_trip_s == pytest.approx(round_trip_s, abs=1.5)
            before = link.wire_bytes
            assert link.send(b"first") and events_until(link, bool) == [b"first"]
            assert link.wire_bytes - before < 1.1 * (link.costs.up(5) + link.costs.down(5))
            link.send(b"last")
            link.hang_up()
            assert events_until(link, lambda _: link.dial_at < float("inf")) == []
        assert [payload for _, payload in heard] == [b"first", b"last"]
        assert link.wire_bytes == pytest.approx(far.ip_bytes(), rel=0.1)
