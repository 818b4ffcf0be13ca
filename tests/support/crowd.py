"""Thousands of devices in one process, each on a connection of its own, in states that we choose.

Real agents and paho cost more per frame than the central does, so they could not load it. These
send real frames, pay for them from a real purse, and answer the central as an agent would.
"""

import json
import resource
import select
import socket
import time
from collections import deque
from functools import cache

from lociq.agent.credit import CreditAccount
from lociq.inference.backend import load_backend
from lociq.inference.bayes import Classifier
from lociq.protocol import frames
from lociq.protocol.reference import Reference
from lociq.protocol.topics import Topics

BOOT = 77


def allow_many_sockets():
    """Call it before starting the broker, which inherits the limit."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _text(value):
    value = value.encode() if isinstance(value, str) else value
    return len(value).to_bytes(2) + value


def _packet(kind, body):
    head, length = bytearray([kind]), len(body)
    while length > 0x7F:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*head, length]) + body


def publish_packet(topic, payload):
    return _packet(0x30, _text(topic) + payload)


class Connection:
    """As little of MQTT 3.1.1 as will do: QoS 0, and no keepalive."""

    def __init__(self, port, name, filters=(), will=None):
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._unread = b""
        head = _text("MQTT") + bytes([4, 0x06 if will else 0x02, 0, 0])
        greeting = _packet(0x10, head + b"".join(map(_text, (name, *(will or ())))))
        wanted = b"".join(_text(topic) + b"\0" for topic in filters)
        self.socket.sendall(greeting + (_packet(0x82, b"\0\1" + wanted) if filters else b""))

    def read(self):
        """The topic and payload of each whole message that has come."""
        data, at, messages = self._unread + self.socket.recv(1 << 20), 0, []
        while True:
            start = next((i + 1 for i in range(at + 1, len(data)) if data[i] < 0x80), None)
            size = start and sum((b & 0x7F) << 7 * n for n, b in enumerate(data[at + 1 : start]))
            if start is None or start + size > len(data):
                self._unread = data[at:]
                return messages
            if data[at] >> 4 == 3:
                body = start + 2 + int.from_bytes(data[start : start + 2])
                messages.append((data[start + 2 : body].decode(), data[body : start + size]))
            at = start + size


class Puppet:
    def __init__(self, crowd, name, state):
        self.name, self.state = name, state
        self.purse, self.seq, self.connections = CreditAccount(), 0, 0
        self.link = None
        self._crowd, self._uplink = crowd, Topics().uplink(name)
        self._owes_keyframe = True

    def connect(self, port):
        self.connections += 1
        will = self._uplink, frames.encode(frames.Gone(BOOT, self.connections, False))
        self.link = Connection(port, self.name, Topics().heard_by(self.name), will)
        self._send_keyframe()

    def change(self):
        """Go on to the next state."""
        self.state = (self.state + 1) % len(self._crowd.names)
        if self.link and self.purse.terms.credit and not self._owes_keyframe:
            self._send(frames.Delta(self._stamp(), 1, False, *self._crowd.delta_to(self.state)))
        else:
            self._owes_keyframe = True

    def obey(self, payload):
        frame = frames.decode_downlink(payload)
        if isinstance(frame, frames.NewTerms):
            self.purse.accept(frame, 1)
        if isinstance(frame, frames.Resync) or self._owes_keyframe:
            self._send_keyframe()

    def _stamp(self):
        self.seq += 1
        return frames.Stamp(1, self.seq)

    def _send_keyframe(self):
        self._owes_keyframe = not self.purse.terms.credit
        vector = b"" if self._owes_keyframe else self._crowd.vectors[self.state]
        identity = self._stamp(), BOOT, self.connections, 0, self._crowd.part.id, 0
        pace = self.purse.terms, 1, 0, frames.DEFAULT_HEARTBEAT_S, frames.DEFAULT_KEEPALIVE_S
        self._send(frames.Keyframe(*identity, *pace, "", "", frames.NEVER, (), vector))

    def _send(self, frame):
        payload = frames.encode(self.purse.pay(frame))
        self.link.socket.sendall(publish_packet(self._uplink, payload))


class Crowd:
    """Call `listen` or `settle` often, since nothing is read otherwise."""

    def __init__(self, port, model, size):
        self.part = model.roles[0].part
        codebook = self.part.codebook
        likeliest = codebook.log_likelihood.argmax(axis=1).T.astype("u1", order="C")
        classifier = Classifier(codebook)
        by_state = {classifier.decide(classifier.score(bins))[0]: bins for bins in likeliest}
        self.names = [model.classes[state] for state in by_state]
        self._bins = list(by_state.values())
        self.vectors = [self._reference(n).pack() for n in range(len(self.names))]
        self.delta_to = cache(self._delta_to)
        self.puppets = [Puppet(self, f"d{n:05}", n % len(self.names)) for n in range(size)]
        self.arrivals = deque(maxlen=1_000_000)
        """The time, topic and payload of the states that were published."""
        self._port, self._latest = port, {}
        self._poller, self._by_socket = select.epoll(), {}
        self._watcher = Connection(port, "watcher", [Topics().state("#")])
        self._poller.register(self._watcher.socket, select.EPOLLIN)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.disconnect(self.puppets)
        self._watcher.socket.close()
        self._poller.close()

    def connect(self):
        for count, puppet in enumerate(self.puppets):
            puppet.connect(self._port)
            self._poller.register(puppet.link.socket, select.EPOLLIN)
            self._by_socket[puppet.link.socket.fileno()] = puppet
            if count % 50 == 49:
                # Wait for the broker's word, or its short queue of connections would overflow.
                select_one = select.poll()
                select_one.register(puppet.link.socket, select.POLLIN)
                select_one.poll(10_000)
                self.listen()

    def disconnect(self, puppets):
        for puppet in puppets:
            if puppet.link:
                puppet.link.socket.close()
                puppet.link = None

    def change(self, puppets):
        for count, puppet in enumerate(puppets):
            puppet.change()
            if count % 100 == 99:
                self.listen()

    def listen(self, wait_s=0):
        for number, _ in self._poller.poll(wait_s, 1000):
            if number == self._watcher.socket.fileno():
                for topic, payload in self._watcher.read():
                    self.arrivals.append((time.monotonic(), topic, payload))
                    self._latest[topic] = payload
            else:
                puppet = self._by_socket[number]
                for _, payload in puppet.link.read():
                    puppet.obey(payload)

    def published(self, puppet):
        return json.loads(self._latest.get(Topics().state(puppet.name), b"{}"))

    def is_right(self, puppet):
        told = self.published(puppet)
        if not puppet.link:
            return told.get("status") == "offline"
        return (told.get("status"), told.get("state")) == ("live", self.names[puppet.state])

    def forget(self):
        """Count only what is published from now on."""
        self._latest.clear()

    def settle(self, timeout_s=120):
        """Wait until every published state is right. Return how many are still wrong."""
        deadline, doubtful = time.monotonic() + timeout_s, []
        while time.monotonic() < deadline:
            while doubtful and self.is_right(doubtful[-1]):
                doubtful.pop()
            doubtful = doubtful or [p for p in self.puppets if not self.is_right(p)]
            if not doubtful:
                return 0
            self.listen(0.02)
        return sum(not self.is_right(puppet) for puppet in self.puppets)

    def _reference(self, state):
        return Reference(self._bins[state].tolist(), self.part.codebook.value_bits, BOOT)

    def _delta_to(self, state):
        """With every value that differs from the state before."""
        reference, bins = self._reference(state - 1), self._bins[state]
        changes = load_backend("numpy").pack_changes(bins, reference.bins)
        bits = reference.encode(bins, changes, reference.vectors, range(len(bins)))
        return reference.check(), bits
