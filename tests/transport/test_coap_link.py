"""A device's CoAP link through a real gateway and a real mosquitto."""

import asyncio
import random
import socket
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import aiocoap
import cbor2
import pytest
from aiocoap.edhoc import EdhocCredentials

from lociq.common.errors import LociqError
from lociq.service.gateway import server
from lociq.transport.coap import client
from lociq.transport.coap.keys import dump_device_list
from lociq.transport.connect import open_link
from lociq.transport.link import Signal
from lociq.transport.mqtt.broker import Broker
from tests.support.links import TOPICS, GatewaySite, dial, echoing_central, events_until, exchange


@pytest.fixture
def heard(mosquitto):
    with echoing_central(Broker.parse(mosquitto.url)) as heard:
        yield heard


@pytest.fixture
def site(mosquitto, heard):
    with GatewaySite(Broker.parse(mosquitto.url), ["a", "b"]) as site:
        yield site


@pytest.fixture
def link(site):
    with closing(open_link(site.address("a"), TOPICS, "a", "hall", keepalive_s=1200)) as link:
        assert dial(link)
        yield link


def test_packets_reach_the_devices_own_topic_in_order_and_are_answered(link, heard):
    packets = [b"first", random.Random(0).randbytes(20_000), b"!", b"last"]
    assert all(map(link.send, packets))
    assert events_until(link, lambda events: len(events) == 4) == [*packets[:2], b"", b"last"]
    assert heard == [(TOPICS.uplink("a", "hall"), packet) for packet in packets]


def test_a_hang_up_delivers_the_last_packet_and_the_next_dial_is_free(link, heard):
    link.send(b"goodbye")
    link.hang_up()
    assert heard[-1][1] == b"goodbye" and not link.send(b"x")
    spent = link.wire_bytes
    assert dial(link) and link.wire_bytes == spent
    assert exchange(link, b"again") == b"again"


def test_a_silent_central_is_a_lost_link_with_growing_waits(link, monkeypatch, caplog):
    monkeypatch.setattr(server, "CENTRAL_TIMEOUT_S", 0.01)
    for _ in range(8):
        assert exchange(link, b"?") is Signal.DISCONNECTED
        wait_s = link.dial_at - time.monotonic()
        assert dial(link)
    assert wait_s > 50
    assert caplog.text.count("the central does not answer") == 1


def test_a_restarted_gateway_costs_one_key_exchange(site, link, heard):
    site.close()
    assert exchange(link, b"refused") is Signal.DISCONNECTED and "refused" in link.fault
    site.start()
    assert dial(link) and exchange(link, b"under old keys") is Signal.DISCONNECTED
    assert dial(link) and exchange(link, b"under new keys") == b"under new keys"
    assert len(heard) == 1 and not link.fault


def test_a_revoked_device_is_cut_off_and_a_damaged_list_changes_nothing(link, caplog):
    Path("devices.json").write_text("{")
    assert exchange(link, b"still served") == b"still served"
    assert "earlier list" in caplog.text
    Path("devices.json").write_bytes(dump_device_list({}))
    assert exchange(link, b"revoked") is Signal.DISCONNECTED
    assert not dial(link) and "does not know this device's key" in link.fault


def test_a_gateway_that_never_answers_gets_four_tries_and_the_queue_is_bounded(site, link):
    site.close()
    with socket.socket(type=socket.SOCK_DGRAM) as mute, pytest.MonkeyPatch.context() as patch:
        patch.setattr(client, "LEAST_TIMEOUT_S", 0.01)
        mute.bind((site.host, site.port))
        link.send(b"x")
        assert sum(link.send(b"y") for _ in range(99)) <= client.MAX_QUEUED_PACKETS
        assert events_until(link, bool) == [Signal.DISCONNECTED]
        assert len({mute.recv(999, socket.MSG_DONTWAIT) for _ in range(4)}) == 1
        with pytest.raises(BlockingIOError):
            mute.recv(999, socket.MSG_DONTWAIT)


def test_a_wrong_key_file_is_refused_at_once(site):
    with pytest.raises(LociqError, match="is the key of b, not of a"):
        open_link(site.address("b"), TOPICS, "a", keepalive_s=1200)
    with pytest.raises(LociqError, match="is not a CoAP device's key"):
        wrong = replace(site.address("a"), key_file=Path("devices.json"))
        open_link(wrong, TOPICS, "a", keepalive_s=1200)


def test_aiocoaps_own_client_is_served_too(site, heard):
    """Its EDHOC, key derivation, tokens and blocks share no code with the device's link."""
    keys, packet = site.devices["b"], random.Random(0).randbytes(3000)
    credentials = EdhocCredentials(
        suite=2,
        method=3,
        own_cred_style="by-key-id",
        own_cred={14: cbor2.loads(keys.own.public.credential)},
        peer_cred={14: cbor2.loads(keys.gateway.credential)},
        private_key={1: 2, -1: 1, -4: keys.own.secret},
        use_combined_edhoc=False,
    )

    async def post():
        client = await aiocoap.Context.create_client_context(transports=["oscore", "simple6"])
        client.client_credentials["coap://*"] = credentials
        uri = f"coap://{site.host}:{site.port}"
        try:
            return await client.request(aiocoap.Message(code=2, uri=uri, payload=packet)).response
        finally:
            await client.shutdown()

    assert asyncio.run(post()).payload == packet
    assert [(TOPICS.parse(topic)[0], payload) for topic, payload in heard] == [("b", packet)]
