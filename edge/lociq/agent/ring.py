"""The most recent raw readings, kept so that the central can fetch them later."""

import math

import numpy as np

from lociq.common.arrays import Floats, Ints, Readings

RING_BYTES = 2 << 20


class Ring:
    def __init__(self, features: int, most_bytes: int = RING_BYTES) -> None:
        self.features = features
        size = max(most_bytes // (4 * features + 8), 1)
        self._times = np.empty(size)
        self._rows = np.empty((size, features), np.float32)
        self._written = 0

    def add(self, times: Floats, rows: Readings) -> None:
        size = len(self._times)
        while len(rows):
            at = self._written % size
            count = min(len(rows), size - at)
            self._times[at : at + count], self._rows[at : at + count] = times[:count], rows[:count]
            self._written += count
            times, rows = times[count:], rows[count:]

    def latest(self, count: int) -> tuple[Floats, Readings]:
        """Up to that many readings with their times, oldest first."""
        slots = self._slots(count)
        return self._times[slots], self._rows[slots]

    def time_back(self, count: int, period_s: float) -> float:
        """The time of the first of the latest `count` readings. Those not kept came each period."""
        kept = min(count, len(self._times), self._written)
        if not kept:
            return -math.inf
        return (
            self._times.item((self._written - kept) % len(self._times)) - (count - kept) * period_s
        )

    def between(self, start: float, end: float) -> tuple[Floats, Readings]:
        slots = self._slots(len(self._times))
        slots = slots[(self._times[slots] >= start) & (self._times[slots] <= end)]
        return self._times[slots], self._rows[slots]

    def nearest(self, wanted: Floats, tolerance_s: float) -> tuple[Floats, Readings]:
        """The reading nearest to each wanted time, if near enough; each once, oldest first."""
        slots = self._slots(len(self._times))
        if not len(slots):
            return self._times[:0], self._rows[:0]
        times = self._times[slots]
        found = np.searchsorted((times[1:] + times[:-1]) / 2, wanted)
        chosen = slots[np.unique(found[np.abs(times[found] - wanted) <= tolerance_s])]
        return self._times[chosen], self._rows[chosen]

    def _slots(self, count: int) -> Ints:
        size = len(self._times)
        return np.arange(max(self._written - min(count, size), 0), self._written) % size
