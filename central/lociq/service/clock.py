"""The central's time: the calendar's, but never stepping back."""

import math


class SteadyClock:
    """After the wall clock steps back, this runs at half speed until the two meet again."""

    def __init__(self) -> None:
        self._now = -math.inf
        self._monotonic = 0.0

    def read(self, wall: float, monotonic: float) -> float:
        self._now = max(wall, self._now + (monotonic - self._monotonic) / 2)
        self._monotonic = monotonic
        return self._now
