"""The input checks laid out for the kernels, and the state that they carry between readings.

Every check is a cumulative sum, held between 0 and a threshold. A reading adds to it or takes from
it, and the check alarms when a reading adds to it and it stands at its threshold. The sums stand in
one array: `SENSOR_SUMS` blocks with one for each feature, and then the signals of `NoveltyLimits`.

A missing value ends no alarm: a feature recovers by measurements only, and a signal at its
threshold goes on alarming while it cannot be computed.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lociq.common.arrays import Floats, Ints
from lociq.protocol.limits import NEVER, PROTOTYPE_UNIT, NoveltyLimits, SensorLimits

SENSOR_SUMS = 5
MISSING, STILL, OUT_OF_RANGE, LEFT_BEHIND, LASTING = range(SENSOR_SUMS)
"""`STILL` counts a feature's repeats, and `LEFT_BEHIND` what its companion does meanwhile.
`LASTING` counts its readings on one side of its split; it makes them unfamiliar, and not failed."""
UNFAMILIAR, IN_DOUBT = -2, -1
"""The two countdowns after the features'. A reading is in doubt if a signal is over its limit."""
LASTING_FACTOR = 2
"""A stretch that is so many times as long as training's longest is unfamiliar."""
COMPANION_LEAK = 1 / 8
"""What a companion's repeat takes back of a change, so that rare blips do not add up."""
STRIKE, STRIKES_TO_FAIL = 4.0, 3
"""A value out of range adds `STRIKE` and one within takes 1, so one bad value in five adds up."""
FROZEN_READINGS = 120
"""The fewest repeats of a whole reading that count as stuck. A slow sensor that is polled fast
repeats itself, and so does someone who tries an agent by hand."""
LARGEST_SHARE = 0.34
"""Of its threshold, the most that one reading adds to a signal's sum: a lone glitch is no alarm."""
MOST_SPREADS = 12.0
"""A feature counts no more in the distance, so that one drifting sensor cannot dominate it."""
_DISTANCE_STEPS = 1 << 20


class SensorTables(NamedTuple):
    low: Floats
    high: Floats
    rest_low: Floats
    rest_high: Floats
    still_step: Floats
    rest_step: Floats
    """What a repeated value adds, so that both limits lead to the one threshold."""
    frozen_step: Floats
    """The most that it adds in a reading in which nothing moves."""
    companion: NDArray[np.uint16]
    companion_step: Floats
    rise_step: Floats
    split: Floats
    lasting_steps: Floats  # (2, d): below the split, and above
    zeros_are_faulty: bool


class NoveltyTables(NamedTuple):
    """All are empty for a model without this test."""

    center: Floats
    gain: Floats
    related: NDArray[np.uint16]
    coefficients: Floats
    prototype_center: Floats
    prototype_scale: Floats  # whole numbers, so that the distance is exact in any order
    longest: Floats  # (d,): the most that a feature adds to the distance
    limit: Floats


class CheckState(NamedTuple):
    sums: Floats
    last_value: Floats  # (d,): the last one that was in range
    previous: Floats  # (d + m,): the last reading's levels and residuals; NaN where it had none
    countdown: Ints  # (d + 2,): values until a feature recovers; then `UNFAMILIAR` and `IN_DOUBT`
    hold: Ints  # (d + 2,): what an alarm sets the countdown to
    invalid: Ints  # (1,): how many values so far were missing or out of range


def lay_out_sensors(limits: SensorLimits) -> tuple[SensorTables, Floats]:
    """The tables, and the thresholds of their sums."""
    largest = float(np.finfo(np.float32).max)  # finite bounds keep infinite values out of range
    low, high = (_wide(bound).clip(-largest, largest) for bound in (limits.low, limits.high))
    still, rest = _wide(limits.still_readings), _wide(limits.rest_readings)
    longest = _wide(np.array([limits.longest_low, limits.longest_high]))
    tables = SensorTables(
        low,
        high,
        _wide(limits.rest_low),
        _wide(limits.rest_high),
        still_step=rest * (still < NEVER),
        rest_step=still * (rest < NEVER),
        frozen_step=still * rest / FROZEN_READINGS,
        companion=limits.companion,
        companion_step=(limits.companion_readings < NEVER) / _wide(limits.companion_readings),
        rise_step=1 / _wide(limits.companion_rise),
        split=_wide(limits.split),
        lasting_steps=(longest < NEVER) / (LASTING_FACTOR * longest),
        zeros_are_faulty=bool(limits.zeros_are_faulty),
    )
    thresholds = np.ones((SENSOR_SUMS, limits.features))
    thresholds[MISSING] = np.where(limits.missing_readings < NEVER, limits.missing_readings, np.inf)
    thresholds[STILL], thresholds[OUT_OF_RANGE] = still * rest, STRIKE * STRIKES_TO_FAIL
    return tables, thresholds.ravel()


def lay_out_novelty(limits: NoveltyLimits | None) -> tuple[NoveltyTables, Floats]:
    if limits is None:
        none, square = np.empty(0), np.empty((0, 0))
        related = np.empty(0, np.uint16)
        return NoveltyTables(none, none, related, square, square, square, none, none), none
    steps = _wide(limits.weight) * _DISTANCE_STEPS
    tables = NoveltyTables(
        _wide(limits.center),
        _wide(limits.gain),
        limits.related,
        _wide(limits.coefficients),
        _wide(limits.prototype_center) * PROTOTYPE_UNIT,
        np.rint(steps[:, None] / (_wide(limits.prototype_spread) * PROTOTYPE_UNIT)),
        steps * MOST_SPREADS,
        _wide(limits.limit),
    )
    return tables, _wide(limits.threshold)


def _wide(array: NDArray[np.generic]) -> Floats:
    return np.ascontiguousarray(array, np.float64)
