"""`pull` with a Q that is exact.

A few units show only a few of a model's components, and those alone make a poor classifier whose
margin says little. So the central concludes from the whole reference vector, in which every value
stands until it is replaced. The device holds the same vector. With each reading it says whether
the reference still gives that reading's class, and if not, how many units a correction takes.

A source that agrees is asked nothing. The units that a tick leaves over are saved, since one
correction takes those of several ticks. While they are short, the longest dispute is served first:
one that lasts is a change of state, and one that does not was noise.
"""

import random
from collections import Counter
from enum import StrEnum

from lociq.fleet.host import PluginHost
from lociq.fleet.shadow import DeviceShadow

SAVED_VECTORS = 2
"""For each source, the units of so many whole reference vectors can be saved."""
CORRECTION = 0
"""In place of a number of boolean vectors, this asks for the correction."""


class Select(StrEnum):
    """Whom the next units go to. The last two are there for comparison."""

    Q = "q"
    RANDOM = "random"
    ROUND_ROBIN = "round-robin"


class CorrectionScheduler:
    def __init__(self, host: PluginHost, units: int, select: Select) -> None:
        self.waiting: dict[str, DeviceShadow] = {}
        self._host, self._units, self._select = host, units, select
        self._rng = random.Random(0)
        self._saved_units = self._most_saved = self._turns = 0
        self._last_turn: dict[str, int] = {}
        self._disputed_readings: Counter[str] = Counter()

    def take(self, device: DeviceShadow, readings: int, now: float) -> None:
        """The device's packet held evidence, and said whether it disputes the reference."""
        reference, name = device.evidence.reference, device.id
        assert reference
        device.evidence.believe(list(reference.values))
        if name not in self._last_turn:
            self._last_turn[name] = 0
            self._most_saved += SAVED_VECTORS * (len(reference.values) + reference.vectors)
        if readings:
            self._saved_units = min(self._saved_units + self._units - 1, self._most_saved)
        self.waiting.pop(name, None)
        if not device.evidence.dispute:
            del self._disputed_readings[name]
            return
        self._disputed_readings[name] += 1
        if self._disputed_readings[name] > 1:  # the reference is known to be out of date
            device.evidence.confidence, device.evidence.throttled = 0.0, True
        # With units to spare there is nothing to choose, so the request need not wait for a tick.
        if self._saved_units - device.evidence.dispute >= self._most_saved / 2:
            self._ask(device, now)
        else:
            self.waiting[name] = device

    def tick(self, now: float) -> None:
        waiting, self.waiting = self.waiting, {}
        for device in sorted(waiting.values(), key=self._place):
            if (device.evidence.dispute or 0) > self._saved_units:
                return
            self._ask(device, now)

    def forget(self, name: str) -> None:
        self.waiting.pop(name, None)
        del self._disputed_readings[name]

    def _place(self, device: DeviceShadow) -> tuple[float, float]:
        if self._select is Select.RANDOM:
            return self._rng.random(), 0
        if self._select is Select.ROUND_ROBIN:
            return self._last_turn[device.id], 0
        return -self._disputed_readings[device.id], device.evidence.dispute or 0

    def _ask(self, device: DeviceShadow, now: float) -> None:
        if (
            device.evidence.dispute
            and device.evidence.current
            and self._host.ask(device, CORRECTION, (), now)
        ):
            self._saved_units -= device.evidence.dispute
            self._turns += 1
            self._last_turn[device.id] = self._turns
