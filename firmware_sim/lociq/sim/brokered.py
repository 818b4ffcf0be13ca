"""The simulation's messages through a real broker, in lockstep: one connection for each party."""

import time
from collections.abc import Callable, Sequence
from typing import Self

from lociq.common.errors import LociqError
from lociq.protocol.topics import SHARES, Topics
from lociq.sim.network import Arrivals, Network
from lociq.transport.mqtt.broker import Broker
from lociq.transport.mqtt.link import Link, Message

TIMEOUT_S = 30.0
_NO_PINGS_S = 65535  # an idle link is not served, so the broker must not expect a ping


class BrokerNetwork(Network):
    real = True

    def __init__(self, broker: Broker, topics: Topics) -> None:
        self.logins = tuple(len(s.encode()) for s in (broker.username, broker.password) if s)
        self._broker, self._topics = broker, topics
        self._devices: dict[str, Link] = {}
        self._central = self._connect("central", [topics.uplinks(n) for n in range(SHARES)], None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for link in (self._central, *self._devices.values()):
            link.close()

    def join(self, device: str, group: str, will: bytes) -> None:
        message = Message(self._topics.uplink(device, group), will, retained=False)
        filters = self._topics.heard_by(device, group)
        self._devices[device] = self._connect(device, filters, lambda: message)

    def leave(self, device: str) -> None:
        self._devices.pop(device).close()

    def up(self, device: str, topic: str, payload: bytes, now: float) -> Arrivals:
        return self._carry(self._devices[device], self._central, topic, payload)

    def down(self, device: str, topic: str, payload: bytes, now: float) -> Arrivals:
        return self._carry(self._central, self._devices[device], topic, payload)

    def _connect(
        self, name: str, filters: Sequence[str], will: Callable[[], Message] | None
    ) -> Link:
        client_id = self._topics.client_id(name)
        link = Link(self._broker, client_id, filters, keepalive_s=_NO_PINGS_S, will=will)
        link.patient = False
        while not link.connected:
            link.poll()
        link.wanted = False
        return link

    def _carry(self, sender: Link, receiver: Link, topic: str, payload: bytes) -> Arrivals:
        sender.publish(topic, payload)
        deadline = time.monotonic() + TIMEOUT_S
        while sender.connected and receiver.connected and time.monotonic() < deadline:
            if sender.backlog_bytes:
                sender.poll(0)
            for event in receiver.poll(0.001 if sender.backlog_bytes else 1.0):
                if isinstance(event, Message) and event.topic == topic and not event.retained:
                    return [(0.0, event.payload)]
        raise LociqError(
            f"the broker at {self._broker} did not deliver a message on {topic}; check that it is "
            f"up, that its ACL allows {self._topics.prefix}/#, and that no other replay uses that "
            "--prefix"
        )
