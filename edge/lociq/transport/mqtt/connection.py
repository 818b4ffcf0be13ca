"""One MQTT connection, from dialling until it ends, driven by its owner's calls of `poll`.

Only dialling, which blocks, happens on another thread.
"""

import math
import time
from collections.abc import Callable, Sequence
from enum import Enum, auto
from itertools import cycle

from lociq.transport.endpoints import in_background
from lociq.transport.link import ANSWER_S as ANSWER_S
from lociq.transport.link import HANG_UP_S, Signal
from lociq.transport.mqtt import wire
from lociq.transport.mqtt.dialler import Dialler
from lociq.transport.mqtt.wire import Message as Message
from lociq.transport.waiter import Waiter

V5_CONNACK_S = 5.0
"""A broker without MQTT 5 may neither answer nor close, as amqtt does when there is a will."""
BYTES_PER_POLL = 8192
"""Some 250 of a device's messages. Their reader should not be kept from its other work."""
MAX_UNREAD_BYTES = 16 << 20
"""A broker drops what its client is slow to take, so a burst waits here: the answers of 200,000
devices to a roll call fit."""
FILTERS_PER_SUBSCRIBE = 8
"""AWS IoT takes no more."""
_CLOSING_POLL_S = 0.02
"""Nothing wakes a process when its FIN is acknowledged."""


class _Phase(Enum):
    """A connection goes through these in order, and can end in any."""

    DIALLING = auto()
    LOGGING_IN = auto()
    SUBSCRIBING = auto()
    OPEN = auto()
    CLOSING = auto()
    ENDED = auto()


