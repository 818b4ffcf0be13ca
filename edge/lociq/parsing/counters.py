"""Columns that only grow, and their rates.

A counter's level tells when a row was recorded, and nothing of the state. Its rate is the column
`NAME/s`, which `train` and the agent both take from `CounterRate`.
"""

import math

import numpy as np

from lociq.common.arrays import Floats

_PER_SECOND = "/s"
_FEWEST_RISES = 10
_FEWEST_LATE_RISES = 3
"""Enough for a coarse meter that had counted much before the recording began."""
_RISES_PER_RESET = 8
"""A counter of 8 bits that gains 30 a row wraps about so often."""
_RISES_PER_SLIP = 50
"""A meter that restarts may go back a little, to what it last saved."""
_BURST_S = 1.0


def rate_column(counter: str) -> str:
    return counter + _PER_SECOND


def counter_of(column: str) -> str | None:
    return column.removesuffix(_PER_SECOND) if column.endswith(_PER_SECOND) else None


def is_counter(runs: list[Floats]) -> bool:
    """`runs` are one column's known values, in time order, for each source."""
    before, after = (np.concatenate([run[part] for run in runs]) for part in np.s_[:-1, 1:])
    rises, falls = np.count_nonzero(after > before), np.count_nonzero(after < before)
    if rises >= _FEWEST_LATE_RISES and not falls and np.ptp(before) < before.min() / 10:
        return True
    # A signed counter wraps to the far end of its range. Otherwise none is negative.
    if rises < _FEWEST_RISES or -(2**14) < before.min() < 0:
        return False
    resets = np.count_nonzero((before > 0) & (after < before / 2))
    return bool(resets * _RISES_PER_RESET <= rises and (falls - resets) * _RISES_PER_SLIP <= rises)


class CounterRate:
    """What one counter gains in a second, from each value to the next.

    Where a step says nothing, the rate stays as it was: over a reset or a wrap, over the way back
    from a stray zero, and within a burst of rows.
    """

    __slots__ = ("_before_fall", "_rate", "_step_s", "_time_s", "_value")

    def __init__(self) -> None:
        self._value = self._time_s = self._rate = math.nan
        self._before_fall, self._step_s = math.inf, 0.0

    def after(self, value: float, time_s: float) -> float:
        if not math.isfinite(value):
            return value
        step_s = time_s - self._time_s
        if 0 <= step_s <= min(self._step_s / 20, _BURST_S):
            return self._rate
        if step_s > 0 and self._value <= value < self._before_fall:
            self._rate = (value - self._value) / step_s
        fell_far = value < self._value / 2
        self._before_fall = self._value if fell_far else math.inf
        self._value, self._time_s, self._step_s = value, time_s, step_s if step_s > 0 else 0.0
        return self._rate
