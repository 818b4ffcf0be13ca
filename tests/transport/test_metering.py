"""What a link says that it spent, and what the model says, against the kernel's own count."""

import logging
import ssl
import time
from contextlib import ExitStack, closing

import pytest

from lociq.transport.connect import open_link
from lociq.transport.costs import coap_costs, mqtt_costs
from lociq.transport.link import Signal
from lociq.transport.mqtt import meter
from lociq.transport.mqtt.broker import Broker
from tests.support.links import (
    TOPICS,
    WILL,
    GatewaySite,
    dial,
    echoing_central,
    events_until,
    exchange,
)
from tests.support.namespaces import metered_link
from tests.support.processes import Mosquitto, eventually
from tests.support.secured import SecuredBroker

DEVICE = "pump-7"
KINDS = ["plain", "websocket", "password", "certificate", "coap"]
OFFERS_POST_QUANTUM_KEYS = ssl.OPENSSL_VERSION_INFO >= (3, 5)
"""The model of a TLS connection is without them."""


@pytest.fixture
def field(tmp_path):
    """Open a link of a kind from the far end of a metered radio. `.base` is the near end."""
    with ExitStack() as stack:
        base, far = stack.enter_context(metered_link())

        def serve(kind):
            if kind in ("password", "certificate"):
                flags = ["--device", DEVICE] + ["--certificates"] * (kind == "certificate")
                server = SecuredBroker(tmp_path, *flags, host=base.address)
                central, address = server.broker("central"), server.broker(DEVICE)
            else:
                server = Mosquitto(tmp_path, base.address, websockets=kind == "websocket")
                central = address = Broker.parse(server.url)
            stack.callback(server.kill)
            far.heard = stack.enter_context(echoing_central(central))
            if kind == "coap":
                return stack.enter_context(GatewaySite(central, [DEVICE], base.address)).address(
                    DEVICE
                )
            return address

        def open_kind(kind, keepalive_s=1200):
            with base.entered():
                far.served = address = serve(kind)
            stack.enter_context(far.entered())
            link = open_link(address, TOPICS, DEVICE, keepalive_s=keepalive_s)
            return stack.enter_context(closing(link))

        far.open, far.base = open_kind, base
        yield far


def modelled(kind, resumed=False, keepalive_s=1200):
    if kind == "coap":
        return coap_costs()
    tls, certificate = kind in ("password", "certificate"), kind == "certificate"
    options = {"tls": tls, "certificate": certificate, "websocket": kind == "websocket"}
    return mqtt_costs(TOPICS, DEVICE, keepalive_s=keepalive_s, resumed=resumed, **options)


@pytest.mark.parametrize("kind", KINDS)
def test_connections_and_packets(field, kind):
    link, connections = field.open(kind), []
    for _ in range(5):
        before = field.ip_bytes()
        assert dial(link)
        link.hang_up()
        connections.append(field.ip_bytes() - before)
    # The scheduler decides on a few lone ACKs, of 52 bytes each, and on early retransmissions.
    first = modelled(kind).connection_bytes
    later = 0 if kind == "coap" else modelled(kind, resumed=True).connection_bytes
    if OFFERS_POST_QUANTUM_KEYS and kind in ("password", "certificate"):
        assert first < connections[0] < first + 2600
        later = min(connections[1:])
    else:
        assert connections[0] == pytest.approx(first, rel=0.15)
        assert min(connections[1:]) == pytest.approx(later, rel=0.08)
    assert link.costs.connection_bytes == pytest.approx(later or connections[0], rel=0.15)

    assert dial(link)
    for length in [3, 30, 300, 3000, 16_000] * 3:
        assert exchange(link, bytes(length)) == bytes(length)
    link.hang_up()
    assert link.wire_bytes == pytest.approx(field.ip_bytes(), rel=0.01)