class MqttConnection:
    def __init__(
        self,
        dialler: Dialler,
        client_id: str,
        filters: Sequence[str],
        keepalive_s: int,
        will: Message | None,
        waiter: Waiter,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.v5 = v5 = dialler.v5
        self.stream = dialler.stream()
        self.reached = False
        """Whether the broker could be spoken to at all."""
        self.hung_up = False
        self.fault = ""
        """Why it ended without ever having been connected, or why a hang-up failed."""
        self.max_silence_s = math.inf
        """A keepalive is also sent when neither end has sent anything for this long."""
        self.on_silence_survived: Callable[[float], None] = lambda _: None
        self.pings = 0
        self.opened_at = self._heard_at = self._sent_at = self._asked_at = clock()
        self._phase = _Phase.DIALLING
        self._expires_at = math.inf
        """Unless the broker has answered by then."""
        self._unanswered_silence_s = 0.0
        self._dialler, self._waiter, self._clock = dialler, waiter, clock
        self._filters, self._keepalive_s = filters, keepalive_s
        self._awaited_subacks, self._packet_ids = 0, cycle(range(1, 1 << 16))
        self._events: list[Message | Signal] = []
        self._splitter = wire.PacketSplitter(v5)
        self._corked: list[bytes] = []
        self._unread = bytearray()
        logins = dialler.broker.username, dialler.broker.password
        self._connect = wire.encode_connect(client_id, keepalive_s, will, *logins, v5)
        self._dialling = in_background(self.stream.open, waiter.wake)

    @property
    def connected(self) -> bool:
        return self._phase is _Phase.OPEN

    @property
    def ended(self) -> bool:
        return self._phase is _Phase.ENDED

    @property
    def silence_s(self) -> float:
        """The longest silence of both ends since the broker was last heard."""
        return max(self._unanswered_silence_s, self._clock() - max(self._sent_at, self._heard_at))

    @property
    def fatal_silence_s(self) -> float:
        """The silence that may explain a loss. Waiting in vain for an answer is no such silence."""
        return self._unanswered_silence_s if self.awaits_answer else self.silence_s

    @property
    def awaits_answer(self) -> bool:
        """Whether the device spoke last, and so lately that a loss may be the outcome."""
        return self._sent_at > max(self._heard_at, self._clock() - 2 * self._answer_s)

    def publish(
        self,
        topic: str,
        payload: bytes,
        retain: bool = False,
        expiry_s: int = 0,
        more: bool = False,
    ) -> None:
        """With `more`, the message waits for `flush`."""
        self._corked.append(wire.encode_publish(topic, payload, retain, expiry_s, self.v5))
        if not more:
            self.flush()

    def flush(self) -> None:
        if self._corked:
            self._write(b"".join(self._corked))
            self._corked.clear()

    def unsubscribe(self, topic_filter: str) -> None:
        self._write(wire.encode_unsubscribe(next(self._packet_ids), topic_filter, self.v5))

    def poll(self, timeout_s: float) -> list[Message | Signal]:
        if self._phase is _Phase.DIALLING:
            self._waiter.wait(0 if self._dialling.done() else timeout_s)
            if self._dialling.done():
                self._log_in()
        elif self._phase is _Phase.CLOSING:
            self._finish(timeout_s)
        elif not self.ended:
            self._serve(timeout_s)
        if not (self.connected or self.ended):
            return []  # what the first filters bring waits for CONNECTED
        events, self._events = self._events, []
        return events

    def hang_up(self, wait_s: float = HANG_UP_S) -> None:
        """Send what is queued and disconnect cleanly, so that the broker drops the will. If that
        takes longer than `wait_s`, it goes on in `poll`."""
        self.hung_up = True
        self._events.clear()
        if self._phase is _Phase.DIALLING:
            self._phase = _Phase.ENDED
            self._dialling.add_done_callback(lambda _: self.stream.close())
        elif self._phase not in (_Phase.CLOSING, _Phase.ENDED):
            self.flush()
            closing_s = HANG_UP_S + 4 * self._dialler.round_trip.seconds
            self._ask(_Phase.CLOSING, wire.DISCONNECT, closing_s)
        deadline = time.monotonic() + wait_s
        while not self.ended and (left_s := deadline - time.monotonic()) > 0:
            self._finish(left_s)

    @property
    def _answer_s(self) -> float:
        return max(min(ANSWER_S, self._keepalive_s), 3 * self._dialler.round_trip.seconds)

    def _log_in(self) -> None:
        self.opened_at = self._heard_at = self._sent_at = self._clock()
        try:
            self._dialling.result()
        except (OSError, ValueError) as error:
            self._end(str(error))
        else:
            self.reached = True
            self._ask(_Phase.LOGGING_IN, self._connect, V5_CONNACK_S if self.v5 else ANSWER_S)

    def _serve(self, timeout_s: float) -> None:
        stream = self.stream
        wait_s = 0 if self._unread else min(timeout_s, self._next_timer() - self._clock())
        if self._waiter.wait(wait_s, stream.socket.fileno(), bool(stream.unsent)) or self._unread:
            self._read()
        if self.ended:
            return
        stream.flush()
        if self._clock() >= self._expires_at:
            self._end()
        elif self._clock() >= self._next_timer():
            self.pings += 1
            self._ask(_Phase.OPEN, wire.PINGREQ, self._answer_s)

    def _next_timer(self) -> float:
        if math.isfinite(self._expires_at):
            return self._expires_at
        earlier, later = sorted((self._sent_at, self._heard_at))
        return min(earlier + self._keepalive_s, later + self.max_silence_s)

    def _read(self) -> None:
        try:
            packets = self._splitter.feed(self._receive())
        except (OSError, ValueError):
            self._end()
            return
        self.on_silence_survived(self.silence_s)
        self._heard_at, self._unanswered_silence_s = self._clock(), 0.0
        if self.connected:
            self._expires_at = math.inf
        for packet in packets:
            if isinstance(packet, Message):
                self._events.append(packet)
            elif packet.refusal:
                self._end(packet.refusal)
                return
            elif packet.kind in (wire.CONNACK, wire.SUBACK, wire.PINGRESP):
                self._take_answer(packet.kind)

    def _receive(self) -> bytearray:
        """The end of the connection is raised only after all that came before it."""
        try:
            self.stream.read_into(self._unread, MAX_UNREAD_BYTES)
        except OSError:
            if not self._unread:
                raise
        taken = self._unread[:BYTES_PER_POLL]
        del self._unread[:BYTES_PER_POLL]
        return taken

    def _take_answer(self, kind: int) -> None:
        # TCP's own measure would end at the first proxy, and satellite links usually have one.
        self._dialler.round_trip.measured(self._clock() - self._asked_at)
        if kind == wire.CONNACK and self._phase is _Phase.LOGGING_IN:
            for start in range(0, len(self._filters), FILTERS_PER_SUBSCRIBE):
                filters = self._filters[start : start + FILTERS_PER_SUBSCRIBE]
                request = wire.encode_subscribe(next(self._packet_ids), filters, self.v5)
                self._ask(_Phase.SUBSCRIBING, request, ANSWER_S)
                self._awaited_subacks += 1
        elif kind == wire.SUBACK:
            self._awaited_subacks -= 1
        if not (self.connected or self._awaited_subacks):
            self._phase, self._expires_at = _Phase.OPEN, math.inf
            # Without this, a packet sent into a dead link goes unnoticed until the next keepalive.
            self.stream.set_tcp_option("TCP_USER_TIMEOUT", round(1000 * self._answer_s))
            self._dialler.succeeded(self.stream)
            self._events.insert(0, Signal.CONNECTED)

    def _ask(self, phase: _Phase, request: bytes, patience_s: float) -> None:
        self._write(request)
        self._phase, self._asked_at = phase, self._sent_at
        self._expires_at = self._asked_at + patience_s

    def _write(self, packets: bytes) -> None:
        self._unanswered_silence_s, self._sent_at = self.silence_s, self._clock()
        self.stream.write(packets)

    def _finish(self, timeout_s: float) -> None:
        stream, meter = self.stream, self.stream.meters[-1]
        stream.flush()
        if not stream.unsent and meter.finish():
            self._end()
        elif self._clock() < self._expires_at:
            self._waiter.wait(min(timeout_s, _CLOSING_POLL_S))
        else:
            if stream.unsent or meter.is_unacknowledged:  # a proxy may just be slow to close
                self.fault = "it did not confirm the end of the connection"
                self._events.append(Signal.DISCONNECTED)
            self._end()

    def _end(self, fault: str = "the broker did not accept the connection") -> None:
        if self.connected:
            self._events.append(Signal.DISCONNECTED)
        elif not self.hung_up:
            self.fault = fault
            self._dialler.failed(self.stream)
        self._phase = _Phase.ENDED
        self.stream.close()
