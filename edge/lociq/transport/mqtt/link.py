"""An MQTT connection that mends itself, for the central and other programs that are always on."""

import logging
import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from lociq.common.errors import LociqError
from lociq.transport.backoff import Backoff
from lociq.transport.link import Signal as Signal
from lociq.transport.mqtt.broker import Broker
from lociq.transport.mqtt.connection import Message as Message
from lociq.transport.mqtt.connection import MqttConnection
from lociq.transport.mqtt.dialler import Dialler
from lociq.transport.waiter import Waiter

log = logging.getLogger(__name__)

MAX_BACKLOG_BYTES = 1 << 25


class Link:
    def __init__(
        self,
        broker: Broker,
        client_id: str,
        topics: Sequence[str],
        *,
        keepalive_s: int = 60,
        will: Callable[[], Message] | None = None,
        expiry: bool = False,
    ) -> None:
        """`will` is called before each attempt.

        A link with `expiry` speaks MQTT 5 where the broker does.
        """
        self.wanted = True
        """Whether to connect when not connected."""
        self.patient = True
        """Whether to try again after failing to connect. If not, `poll` raises LociqError."""
        self.quiet = False
        """Whether to keep failed attempts out of the log."""
        self.fault = ""
        """Why the last attempt failed."""
        self._dialler, self._client_id, self._topics = Dialler(broker, {}), client_id, topics
        self._keepalive_s, self._will = keepalive_s, will
        self._backoff = Backoff(5, 30, random.Random())
        self._connection: MqttConnection | None = None
        self._retry_at = 0.0
        self._expiry = self._dialler.v5 = expiry and broker.mqtt5
        self._waiter = Waiter()
        self._corked = False

    @property
    def connected(self) -> bool:
        return bool(self._connection and self._connection.connected)

    @property
    def expires(self) -> bool:
        return bool(self._connection and self._connection.v5)

    @property
    def backlog_bytes(self) -> int:
        return len(self._connection.stream.unsent) if self._connection else 0

    @property
    def congested(self) -> bool:
        """`publish` then refuses, or a stalled link would queue without limit."""
        return self.backlog_bytes > MAX_BACKLOG_BYTES

    def publish(self, topic: str, payload: bytes, retain: bool = False, expiry_s: int = 0) -> bool:
        """Send at QoS 0. Return False if the message was dropped.

        Where `expires` holds, the broker forgets the message after `expiry_s`, if that is not 0.
        """
        if not (self._connection and self.connected) or self.congested:
            return False
        self._connection.publish(topic, payload, retain, expiry_s, more=self._corked)
        return True

    def unsubscribe(self, topic_filter: str) -> None:
        """Until the next connection."""
        if self._connection and self.connected:
            self._connection.unsubscribe(topic_filter)

    @contextmanager
    def corked(self) -> Iterator[None]:
        """What is published meanwhile is written in one go, which spares both ends much work."""
        self._corked = True
        try:
            yield
        finally:
            self._corked = False
            if self._connection:
                self._connection.flush()

    def poll(self, timeout_s: float = math.inf) -> list[Message | Signal]:
        """Block until something happens, `wake` is called or the time is up."""
        connection = self._connection or self._dial_if_due()
        if not connection:
            retry_s = self._retry_at - time.monotonic() if self.wanted else math.inf
            self._waiter.wait(min(timeout_s, retry_s))
            return []
        events = connection.poll(timeout_s)
        if connection.ended:
            self._ended(connection)
        elif events:
            self.fault = ""
            # A broker without TCP_NODELAY holds its next message until this one is acknowledged.
            connection.stream.set_tcp_option("TCP_QUICKACK", 1)
        return events

    def wake(self) -> None:
        """End a `poll` from another thread, or from a signal handler."""
        self._waiter.wake()

    def wake_on(self, descriptor: int) -> None:
        """End each `poll` while `descriptor` can be read."""
        self._waiter.watched.append(descriptor)

    def hang_up(self) -> None:
        """Send what is queued and disconnect cleanly, so that the broker drops the will."""
        if self._connection:
            self._connection.hang_up(wait_s=math.inf)
            self._connection = None
            self._backoff.after_hanging_up()

    def close(self) -> None:
        self.hang_up()
        self._waiter.close()

    def _dial_if_due(self) -> MqttConnection | None:
        if self.wanted and time.monotonic() >= self._retry_at:
            will = self._will() if self._will else None
            self._connection = MqttConnection(
                self._dialler, self._client_id, self._topics, self._keepalive_s, will, self._waiter
            )
        return self._connection

    def _ended(self, connection: MqttConnection) -> None:
        now, broker, fault = time.monotonic(), self._dialler.broker, connection.fault
        self._connection = None
        # A broker that has no MQTT 5 may say so, or just close the connection.
        try_older = bool(fault) and connection.v5 and connection.reached
        self._dialler.v5 = self._expiry and not try_older
        if try_older:
            return
        if not fault:
            self._retry_at = now + self._backoff.after_loss(now - connection.opened_at)
            hint = f"; is another program connecting as {self._client_id}?"
            log.warning("lost the broker%s", hint if self._backoff.flapping else "")
            return
        self._retry_at = now + self._backoff.after_failure()
        if self.patient and not self.quiet and fault != self.fault:
            log.warning("cannot use the broker at %s (%s); will keep trying", broker, fault)
        self.fault = fault
        if not self.patient:
            raise LociqError(
                f"cannot use the broker at {broker} ({fault}); check that it runs, and the "
                "URL and credentials"
            )