@pytest.mark.parametrize("kind", KINDS[:4])
def test_a_packet_and_a_keepalive_cost_what_the_model_says(field, kind):
    link, costs = field.open(kind, keepalive_s=1), modelled(kind, keepalive_s=1)
    assert dial(link)

    def spent_on(step):
        before, pings = field.ip_bytes(), link._connection.pings
        step(pings)
        for _ in range(6):  # for a delayed ACK
            link.poll(0.05)
        return field.ip_bytes() - before

    def ping(pings):
        events_until(link, lambda _: link._connection.pings > pings)

    spent_on(ping)  # the first has an ACK more, before TCP has learned to expect an answer
    eventually(lambda: spent_on(ping) == costs.keepalive_bytes_per_s, timeout_s=20)
    eventually(lambda: spent_on(lambda _: link.send(b"?12")) == costs.up(3), timeout_s=20)


@pytest.mark.parametrize("kind", ["password", "coap"])
def test_failed_attempts_and_retransmissions_are_counted(field, kind, monkeypatch):
    monkeypatch.setattr("lociq.transport.mqtt.dialler.CONNECT_S", 1.2)
    monkeypatch.setattr("lociq.transport.coap.client.LEAST_TIMEOUT_S", 0.03)
    link = field.open(kind, keepalive_s=2)
    with field.base.deaf("reject" if kind == "coap" else "ip protocol tcp reject with tcp reset"):
        assert not any(dial(link) for _ in range(5))
    with field.base.deaf():
        assert not dial(link)
    assert link.wire_bytes == pytest.approx(field.ip_bytes(), rel=0.03)
    eventually(lambda: dial(link))
    assert exchange(link, b"hello") == b"hello"
    time.sleep(0.3)  # for TCP's delayed ACK. The meter cannot see data that the broker repeats.
    with field.base.deaf():
        assert exchange(link, bytes(500)) is Signal.DISCONNECTED
    assert link.wire_bytes == pytest.approx(field.ip_bytes(), rel=0.03)


@pytest.mark.parametrize(("kind", "own_overhead"), [("plain", 104), ("coap", 56)])
def test_a_carriers_overhead_is_billed_from_when_it_is_known(field, kind, own_overhead):
    link = field.open(kind)
    assert dial(link)
    link.hang_up()
    uplink_bytes, spent, packets = link.costs.uplink_bytes, link.wire_bytes, field.ip_packets()
    link.set_overhead(own_overhead + 100)
    assert (link.costs.uplink_bytes, link.wire_bytes) == (uplink_bytes + 100, spent)
    assert dial(link) and exchange(link, bytes(9000))
    link.hang_up()
    billed = field.ip_bytes() + 50 * (field.ip_packets() - packets)
    assert link.wire_bytes == pytest.approx(billed, rel=0.01)


@pytest.mark.skipif(OFFERS_POST_QUANTUM_KEYS, reason="the model is of OpenSSL before 3.5")
def test_a_system_without_counters_gets_the_models_figures(field, monkeypatch):
    monkeypatch.setattr(meter.TcpMeter, "read", lambda _: None)
    link = field.open("password")
    assert dial(link) and exchange(link, bytes(3000))
    link.hang_up()
    assert link.wire_bytes == pytest.approx(field.ip_bytes(), rel=0.06)


def test_a_link_learns_a_nats_idle_limit_names_it_and_remembers_it(field, caplog):
    field.base.drop_idle_flows(limit_s=0.7)
    link = field.open("password", keepalive_s=1)
    with caplog.at_level(logging.WARNING):
        while not link.costs.idle_limited:
            assert dial(link)
            events_until(link, lambda events: Signal.DISCONNECTED in events)
    assert "a NAT or a firewall" in caplog.text and "another device" not in caplog.text
    assert (TOPICS.uplink(DEVICE), WILL) in eventually(lambda: field.heard)

    restarted = open_link(field.served, TOPICS, DEVICE, keepalive_s=1, memory=link.memory)
    with closing(restarted):
        assert restarted.costs.idle_limited and dial(restarted)
        events_until(restarted, lambda _: restarted.memory["idle_survived_s"] > 0)
        assert restarted.connected


def test_a_hang_up_that_the_broker_never_saw_is_told_as_a_loss(field):
    link = field.open("plain")
    assert dial(link)
    with field.base.deaf():
        link.send(b"the last change")
        link.hang_up()
        assert events_until(link, bool) == [Signal.DISCONNECTED]
    assert dial(link)
