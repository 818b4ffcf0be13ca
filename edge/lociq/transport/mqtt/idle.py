"""Learning how long a network lets a connection be silent.

A carrier's NAT forgets an idle flow without telling either end, and the next packet is lost. The
limit lies between the longest silence that a connection has survived and the shortest that ended
one, and keepalives bisect that range. No I/O happens here.
"""

import math

from lociq.transport.costs import IDLE_MARGIN
from lociq.transport.link import LinkMemory

SHORTEST_SHARE = 1 / 40
"""Of the keepalive that was asked for: 30 s by default, which no NAT that we read of goes below."""
RETRY_AFTER_BYTES = 200_000
"""A retry that fails costs one connection, which is then 1 to 2% of what the link spends."""
_TIMER_SLACK = 1.02


class IdleLimit:
    def __init__(self, keepalive_s: float, memory: LinkMemory) -> None:
        self._keepalive_s = keepalive_s
        self._survived_s = memory.get("idle_survived_s", 0.0)
        self.dropped_s = memory.get("idle_dropped_s", math.inf)
        """The shortest silence that is known to end a connection."""
        self._suspected_s = 0.0
        self._spent_bytes = 0

    @property
    def memory(self) -> LinkMemory:
        if math.isinf(self.dropped_s):
            return {}
        return {"idle_survived_s": self._survived_s, "idle_dropped_s": self.dropped_s}

    @property
    def interval_s(self) -> float:
        """The silence after which to send a keepalive."""
        if self._retrying:
            return self._keepalive_s
        wanted_s = (self._survived_s + self.dropped_s) / 2 if self._searching else self._survived_s
        return min(max(wanted_s, SHORTEST_SHARE * self._keepalive_s), self._keepalive_s)

    def spent(self, wire_bytes: int) -> None:
        """Networks change, and losses can mislead, so a limit is put to the test now and then."""
        self._spent_bytes += wire_bytes

    def survived(self, silence_s: float) -> None:
        if silence_s >= IDLE_MARGIN * self._suspected_s:
            self._suspected_s = 0.0
        if silence_s > self.dropped_s / IDLE_MARGIN:
            self.dropped_s = math.inf
        if self._searching or self._retrying:
            self._survived_s = max(self._survived_s, silence_s)

    def lost(self, silence_s: float, on_sending: bool) -> bool:
        """Return whether the silence is to blame. `on_sending`: what was sent next got no answer.

        One loss may be an outage, so it takes two in a row. A connection that is closed from afar
        may have been evicted by a clone, so two of those must also come after the same silence.
        """
        if silence_s < SHORTEST_SHARE * self._keepalive_s:
            return False
        earlier_s, self._suspected_s = self._suspected_s, silence_s
        expected = math.isfinite(self.dropped_s) and silence_s > _TIMER_SLACK * self._survived_s
        alike = min(earlier_s, silence_s) >= IDLE_MARGIN * max(earlier_s, silence_s)
        if not (expected or alike or (earlier_s and on_sending)):
            return False
        self.dropped_s = min(self.dropped_s, silence_s)
        if not expected:
            self._survived_s = 0.0  # what was survived before says nothing of this network
        self._suspected_s, self._spent_bytes = 0.0, 0
        return True

    @property
    def _searching(self) -> bool:
        return self._survived_s < IDLE_MARGIN * self.dropped_s

    @property
    def _retrying(self) -> bool:
        return self._spent_bytes > RETRY_AFTER_BYTES
