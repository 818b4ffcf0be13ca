"""How long a change must last before it is worth a packet of its own.

A device decides at the model's price, whatever its budget. With too few bytes to tell of every
change, it waits: a new state is told once it has led the told one by so many readings. The device
finds that wait by looking back. For each wait it counts the packets that its latest stretches would
have cost, and the readings that those would have put right.

States with a class weight above the least are alarms. They wait only if the bytes are too few even
for them alone.
"""

from collections import Counter, deque
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from lociq.common.arrays import Floats, Ints

REMEMBERED_STRETCHES = 256
WAITS = np.unique(np.rint(2.0 ** np.arange(-2, 20.5, 0.5)))
"""In readings, from 0 up."""


@dataclass(slots=True)
class Stretch:
    state: str
    began_at: float
    readings: int = 0


class Pacer:
    def __init__(self) -> None:
        self.alarms: Collection[str] = ()
        self.wait_readings = self.alarm_wait_readings = 0
        self._stretches: deque[Stretch] = deque(maxlen=REMEMBERED_STRETCHES)
        self._told: str | None = None
        self._leads: Counter[str] = Counter()
        """For each state, its readings less those of the told state, and never below 0."""

    def observe(self, state: str, readings: int, now: float) -> None:
        """The device has held `state` for so many more readings."""
        if not self._stretches or self._stretches[-1].state != state:
            self._stretches.append(Stretch(state, now))
        self._stretches[-1].readings += readings
        if state != self._told:
            self._leads[state] += readings
        elif self._leads:
            self._leads -= Counter(dict.fromkeys(self._leads, readings))

    def told(self, state: str | None) -> None:
        self._told = state
        self._leads.clear()

    def readings_to_wait(self, state: str, least_wait_readings: int) -> int:
        wait = max(0 if self._told is None else self.wait_readings, least_wait_readings)
        if state in self.alarms:
            wait = self.alarm_wait_readings
        if not wait or state == self._told:
            return 0
        return max(wait + 1 - self._leads[state], 0)

    def plan(self, packets_paid_for: Callable[[float, int], float], now: float) -> None:
        """`packets_paid_for` takes a span in seconds and in readings."""
        self.wait_readings = self.alarm_wait_readings = 0
        if not self._stretches:
            return
        lengths = np.array([stretch.readings for stretch in self._stretches])
        paid_for = packets_paid_for(now - self._stretches[0].began_at, int(lengths.sum()))
        if paid_for >= len(lengths) - 1:
            return
        names, states = np.unique([s.state for s in self._stretches], return_inverse=True)
        is_alarm = np.isin(names, list(self.alarms))[states]
        waits = WAITS[: np.searchsorted(WAITS, lengths.max()) + 1]
        best = _best_wait(states, lengths, waits[:, None] * ~is_alarm, paid_for)
        self.wait_readings = int(waits[best])
        # The end of each alarm takes a packet too.
        if 2 * np.count_nonzero(is_alarm) > paid_for:
            best = _best_wait(states, lengths, waits[:, None], paid_for)
            self.alarm_wait_readings = min(int(waits[best]), self.wait_readings)


def _best_wait(states: Ints, lengths: Ints, waits: Floats, paid_for: float) -> int:
    """The row of `waits` under which the central is right for most readings.

    Once the bytes have run out, it is right only by chance.
    """
    told = lengths > waits
    latest_told = np.maximum.accumulate(np.where(told, np.arange(len(states)), 0), axis=1)
    is_news = states[latest_told[:, :-1]] != states[1:]
    wrong = (np.minimum(lengths, waits)[:, 1:] * is_news).sum(axis=1) / lengths.sum()
    packets = np.count_nonzero(is_news & told[:, 1:], axis=1)
    chance = np.square(np.bincount(states, lengths) / lengths.sum()).sum()
    lasts = np.minimum(paid_for / np.maximum(packets, 1), 1)
    return int((lasts * (1 - wrong - chance)).argmax())
