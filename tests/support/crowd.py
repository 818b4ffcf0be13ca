"""Thousands of devices in one process, each on a connection of its own, in states that we choose.

Real agents and paho cost more per frame than the central does, so they could not load it. These
send real packets, keep a journal of changes, and answer the central as an agent would.
"""

import json
import resource
import select
import socket
import time
from collections import deque
from functools import cache

from lociq.inference.backend import load_backend
from lociq.inference.bayes import Classifier
from lociq.protocol import frames, packets
from lociq.protocol.reference import Reference
from lociq.protocol.terms import Terms, TermsFlags
from lociq.protocol.topics import Topics
from lociq.transport.costs import mqtt_costs

BOOT = 77
_COSTS = mqtt_costs(Topics(), "d00000", keepalive_s=frames.DEFAULT_KEEPALIVE_S)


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


def split_packets(data):
    """The type and the body of each whole MQTT packet, and what is left over."""
    at, found = 0, []
    while True:
        start = next((i + 1 for i in range(at + 1, len(data)) if data[i] < 0x80), None)
        size = start and sum((b & 0x7F) << 7 * n for n, b in enumerate(data[at + 1 : start]))
        if start is None or start + size > len(data):
            return found, data[at:]
        found.append((data[at] >> 4, data[start : start + size]))
        at = start + size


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
        found, self._unread = split_packets(self._unread + self.socket.recv(1 << 20))
        bodies = [(body, 2 + int.from_bytes(body[:2])) for kind, body in found if kind == 3]
        return [(body[2:end].decode(), body[end:]) for body, end in bodies]


class Puppet:
    def __init__(self, crowd, name, state):
        self.name, self.state = name, state
        self.terms, self.link = Terms(), None
        self.journal = [(state, time.monotonic())]
        """Every change, with its time."""
        self.stored = 0
        """How many of them the central has acknowledged."""
        self._crowd, self._uplink = crowd, Topics().uplink(name)
        self._seq = self._connections = self._sent_changes = self._told_serial = 0
        self._welcomed = False

    def connect(self, port):
        self._connections += 1
        gone = packets.UplinkPacket(0, [frames.Gone(BOOT, self._connections)])
        will = self._uplink, packets.encode_uplink(gone)
        self.link = Connection(port, self.name, Topics().heard_by(self.name), will)
        self._welcomed = False
        self.send_keyframe()

    def change(self, tell=True):
        """Go on to the next state."""
        self.state = (self.state + 1) % len(self._crowd.names)
        self.journal.append((self.state, time.monotonic()))
        if self.link and self._welcomed and tell:
            self.tell()

    def tell(self):
        only_one = self._sent_changes == len(self.journal) - 1
        vector = frames.Vector(self._crowd.vectors[self.state])
        self._send([self._crowd.delta_to(self.state) if only_one else vector])

    def heartbeat(self):
        self._send([])

    def obey(self, payload):
        if payload == packets.ROLL_CALL:
            self.send_keyframe()
            return
        for frame in packets.decode_downlink(payload).frames:
            if isinstance(frame, Terms):
                self.terms = frame
            elif isinstance(frame, frames.Welcome):
                self._welcomed = True
            elif isinstance(frame, frames.Stored):
                self.stored = frame.through.seq
            elif isinstance(frame, frames.Recall):
                self._sent_changes = frame.after.seq
                self._send([])
            elif isinstance(frame, frames.Resync):
                self.send_keyframe()
        if self._welcomed and self._sent_changes < len(self.journal):
            self.tell()
        elif self.terms.flags & TermsFlags.CONFIRM and self._told_serial < self.terms.serial:
            self._send([])

    def send_keyframe(self):
        self._told_serial = self.terms.serial
        self._send([self.keyframe(), frames.Vector(self._crowd.vectors[self.state])])

    def keyframe(self):
        return frames.Keyframe(
            frames.Stamp(1, self._seq + 1),
            BOOT,
            self._connections,
            0 if self._welcomed else frames.Flags.UNANSWERED,
            self._crowd.part.id,
            self.terms.serial,
            _stamp(len(self.journal)),
            frames.DEFAULT_HEARTBEAT_S,
            _COSTS.uplink_bytes,
            _COSTS.downlink_bytes,
            _COSTS.connection_bytes,
            round(86400 * _COSTS.keepalive_bytes_per_s),
        )

    def _send(self, contents):
        if self._told_serial < self.terms.serial:
            self._told_serial = self.terms.serial
            contents.append(frames.TermsTaken(self.terms.serial))
        if unsent := self.journal[self._sent_changes :]:
            ends = [at for _, at in unsent[1:]] + [time.monotonic()]
            pasts = tuple(
                frames.Past(self._crowd.codes[state], 99, int((end - at) * frames.TICKS_PER_S))
                for (state, at), end in zip(unsent, ends, strict=True)
            )
            first = frames.NEVER if self._sent_changes else _stamp(1)
            contents.append(frames.Changes(_stamp(self._sent_changes), pasts, first))
            self._sent_changes = len(self.journal)
        if self.terms.watched:
            columns = range(len(self.terms.watched))
            values = (frames.ColumnValue(n, 0, self._seq + n / 8) for n in columns)
            contents.append(frames.Values(tuple(values)))
        self._seq += 1
        seq = packets.short_seq(frames.Stamp(1, self._seq), BOOT)
        payload = packets.encode_uplink(packets.UplinkPacket(seq, contents, readings=1))
        self.link.socket.sendall(publish_packet(self._uplink, payload))


