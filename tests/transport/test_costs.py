"""What `Costs` predicts, against what paho and mosquitto really exchange."""

import pytest

from lociq.protocol.topics import Topics
from lociq.transport.costs import Costs, packet_bytes
from lociq.transport.mqtt.broker import Broker
from lociq.transport.mqtt.link import Link, Message, Signal
from tests.support.processes import eventually
from tests.support.proxy import CountingProxy

TOPICS, WILL = Topics("plant"), b"\x15\x07\x01\x00"


@pytest.fixture
def proxy(mosquitto):
    proxy = CountingProxy(mosquitto.port)
    yield proxy
    proxy.close()


def connect(broker, device="pump-7", keepalive_s=1200):
    will = Message(TOPICS.uplink(device), WILL, retained=False)
    heard = TOPICS.heard_by(device)
    link = Link(broker, TOPICS.client_id(device), heard, keepalive_s=keepalive_s, will=lambda: will)
    eventually(lambda: Signal.CONNECTED in link.poll(0.05))
    return link


@pytest.mark.parametrize(("device", "logins"), [("d", ()), ("d" * 64, ("someone", "p" * 32))])
def test_a_connection(proxy, device, logins):
    plain = Broker.parse(proxy.url)
    credentials = dict(zip(("username", "password"), logins, strict=False))
    connect(Broker(plain.host, plain.port, **credentials), device).close()
    cost = Costs().connection(TOPICS, device, "", len(WILL), tuple(map(len, logins)))
    eventually(lambda: proxy.device_bytes >= cost.mqtt_bytes, timeout_s=10)
    assert proxy.device_bytes == cost.mqtt_bytes


def test_messages_each_way_on_both_sides_of_each_length_s_limit(proxy):
    link, topic = connect(Broker.parse(proxy.url)), TOPICS.downlink("pump-7")
    for body_bytes in (2 + len(topic), 127, 128, 16383, 16384, 2097151, 2097152):
        size, before = body_bytes - 2 - len(topic), proxy.device_bytes
        link.publish(topic, bytes(size))
        while not link.poll(10):
            pass
        assert proxy.device_bytes - before == 2 * Costs().publish(topic, size).mqtt_bytes
    link.close()


def test_a_keepalive(proxy):
    link = connect(Broker.parse(proxy.url), keepalive_s=5)
    before = proxy.device_bytes
    eventually(lambda: link.poll(0.05) or proxy.device_bytes > before)
    eventually(lambda: proxy.device_bytes - before == Costs().keepalive().mqtt_bytes, timeout_s=10)
    link.close()


def test_headers_and_tls_come_on_top():
    assert packet_bytes(0) == 2
    assert Costs().publish("lq/0", 2) == (10, 114)
    assert Costs(overhead_bytes=0, tls=True).publish("lq/0", 2) == (10, 32)
    assert Costs().keepalive().wire_bytes == 160
