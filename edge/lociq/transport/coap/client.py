"""When a CoAP device sends, repeats and gives up. The real and the simulated link share this.

The device starts every exchange, so no NAT has anything to forget. There is no connection:
"connected" means that the device has a session's keys, and that every packet since it dialled was
answered by the central. No I/O happens here, and nothing of the extra `coap` is needed.
"""

import math
import random
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable

from lociq.transport.backoff import Backoff
from lociq.transport.link import ANSWER_S, LinkMemory, Signal
from lociq.transport.round_trip import RoundTrip

LEAST_TIMEOUT_S = 5.0
"""RFC 7252's 2 s would repeat most requests on NB-IoT, whose radio takes seconds to wake."""
ROUND_TRIP_MARGIN = 1.25
RETRANSMISSIONS = 3
CENTRAL_TIMEOUT_S = 8.0
"""The gateway holds a request for so long, and then answers that the central is silent."""
MAX_QUEUED_PACKETS = 16
MAX_WAIT_S = 900
"""Between attempts. A day without a central then costs a third of a usual month."""


class CoapClient(ABC):
    """A subclass makes the requests, one at a time, and reports what comes of each."""

    def __init__(self, clock: Callable[[], float], rng: random.Random, memory: LinkMemory) -> None:
        self.connected, self.fault = False, ""
        self.dial_at, self.timer_at = -math.inf, math.inf
        self.events: deque[bytes | Signal] = deque()
        self._now, self._rng = clock, rng
        self._backoff = Backoff(MAX_WAIT_S, MAX_WAIT_S, rng)
        self._round_trip = RoundTrip(memory)
        self._queue: deque[bytes] = deque()
        """The first is under way."""
        self._dialled_at, self._reached_central = 0.0, False
        self._transmit: Callable[[bool], None] = lambda _: None
        self._requested_at, self._sendings, self._timeout_s = 0.0, 0, 0.0

    def dial(self, will: bytes) -> None:
        if self.dial_at < math.inf:
            self.dial_at, self._dialled_at, self._reached_central = math.inf, self._now(), False
            self._begin_session()

    def send(self, packet: bytes) -> bool:
        if not self.connected or len(self._queue) >= MAX_QUEUED_PACKETS:
            return False
        self._queue.append(packet)
        if len(self._queue) == 1:
            self._deliver(packet)
        return True

    def on_timer(self) -> None:
        """Call at `timer_at`."""
        if self._sendings > RETRANSMISSIONS or self._now() >= self._requested_at + ANSWER_S:
            self._fail("timed out")
        else:
            self._send_request()

    @abstractmethod
    def _begin_session(self) -> None:
        """Agree keys unless there are some, and then call `_open` or `_fail`."""

    @abstractmethod
    def _deliver(self, packet: bytes) -> None:
        """Send it, and then call `_delivered` or `_fail`."""

    def _request(self, transmit: Callable[[bool], None]) -> None:
        """`transmit` is called until `_responded` is, and is told whether it repeats itself."""
        self._transmit, self._requested_at, self._sendings = transmit, self._now(), 0
        timeout_s = max(LEAST_TIMEOUT_S, ROUND_TRIP_MARGIN * self._round_trip.seconds)
        self._timeout_s = timeout_s * self._rng.uniform(1, 1.5)
        self._send_request()

    def _send_request(self) -> None:
        due_at = self._now() + self._timeout_s * 2**self._sendings
        self.timer_at = min(due_at, self._requested_at + ANSWER_S)
        self._sendings += 1
        self._transmit(self._sendings > 1)

    def _responded(self) -> None:
        self.timer_at = math.inf
        self._round_trip.measured(self._now() - self._requested_at, repeated=self._sendings > 1)

    def _open(self) -> None:
        self.connected = True
        self.events.append(Signal.CONNECTED)

    def _delivered(self, answer: bytes) -> None:
        self._reached_central, self.fault = True, ""
        self.events.append(answer)
        self._queue.popleft()
        if self._queue:
            self._deliver(self._queue[0])

    def _fail(self, fault: str) -> None:
        if self.connected:
            self.events.append(Signal.DISCONNECTED)
        self.fault = fault
        if self._reached_central:
            self._stop(self._backoff.after_loss(self._now() - self._dialled_at))
        else:
            self._stop(self._backoff.after_failure())

    def _hang_up(self) -> None:
        """The session's keys are kept, so the next dial costs nothing."""
        if self.dial_at == math.inf:
            self._stop(wait_s=0)
            if self._reached_central:
                self._backoff.after_hanging_up()
        self.events.clear()

    def _stop(self, wait_s: float) -> None:
        self.connected, self.dial_at, self.timer_at = False, self._now() + wait_s, math.inf
        self._queue.clear()
