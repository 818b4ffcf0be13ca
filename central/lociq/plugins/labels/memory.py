"""The raw readings that came of their own accord, which a label then need not fetch."""

from bisect import bisect_left
from collections import deque

import numpy as np

from lociq.common.arrays import Floats, Readings

MAX_BYTES = 32 << 20
_BYTES_PER_ENTRY = 150


class Memory:
    def __init__(self) -> None:
        self._order: deque[str] = deque()
        self._readings: dict[str, deque[tuple[float, bytes]]] = {}

    def add(self, device: str, reading: Readings, now: float) -> None:
        self._readings.setdefault(device, deque()).append((now, reading.tobytes()))
        self._order.append(device)
        while len(self._order) * (reading.nbytes + _BYTES_PER_ENTRY) > MAX_BYTES:
            oldest = self._order.popleft()
            self._readings[oldest].popleft()
            if not self._readings[oldest]:
                del self._readings[oldest]

    def recall(self, device: str, wanted: Floats, slack_s: float) -> tuple[Floats, Readings] | None:
        """The reading nearest to each wanted time, unless any is further off than `slack_s`."""
        held, found = self._readings.get(device), []
        if not held:
            return None
        for at in wanted.tolist():
            after = bisect_left(held, (at,))
            around = held[max(after - 1, 0)], held[min(after, len(held) - 1)]
            found.append(around[abs(around[1][0] - at) < abs(around[0][0] - at)])
        times = np.array([time for time, _ in found])
        if np.abs(times - wanted).max() > slack_s:
            return None
        return times, np.array([np.frombuffer(values, np.float32) for _, values in found])
