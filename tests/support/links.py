"""A device's link with real parts at its far end, and a stand-in for the central."""

import threading
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from lociq.protocol.topics import SHARES, Topics
from lociq.service.gateway.live import LiveGateway
from lociq.transport.coap.address import GatewayAddress
from lociq.transport.coap.keys import KeyPair, dump_device_list
from lociq.transport.link import Signal
from lociq.transport.mqtt.link import Link, Message
from tests.support.coap import enrolled, public_keys

TOPICS = Topics()
WILL = b"a will"


def events_until(link, condition, timeout_s=60):
    """Poll without a pause, as an agent does."""
    events, deadline = [], time.monotonic() + timeout_s
    while not condition(events):
        assert time.monotonic() < deadline, f"only {events} came in {timeout_s} s"
        events += link.poll(0.05)
    return events


def dial(link):
    """Make one attempt, without waiting for the back-off, and return whether it succeeded."""
    link.dial(WILL)
    events_until(link, lambda events: Signal.CONNECTED in events or link.dial_at < float("inf"))
    return link.connected


def exchange(link, packet):
    assert link.send(packet)
    [answer] = events_until(link, bool)
    return answer


@contextmanager
def running(run, stop):
    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop()
        thread.join()


@contextmanager
def echoing_central(broker):
    """Answers each packet with itself, unless it starts with "?". Yields all that it heard."""
    heard, stopping = [], threading.Event()
    link = Link(broker, "lq-central", [TOPICS.uplinks(share) for share in range(SHARES)])
    events_until(link, bool)

    def run():
        while not stopping.is_set():
            for event in link.poll(0.1):
                if isinstance(event, Message):
                    heard.append(event[:2])
                    if not event.payload.startswith(b"?"):
                        link.publish(TOPICS.downlink(TOPICS.parse(event.topic)[0]), event.payload)

    with closing(link), running(run, stopping.set):
        yield heard


class GatewaySite(ExitStack):
    """A gateway on a thread, with its devices' key files in the working folder."""

    def __init__(self, broker, names, host="127.0.0.1"):
        super().__init__()
        self.key, self.host, self.port, self._broker = KeyPair.generate(), host, 0, broker
        self.devices = enrolled(names, self.key)
        Path("devices.json").write_bytes(dump_device_list(public_keys(self.devices)))
        self.start()

    def start(self):
        arguments = self._broker, TOPICS, self.key, Path("devices.json").absolute()
        gateway = LiveGateway(self.host, self.port, *arguments)
        self.port = gateway.port
        events_until(gateway._link, bool)
        self.enter_context(running(gateway.run, gateway.stop))

    def address(self, name):
        Path(f"{name}.key").write_bytes(self.devices[name].dump())
        return GatewayAddress(self.host, self.port, Path(f"{name}.key"))