def _stamp(changes):
    return frames.Stamp(1, changes) if changes else frames.NEVER


class Crowd:
    """Call `listen` or `settle` often, since nothing is read otherwise."""

    def __init__(self, port, model, size):
        self.part = model.roles[0].part
        codebook = self.part.codebook
        likeliest = codebook.log_likelihood.argmax(axis=1).T.astype("u1", order="C")
        classifier = Classifier(codebook)
        by_state = {classifier.decide(classifier.score(bins))[0]: bins for bins in likeliest}
        self.names = [model.classes[state] for state in by_state]
        self.codes = [frames.FIRST_CLASS + state for state in by_state]
        self._bins = list(by_state.values())
        self.vectors = [self._reference(n).pack() for n in range(len(self.names))]
        self.delta_to = cache(self._delta_to)
        self.puppets = [Puppet(self, f"d{n:05}", n % len(self.names)) for n in range(size)]
        self.arrivals = deque(maxlen=1_000_000)
        """The time, topic and payload of the states that were published."""
        self._port, self._latest = port, {}
        self._by_downlink = {Topics().downlink(puppet.name): puppet for puppet in self.puppets}
        self._poller, self._by_socket = select.epoll(), {}
        self._watcher = Connection(port, "watcher", [Topics().state("#")])
        self._poller.register(self._watcher.socket, select.EPOLLIN)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.disconnect(self.puppets)
        self._watcher.socket.close()
        self._poller.close()

    def connect(self, puppets=None):
        for count, puppet in enumerate(puppets or self.puppets):
            puppet.connect(self._port)
            self._poller.register(puppet.link.socket, select.EPOLLIN)
            self._by_socket[puppet.link.socket.fileno()] = puppet
            if count % 50 == 49:
                # Wait for the broker's word, or its short queue of connections would overflow.
                select_one = select.poll()
                select_one.register(puppet.link.socket, select.POLLIN)
                select_one.poll(10_000)
                self.listen()

    def share_one_connection(self):
        """In place of `connect`, for more devices than sockets. They hear no roll call."""
        link = Connection(self._port, "all", [Topics().downlink("+")])
        self._poller.register(link.socket, select.EPOLLIN)
        self._by_socket[link.socket.fileno()] = self.puppets[0]
        for puppet in self.puppets:
            puppet.link = link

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
                for topic, payload in puppet.link.read():
                    self._by_downlink.get(topic, puppet).obey(payload)

    def published(self, puppet):
        return json.loads(self._latest.get(Topics().state(puppet.name)) or b"{}")

    def is_right(self, puppet):
        told = self.published(puppet)
        if not puppet.link:
            return told.get("status") == "offline"
        return (told.get("status"), told.get("state")) == ("live", self.names[puppet.state])

    def forget(self):
        """Count only what is published from now on."""
        self._latest.clear()

    def settle(self, timeout_s=120, among=None):
        """Wait until every published state is right. Return how many are still wrong."""
        puppets, deadline, doubtful = among or self.puppets, time.monotonic() + timeout_s, []
        while time.monotonic() < deadline:
            while doubtful and self.is_right(doubtful[-1]):
                doubtful.pop()
            doubtful = doubtful or [p for p in puppets if not self.is_right(p)]
            if not doubtful:
                return 0
            self.listen(0.02)
        return sum(not self.is_right(puppet) for puppet in puppets)

    def _reference(self, state):
        return Reference(self._bins[state].tolist(), self.part.codebook.value_bits)

    def _delta_to(self, state):
        """With every value that differs from the state before."""
        reference, bins = self._reference(state - 1), self._bins[state]
        changes = load_backend("numpy").pack_changes(bins, reference.bins)
        return frames.Delta(reference.encode(bins, changes, reference.vectors, range(len(bins))))
