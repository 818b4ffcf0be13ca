"""The central's time: the calendar's, but it never steps back and does not believe a jump at once.

Timeouts, budgets, retention and the history all go by it. While the wall clock disagrees, it runs
on at the pace of the monotonic clock. Only a disagreement that lasts is taken for a correction.
"""

import math
import time

TOLERANCE_S = 2.0
CONFIRM_S = 600.0
"""Long enough for NTP or an operator to undo a wrong step."""
MAX_SETBACK_S = 86400.0
"""A wall clock that is further back is not waited for, as that would take days."""


def elapsed_s() -> float:
    """Monotonic. Where the system allows, it counts the time that the machine was suspended."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class SteadyClock:
    def __init__(self) -> None:
        self.steps: list[tuple[float, float]] = []
        """From and to when it has stepped forward. Its owner clears this."""
        self.wall_behind_s = 0.0
        """Set while the wall clock stays more than MAX_SETBACK_S behind."""
        self._now = -math.inf
        self._monotonic = self._offset = self._offset_since = 0.0

    def read(self, wall: float, monotonic: float) -> float:
        passed_s, self._monotonic = monotonic - self._monotonic, monotonic
        if abs(wall - monotonic - self._offset) > TOLERANCE_S:
            self._offset_since = monotonic
        self._offset, self.wall_behind_s = wall - monotonic, 0.0
        expected = wall if self._now == -math.inf else self._now + passed_s
        jumped = abs(wall - expected) > TOLERANCE_S
        if jumped and monotonic < self._offset_since + CONFIRM_S:
            self._now = expected
        elif wall < expected - MAX_SETBACK_S:
            self._now, self.wall_behind_s = expected, expected - wall
        else:
            if jumped and wall > expected:
                self.steps.append((expected, wall))
            self._now = max(wall, self._now + passed_s / 2)  # at half speed, until the two meet
        return self._now

    def resume_from(self, saved_at: float) -> None:
        """After a start with the wall clock set back, keep the history in its order."""
        if self._now < saved_at < self._now + MAX_SETBACK_S:
            self._now = saved_at
