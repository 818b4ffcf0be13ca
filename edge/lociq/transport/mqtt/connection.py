"""One MQTT connection, from dialling until it ends, driven by its owner's loop.

paho's own thread is not used: an exception in a callback would kill it unseen. Here callbacks only
note events, which `poll` returns. Only dialling, which blocks, happens on another thread.
"""

import math
import socket
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import reduce
from typing import Any

from paho.mqtt.client import Client, WebsocketConnectionError

from lociq.transport.endpoints import in_background
from lociq.transport.link import HANG_UP_S, Signal
from lociq.transport.mqtt.dialler import Dialler
from lociq.transport.mqtt.wire import Message as Message
from lociq.transport.mqtt.wire import PacketSplitter, encode_publish
from lociq.transport.tariff import Traffic
from lociq.transport.waiter import Waiter

HANDSHAKE_S = 60.0
V5_CONNACK_S = 5.0
"""A broker without MQTT 5 may neither answer nor close, as amqtt does when there is a will."""
ANSWER_S = 120.0
"""The longest wait for TCP's acknowledgement, or for the answer to a keepalive."""
BYTES_PER_POLL = 8192
"""Some 250 of a device's messages. Their reader should not be kept from its other work."""
MAX_UNREAD_BYTES = 16 << 20
"""A broker drops what its client is slow to take, so a burst waits here: the answers of 200,000
devices to a roll call fit."""
FILTERS_PER_SUBSCRIBE = 8
"""AWS IoT takes no more."""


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
        self.connected = self.ended = False
        self.v5 = dialler.v5
        self.reached = False
        """Whether the broker could be spoken to at all."""
        self.fault = ""
        """Why it ended without ever having been connected."""
        self.max_silence_s = math.inf
        """A keepalive is also sent when neither end has sent anything for this long."""
        self.on_silence_survived: Callable[[float], None] = lambda _: None
        self.backlog_bytes = self.pings = 0
        self.opened_at = self.heard_at = self._sent_at = clock()
        self._ping_expires_at = math.inf
        self._unanswered_silence_s = 0.0
        self._dialler, self._waiter, self._clock = dialler, waiter, clock
        self._filters, self._keepalive_s = filters, keepalive_s
        self._answer_s = min(ANSWER_S, keepalive_s)
        self._awaited_subacks = 0
        self._events: list[Message | Signal] = []
        self._splitter = PacketSplitter(self.v5)
        self._unsent: list[bytes] = []
        self._unread = bytearray()
        self._client = client = dialler.client(client_id)
        if will:
            client.will_set(will.topic, will.payload, retain=will.retained)
        client.on_connect = self._on_connect
        client.on_subscribe = self._on_subscribe
        self._dialling: Future[None] | None = in_background(self._dial, waiter.wake)

    @property
    def traffic(self) -> Traffic | None:
        """None where the system does not count it."""
        readings = [meter.read() for meter in self._client.meters]
        return None if None in readings else reduce(Traffic.plus, filter(None, readings), Traffic())

    @property
    def resumed(self) -> bool:
        return bool(self._client.tls_socket and self._client.tls_socket.session_reused)

    @property
    def silence_s(self) -> float:
        """The longest silence of both ends since the broker was last heard."""
        return max(self._unanswered_silence_s, self._clock() - max(self._sent_at, self.heard_at))

    @property
    def fatal_silence_s(self) -> float:
        """The silence that may explain a loss. Waiting in vain for an answer is no such silence."""
        return self._unanswered_silence_s if self.awaits_answer else self.silence_s

    @property
    def awaits_answer(self) -> bool:
        """Whether the device spoke last, and so lately that a loss may be the outcome."""
        return self._sent_at > max(self.heard_at, self._clock() - 2 * self._answer_s)

    def publish(
        self,
        topic: str,
        payload: bytes,
        retain: bool = False,
        expiry_s: int = 0,
        more: bool = False,
    ) -> None:
        """With `more`, the message waits for `flush`."""
        self._unsent.append(encode_publish(topic, payload, retain, expiry_s, self.v5))
        if not more:
            self.flush()

    def flush(self) -> None:
        if self._unsent:
            self._note_sending()
            packets, self._unsent = b"".join(self._unsent), []
            self._client.send_packets(packets)
            if self._client.want_write():
                self.backlog_bytes += len(packets) + 1024  # paho's objects outweigh a small message

    def unsubscribe(self, topic_filter: str) -> None:
        self._client.unsubscribe(topic_filter)

    def poll(self, timeout_s: float) -> list[Message | Signal]:
        if self._dialling:
            self._waiter.wait(0 if self._dialling.done() else timeout_s)
            self._finish_dialling(self._dialling)
            return []
        stream: Any = self._client.socket()
        # TLS keeps bytes too, where poll cannot see them.
        readable = bool(self._unread or (hasattr(stream, "pending") and stream.pending()))
        if stream:
            wait_s = 0 if readable else min(timeout_s, self._next_timer() - self._clock())
            readable |= self._waiter.wait(wait_s, stream.fileno(), self._client.want_write())
        self._serve(readable)
        if not (self.connected or self.ended):
            return []  # what the first filters bring waits for CONNECTED
        events, self._events = self._events, []
        return events

    def hang_up(self) -> None:
        """Send what is queued and disconnect cleanly, so that the broker drops the will."""
        deadline = 0.0
        if not self._dialling and self._client.socket():
            deadline = time.monotonic() + HANG_UP_S
            self.flush()
            self._client.disconnect()
            while self._client.socket() and time.monotonic() < deadline:
                time.sleep(0.01)
                self._client.loop_write()
        self._end(deadline)

    def set_tcp_option(self, name: str, value: int) -> None:
        """The options that are used exist on Linux alone, and only save time."""
        if self._client.socket() and hasattr(socket, name):
            self._client.meters[-1].set_tcp_option(getattr(socket, name), value)

    def _dial(self) -> None:
        broker = self._dialler.broker
        self._client.connect(broker.host, broker.port, self._keepalive_s)

    def _finish_dialling(self, dialling: "Future[None]") -> None:
        if not dialling.done():
            return
        self._dialling = None
        self.opened_at = self.heard_at = self._sent_at = self._clock()
        try:
            dialling.result()
        except (OSError, ValueError, WebsocketConnectionError) as error:
            self._fail(str(error))
        else:
            self.reached = True
            # Without this, a packet sent into a dead link goes unnoticed until the next keepalive.
            self.set_tcp_option("TCP_USER_TIMEOUT", round(1000 * self._answer_s))

    def _next_timer(self) -> float:
        if not self.connected:
            in_doubt = self.v5 and not self._awaited_subacks
            return self.opened_at + (V5_CONNACK_S if in_doubt else HANDSHAKE_S)
        if math.isfinite(self._ping_expires_at):
            return self._ping_expires_at
        earlier, later = sorted((self._sent_at, self.heard_at))
        return min(earlier + self._keepalive_s, later + self.max_silence_s)

    def _serve(self, readable: bool) -> None:
        client = self._client
        if readable:
            self._read()
        if client.want_write():
            client.loop_write()
        if not client.want_write():
            self.backlog_bytes = 0
        due = self._clock() >= self._next_timer()
        if due and self.connected and math.isinf(self._ping_expires_at):
            self._note_sending()
            self._ping_expires_at, self.pings = self._clock() + self._answer_s, self.pings + 1
            client.ping()
        elif due or not client.socket():
            if self.connected:
                self._events.append(Signal.DISCONNECTED)
                self._end()
            else:
                self._fail(self.fault or "the broker did not accept the connection")

    def _read(self) -> None:
        try:
            for packet in self._splitter.feed(self._receive()):
                if isinstance(packet, Message):
                    self._events.append(packet)
                else:
                    self._client.handle_packet(packet)
        except (OSError, ValueError):
            self._client.drop()
        if self._client.socket():
            self.on_silence_survived(self.silence_s)
            self.heard_at, self._unanswered_silence_s = self._clock(), 0.0
            self._ping_expires_at = math.inf

    def _receive(self) -> bytearray:
        """The end of the connection is raised only after all that came before it."""
        try:
            while len(self._unread) < MAX_UNREAD_BYTES and (received := self._client.receive()):
                self._unread += received
        except OSError:
            if not self._unread:
                raise
        taken = self._unread[:BYTES_PER_POLL]
        del self._unread[:BYTES_PER_POLL]
        return taken

    def _note_sending(self) -> None:
        self._unanswered_silence_s, self._sent_at = self.silence_s, self._clock()

    def _fail(self, fault: str) -> None:
        self.fault = fault
        self._dialler.failed(self._client)
        self._end()

    def _end(self, deadline: float = 0.0) -> None:
        def close(_: object = None) -> None:
            if stream := self._client.socket():
                stream.close()
            for meter in self._client.meters:
                meter.close(deadline)

        self.connected, self.ended = False, True
        if self._dialling:
            self._dialling.add_done_callback(close)
        else:
            close()

    def _on_connect(self, client: Client, _: Any, __: Any, reason: Any, ___: Any) -> None:
        if reason.is_failure:
            self.fault = f"it refused the connection: {reason}"
            return
        for start in range(0, len(self._filters), FILTERS_PER_SUBSCRIBE):
            client.subscribe([(f, 0) for f in self._filters[start : start + FILTERS_PER_SUBSCRIBE]])
            self._awaited_subacks += 1
        self._open_if_subscribed()

    def _on_subscribe(self, client: Client, _: Any, __: int, reasons: Any, ___: Any) -> None:
        if any(reason.is_failure for reason in reasons):
            self.fault = "it refused a subscription; check its ACL"
            client.disconnect()
        else:
            self._awaited_subacks -= 1
            self._open_if_subscribed()

    def _open_if_subscribed(self) -> None:
        if not self._awaited_subacks:
            self.connected = True
            self._dialler.succeeded(self._client)
            self._events.insert(0, Signal.CONNECTED)
