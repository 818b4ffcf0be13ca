"""How long a new state must last before it is worth a packet of its own.

A device decides at the model's price, whatever its budget. The budget sets only when it tells.
One rule paces it below the hard limit of `SpendingWindow`:

    wait = (1 + 1 / rate) ** (1 - level / (3/4 * depth)) - 1

`rate` is the packets that the limit pays for each reading, `depth` a quarter of a period's bytes,
and `level` those in hand. With plenty in hand nothing waits. With none, a state has to last for the
readings that pay for one packet. So the wait settles where the spending meets the limit.
"""

import math
from collections import defaultdict

from lociq.protocol.part import DevicePart

DEPTH_SHARE, FREE_SHARE = 1 / 4, 3 / 4
"""Of the limit, and of the depth. Chosen on the public training traces, looped."""


def wait_readings(rate: float, level: float, depth: float) -> float:
    shortage = min(1 - level / (FREE_SHARE * depth), 1)
    return float((1 + 1 / rate) ** shortage - 1) if shortage > 0 else 0.0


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

    def due_at(self, part: DevicePart, readings: float, least: int, reading_s: float) -> float:
        """When the present state will lead by so many readings, times the model's patience, and
        by the `least` in any case."""
        if part.patience is not None and self._told in part.classes and self._state in part.classes:
            held, new = map(part.classes.index, (self._told, self._state))
            readings *= 2.0 ** int(part.patience[held, new])
        return (
            self._since + max(math.floor(readings), least) * reading_s - self._seconds[self._state]
        )
