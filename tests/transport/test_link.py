"""The link of the central and the tools, against real brokers."""

import socket
import time
from contextlib import closing

from lociq.sim.embedded import embedded_broker
from lociq.transport.connect import open_link
from lociq.transport.link import Signal
from lociq.transport.mqtt.broker import Broker
from lociq.transport.mqtt.link import Link, Message
from tests.support.links import TOPICS, WILL, events_until
from tests.support.processes import eventually
from tests.support.proxy import CountingProxy


def connected(broker, filters=(), name="test", **options):
    link = Link(broker, name, filters, **options)
    assert eventually(lambda: link.poll(0.05))[0] is Signal.CONNECTED
    return closing(link)


def heard_before_an_echo(link):
    link.publish("echo", b"")
    heard = []
    eventually(lambda: heard.extend(link.poll(0.05)) or Message("echo", b"", False) in heard)
    return [message.topic for message in heard[:-1]]


def test_many_filters_are_subscribed_eight_at_a_time(mosquitto):
    filters = [f"f/{number:02}" for number in range(18)]
    with (
        closing(CountingProxy(mosquitto.port)) as proxy,
        connected(Broker.parse(proxy.url), ["echo", *filters]) as link,
    ):
        sent = b"".join(chunk for chunk in proxy.connections[0] if b"f/" in chunk)
        assert [packet.count(b"f/") for packet in sent.split(b"\x82")[1:]] == [7, 8, 3]
        link.unsubscribe("f/03")
        for topic in filters:
            link.publish(topic, b"")
        assert heard_before_an_echo(link) == [topic for topic in filters if topic != "f/03"]


def test_a_burst_outlasts_a_busy_reader_and_the_end_of_the_connection(mosquitto):
    """These 14 MB are more than the sockets and mosquitto's queue hold."""
    broker, heard = Broker.parse(mosquitto.url), []
    with connected(broker, ["burst"]) as reader, connected(broker, ["echo"], "writer") as writer:
        for _ in range(140):
            for _ in range(100):
                writer.publish("burst", bytes(1000))
            heard_before_an_echo(writer)
            heard += reader.poll(0)
        assert len(heard) < 2000
        mosquitto.kill()
        while Signal.DISCONNECTED not in heard[-1:]:
            heard += reader.poll(1)
    assert heard[:-1] == [Message("burst", bytes(1000), False)] * 14_000


def test_a_retained_message_expires(mosquitto):
    broker = Broker.parse(mosquitto.url)
    with connected(broker, expiry=True) as link:
        assert link.expires
        link.publish("state/brief", b"x", retain=True, expiry_s=1)
        link.publish("state/lasting", b"x", retain=True)

    def retained():
        time.sleep(0.2)
        with closing(Link(broker, "reader", ["state/#", "echo"])) as reader:
            early = eventually(lambda: reader.poll(0.05))[1:]
            return [message.topic for message in early] + heard_before_an_echo(reader)

    eventually(lambda: retained() == ["state/lasting"], timeout_s=20)


def test_a_broker_without_mqtt_5_is_spoken_to_in_3_1_1():
    with embedded_broker() as broker, connected(broker, ["echo"], expiry=True) as link:
        assert not link.expires
        assert link.publish("other", b"", expiry_s=5)
        assert heard_before_an_echo(link) == []


def test_a_peer_that_takes_the_hang_up_but_never_closes_is_no_loss():
    """Or a sleeper behind such a proxy would connect again and again."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        link = open_link(Broker(*server.getsockname()), TOPICS, "a", keepalive_s=1200)
        link.dial(WILL)
        with closing(link), server.accept()[0] as peer:
            peer.sendall(b"\x20\2\0\0" + b"\x90\4\0\1\0\0")  # CONNACK and SUBACK
            assert events_until(link, bool) == [Signal.CONNECTED]
            link.hang_up()
            assert events_until(link, lambda _: link.dial_at < float("inf")) == []
            assert not link.fault
