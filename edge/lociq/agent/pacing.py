"""How long a new state must last before it is worth a packet of its own.

A device decides at the model's price, whatever its budget. The budget sets only when it tells.
One rule paces it below the hard limit of `SpendingWindow`:

    wait = (1 + 1 / rate) ** (1 - level / depth) - 1

`rate` is the packets that the limit pays for each reading, `level` the bytes in hand, and `depth` a
quarter of a period's. With that many in hand nothing waits. With none, a state has to last for the
readings that pay for one packet. So the wait settles where the spending meets the limit.
"""

from collections import defaultdict

DEPTH_SHARE = 1 / 4
"""On the public training traces, anything from a fifth to the whole did about equally well."""
BURST_SHARE = 1 / 8
"""A link at rest has this share of a period's bytes in hand as well, for a burst of changes."""


def wait_readings(rate: float, level: float, depth: float) -> float:
    return float((1 + 1 / rate) ** min(max(1 - level / depth, 0), 1) - 1)


class Leads:
    """For each state, the time for which it has held, less the time that the told state has.

    So a new state is told also if it flickers, as long as it holds for most of the time.
    """

    def __init__(self) -> None:
        self._seconds: defaultdict[str | None, float] = defaultdict(float)
        self._told: str | None = None
        self._state: str | None = None
        self._since = 0.0

    def change(self, state: str | None, now: float) -> None:
        if self._state != self._told:
            self._seconds[self._state] += now - self._since
        else:
            for other, lead_s in self._seconds.items():
                self._seconds[other] = max(lead_s - (now - self._since), 0.0)
        self._state, self._since = state, now

    def tell(self, state: str | None, now: float) -> None:
        self._seconds.clear()
        self._told, self._since = state, now

    def due_at(self, lead_s: float) -> float:
        """When the present state will lead by so much."""
        return self._since + lead_s - self._seconds[self._state]
