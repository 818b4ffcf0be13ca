"""One MQTT connection that mends itself, driven by its owner's loop.

paho's own thread is not used: an exception in a callback would kill it unseen. Here callbacks only
note events, which `poll` returns. Only dialling, which blocks, happens on another thread.
"""

import logging
import math
import random
import select
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from paho.mqtt.client import Client, MQTTMessage

from lociq.common.errors import LociqError
from lociq.transport.backoff import Backoff
from lociq.transport.link import Signal as Signal
from lociq.transport.mqtt.broker import Broker

log = logging.getLogger(__name__)

HANDSHAKE_S = 60.0
UNACKNOWLEDGED_MS = 120_000
MESSAGES_PER_POLL = 256


class Message(NamedTuple):
    topic: str
    payload: bytes
    retained: bool


class Link:
    def __init__(
        self,
        broker: Broker,
        client_id: str,
        topics: Sequence[str],
        *,
        keepalive_s: int = 60,
        will: Callable[[], Message] | None = None,
        metered: bool = False,
        max_backlog_bytes: int = 1 << 25,
    ) -> None:
        """`will` is called before each attempt. A `metered` link waits longer between attempts."""
        self.wanted = True
        """Whether to connect when not connected."""
        self.patient = True
        """Whether to try again after failing to connect. If not, `poll` raises LociqError."""
        self.connected = False
        self.fault = ""
        """Why the last attempt failed."""
        self.active_at = 0.0
        """When bytes last arrived, by `time.monotonic`."""
        self._broker, self._client_id, self._topics = broker, client_id, topics
        self._keepalive_s, self._will = keepalive_s, will
        self._max_backlog_bytes, self.backlog_bytes = max_backlog_bytes, 0
        self._backoff = Backoff(*((120, 900) if metered else (5, 30)), random.Random())
        self._client: Client | None = None
        self._dialling: Future[Client] | None = None
        self._since = self._retry_at = 0.0
        self._events: list[Message | Signal] = []
        self._bell, self._rope = socket.socketpair()
        self._rope.setblocking(False)

    @property
    def congested(self) -> bool:
        """paho would queue without limit on a stalled link, so `publish` refuses past this."""
        return self.backlog_bytes > self._max_backlog_bytes

    def publish(self, topic: str, payload: bytes, retain: bool = False) -> bool:
        """Send at QoS 0. Return False if the message was dropped."""
        if not (self.connected and self._client) or self.congested:
            return False
        self._client.publish(topic, payload, retain=retain)
        if self._client.want_write():
            self.backlog_bytes += len(payload) + 1024  # paho's objects outweigh a small message
        return True

    @contextmanager
    def corked(self) -> Iterator[None]:
        """What is published meanwhile shares TCP segments, which spares both ends much work."""
        if self._client:
            _set_tcp_option(self._client, "TCP_CORK", 1)
        try:
            yield
        finally:
            if self._client:
                _set_tcp_option(self._client, "TCP_CORK", 0)

    def poll(self, timeout_s: float = math.inf) -> list[Message | Signal]:
        """Block until something happens, `wake` is called or the time is up."""
        now = time.monotonic()
        self._dial(now)
        poller = select.poll()
        poller.register(self._bell, select.POLLIN)
        sock: Any = self._client and self._client.socket()
        if self._client and sock:
            poller.register(sock, select.POLLIN | select.POLLOUT * self._client.want_write())
        buffered = hasattr(sock, "pending") and sock.pending()  # in TLS, where poll cannot see
        wait_s = 0 if buffered or self._events else min(timeout_s, self._patience_s(now))
        ready = dict(poller.poll(math.ceil(1000 * max(wait_s, 0))))
        if self._bell.fileno() in ready:
            self._bell.recv(4096)
        if self._client:
            self._serve(self._client, bool(buffered or (sock and sock.fileno() in ready)))
        events, self._events = self._events, []
        return events

    def wake(self) -> None:
        """End a `poll` from another thread, or from a signal handler."""
        with suppress(OSError):
            self._rope.send(b".")

    def hang_up(self, patience_s: float = 2.0) -> None:
        """Send what is queued and disconnect cleanly, so that the broker drops the will."""
        if client := self._client:
            client.disconnect()
            deadline = time.monotonic() + patience_s
            while client.socket() and client.want_write() and time.monotonic() < deadline:
                time.sleep(0.01)
                client.loop_write()
            self._forget(client)
            self._backoff.after_hanging_up()

    def close(self) -> None:
        self.hang_up()
        self._bell.close()
        self._rope.close()

    def _patience_s(self, now: float) -> float:
        if self.connected:
            return self._keepalive_s / 4  # a broker waits for half a keepalive past the due time
        if self._client:
            return self._since + HANDSHAKE_S - now
        return self._retry_at - now if self.wanted and not self._dialling else 86400

    def _dial(self, now: float) -> None:
        if self._dialling and self._dialling.done():
            dialled, self._dialling = self._dialling, None
            try:
                self._client, self._since = dialled.result(), now
            except (OSError, ValueError) as error:
                self._failed(str(error), now)
        if self.wanted and not (self._client or self._dialling) and now >= self._retry_at:
            self._dialling = Future()
            arguments = (self._new_client(), self._dialling)
            threading.Thread(target=self._connect, args=arguments, daemon=True).start()

    def _new_client(self) -> Client:
        client = self._broker.client(self._client_id)
        client.connect_timeout = 20
        if self._will:
            will = self._will()
            client.will_set(will.topic, will.payload, retain=will.retained)
        client.on_connect = self._on_connect
        client.on_subscribe = self._on_subscribe
        client.on_message = self._on_message
        return client

    def _connect(self, client: Client, result: "Future[Client]") -> None:
        try:
            client.connect(self._broker.host, self._broker.port, self._keepalive_s)
            # Without this, a frame sent into a dead link goes unnoticed until the next keepalive.
            _set_tcp_option(client, "TCP_USER_TIMEOUT", UNACKNOWLEDGED_MS)
            result.set_result(client)
        except Exception as error:
            result.set_exception(error)
        self.wake()

    def _serve(self, client: Client, readable: bool) -> None:
        now = time.monotonic()
        if readable:
            self.active_at = now
            for _ in range(MESSAGES_PER_POLL):
                before = len(self._events)
                if client.loop_read() or len(self._events) == before:
                    break
            # A broker without TCP_NODELAY holds its next message until this one is acknowledged.
            _set_tcp_option(client, "TCP_QUICKACK", 1)
        if client.want_write():
            client.loop_write()
        if not client.want_write():
            self.backlog_bytes = 0
        client.loop_misc()
        if not client.socket() or (not self.connected and now > self._since + HANDSHAKE_S):
            self._lost(client, now)

    def _lost(self, client: Client, now: float) -> None:
        if not self.connected:
            self._failed(self.fault or "the broker did not accept the connection", now)
        else:
            self._retry_at = now + self._backoff.after_loss(now - self._since)
            self._events.append(Signal.DISCONNECTED)
            hint = f"; is another device connecting as {self._client_id}?"
            log.warning("lost the broker%s", hint if self._backoff.flapping else "")
        self._forget(client)

    def _failed(self, fault: str, now: float) -> None:
        self._retry_at = now + self._backoff.after_failure()
        self._note(fault)
        if not self.patient:
            raise LociqError(
                f"cannot use the broker at {self._broker} ({fault}); check that it runs, and the "
                "URL and credentials"
            )

    def _note(self, fault: str) -> None:
        if self.patient and fault != self.fault:
            log.warning("cannot use the broker at %s (%s); will keep trying", self._broker, fault)
        self.fault = fault

    def _forget(self, client: Client) -> None:
        if sock := client.socket():
            sock.close()
        self._client, self.connected, self.backlog_bytes = None, False, 0

    def _on_connect(self, client: Client, _: Any, __: Any, reason: Any, ___: Any) -> None:
        if reason.is_failure:
            self._note(f"it refused the connection: {reason}")
        else:
            client.subscribe([(topic, 0) for topic in self._topics])

    def _on_subscribe(self, client: Client, _: Any, __: int, reasons: Any, ___: Any) -> None:
        if any(reason.is_failure for reason in reasons):
            self._note("it refused a subscription; check its ACL")
            client.disconnect()
        else:
            self.connected, self.fault = True, ""
            self._events.append(Signal.CONNECTED)

    def _on_message(self, _: Client, __: Any, message: MQTTMessage) -> None:
        self._events.append(Message(message.topic, bytes(message.payload), message.retain))


def _set_tcp_option(client: Client, name: str, value: int) -> None:
    """The options that are used exist on Linux alone, and only save time."""
    sock: Any = client.socket()
    if sock and hasattr(socket, name):
        sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
