"""Publishing no faster than the broker allows."""

import logging
import math
import re
from collections import deque

from lociq.transport.mqtt.broker import Broker
from lociq.transport.mqtt.link import Link

log = logging.getLogger(__name__)

HOSTED_PER_S = 100
"""What AWS IoT takes on one connection, by its documentation."""
_HOSTED = re.compile(r"\.iot\.[a-z0-9-]+\.amazonaws\.com(\.cn)?$")
BURST_S = 0.1
"""So much time's messages may go together."""
BRIEF_CONNECTION_S = 30.0
MAX_WAITING_BYTES = 64 << 20
_BYTES_PER_MESSAGE = 250


def known_limit(broker: Broker) -> int | None:
    return HOSTED_PER_S if _HOSTED.search(broker.host.lower()) else None


class PacedLink:
    """Messages that are not retained wait here for their turn, the oldest first."""

    def __init__(self, link: Link, per_s: float | None) -> None:
        """Without `per_s` there is no limit, until the broker shows that it has one."""
        self._link, self._learns = link, per_s is None
        self._per_s = per_s or math.inf
        self._waiting: deque[tuple[str, bytes]] = deque()
        self._waiting_bytes = 0
        self._free_at = self._connected_at = -math.inf
        self._published = self._cut_bursts = 0

    @property
    def ready_at(self) -> float:
        """When `try_publish` will next succeed. A congested link wakes its owner as it drains."""
        usable = self._link.connected and not self._link.congested
        return self._free_at - BURST_S if usable else math.inf

    def next_wake(self) -> float:
        return self.ready_at if self._waiting else math.inf

    def try_publish(
        self, topic: str, payload: bytes, now: float, retain: bool = False, expiry_s: int = 0
    ) -> bool:
        is_early = now < self._free_at - BURST_S
        if is_early or not self._link.publish(topic, payload, retain, expiry_s):
            return False
        if self._per_s < math.inf:
            # A second that starts with a burst, and reaches the broker bunched, is in the limit.
            self._free_at = max(self._free_at, now) + (1 + 2 * BURST_S) / self._per_s
        self._published += 1
        return True

    def send(self, topic: str, payload: bytes, even_later: bool = False) -> None:
        """Without a connection the message is dropped, unless it is of use `even_later`."""
        if (even_later or self._link.connected) and self._waiting_bytes < MAX_WAITING_BYTES:
            self._waiting.append((topic, payload))
            self._waiting_bytes += len(payload) + _BYTES_PER_MESSAGE

    def flush(self, now: float) -> None:
        while self._waiting and self.try_publish(*self._waiting[0], now):
            self._waiting_bytes -= len(self._waiting.popleft()[1]) + _BYTES_PER_MESSAGE

    def connected(self, now: float) -> None:
        self._connected_at, self._published = now, 0

    def disconnected(self, now: float) -> None:
        """A broker that twice running hangs up soon after a burst is taken to have a limit."""
        brief = now < self._connected_at + BRIEF_CONNECTION_S
        self._cut_bursts = self._cut_bursts + 1 if brief and self._published > HOSTED_PER_S else 0
        if self._learns and self._cut_bursts == 2:
            self._per_s, self._learns = HOSTED_PER_S, False
            log.warning(
                "the broker hangs up after bursts, so from now on it gets %d messages a second; "
                "--publish-rate sets another rate",
                HOSTED_PER_S,
            )
