"""The input checks' kernel in Numba. `checks_numpy` documents it, and gives the same bits."""

import math
from typing import Any

import numpy as np

from lociq.common.arrays import Floats, Mask, Readings
from lociq.inference.check_tables import (
    COMPANION_LEAK,
    IN_DOUBT,
    LARGEST_SHARE,
    LASTING,
    LEFT_BEHIND,
    OUT_OF_RANGE,
    SENSOR_SUMS,
    STILL,
    STRIKE,
    UNFAMILIAR,
    CheckState,
    NoveltyTables,
    SensorTables,
)
from lociq.inference.jit import inline, kernel, loop
from lociq.protocol.codebook import INPUT_LIMIT


@inline
def _add(sums: Floats, thresholds: Floats, index: int, step: float) -> bool:
    """Add to one check's sum, and return whether it alarms."""
    total = min(max(sums[index] + step, 0.0), thresholds[index])
    sums[index] = total
    return bool((step > 0.0) & (total >= thresholds[index]))


@inline
def _check_sensors(
    row: Readings, tables: tuple[Any, ...], state: tuple[Any, ...], numbers: Floats, flags: Mask
) -> None:
    """Leaves in `numbers` the measurements of the features that have not failed, and else NaN;
    and how far each has risen. Leaves in `flags` which alarm, have a measurement, and have moved.
    """
    sensors, _, thresholds = tables
    low, high, rest_low, rest_high, still_step, rest_step, frozen_step = sensors[:7]
    companion, companion_step, rise_step, split, lasting_steps, zeros_are_faulty = sensors[7:]
    sums, last_value, _, countdown, _, invalid = state
    values, rises, alarms, valid, moved = numbers[0], numbers[1], flags[0], flags[1], flags[2]
    d, plausible, frozen, too_long = len(row), not zeros_are_faulty, True, False
    for j in range(d):
        plausible |= row[j] != 0.0
    for j in range(d):
        value, last = np.float64(row[j]), last_value[j]
        valid[j] = plausible & (value >= low[j]) & (value <= high[j])
        moved[j] = valid[j] & (value != last)
        frozen &= not moved[j]
        invalid[0] += not valid[j]
        rises[j] = value - last if moved[j] & (not math.isnan(last)) else 0.0
        last_value[j] = value if valid[j] else last
        values[j] = value if valid[j] & (countdown[j] == 0) else np.nan
        crossed = valid[j] & ((value > split[j]) != (last > split[j]))
        lasting = lasting_steps[1, j] if value > split[j] else lasting_steps[0, j]
        _add(sums, thresholds, LASTING * d + j, -np.inf if crossed else valid[j] * lasting)
        too_long |= sums[LASTING * d + j] >= 1.0
    alarms[UNFAMILIAR] = too_long
    for j in range(d):
        present, resting = math.isfinite(row[j]), (row[j] >= rest_low[j]) & (row[j] <= rest_high[j])
        repeat = rest_step[j] if resting else still_step[j]
        repeat = min(repeat, frozen_step[j]) if frozen else repeat
        behind = (1.0 if moved[companion[j]] else -COMPANION_LEAK) * companion_step[j]
        behind += min(rises[companion[j]] * rise_step[j], LARGEST_SHARE)
        _add(sums, thresholds, LEFT_BEHIND * d + j, -np.inf if moved[j] else valid[j] * behind)
        alarms[j] = (
            _add(sums, thresholds, j, -np.inf if present else 1.0)
            | _add(sums, thresholds, STILL * d + j, -np.inf if moved[j] else valid[j] * repeat)
            | _add(sums, thresholds, OUT_OF_RANGE * d + j, -1.0 if valid[j] else STRIKE * present)
            | (sums[LEFT_BEHIND * d + j] >= 1.0)
        )


@inline
def _signals(
    values: Floats, novelty: tuple[Any, ...], previous: Floats, distances: Floats, out: Floats
) -> None:
    center, gain, related, coefficients, prototype_center, prototype_scale, longest, _ = novelty
    features, width = len(values), len(previous)
    for j in range(features):
        level = min(max(np.rint((values[j] - center[j]) * gain[j]), -INPUT_LIMIT), INPUT_LIMIT)
        out[j] = np.nan if math.isnan(values[j]) else level
    residuals = out[features:width]
    residuals[:] = 0.0
    for i in range(len(related)):
        level = out[related[i]]
        for j in range(len(related)):
            residuals[j] += level * coefficients[i, j]
    distances[:], blank = 0.0, True
    for j in range(features):
        level, most = out[j], longest[j]
        if not math.isnan(level):
            blank = False
            for k in range(len(distances)):
                distances[k] += min(
                    abs(level - prototype_center[j, k]) * prototype_scale[j, k], most
                )
    negatives, steps = out[width:], out[2 * width :]
    for j in range(width):
        negatives[j], steps[j] = -out[j], abs(out[j] - previous[j])
        previous[j] = out[j]
    nearest = np.inf
    for k in range(len(distances)):
        nearest = min(nearest, distances[k])
    out[3 * width] = np.nan if blank else nearest


@inline
def _check_signals(
    signals: Floats, limit: Floats, sums: Floats, thresholds: Floats, alarms: Mask
) -> None:
    full = over = 0
    for j in range(len(limit)):
        excess = signals[j] - limit[j]
        step = 0.0 if math.isnan(excess) else min(excess, LARGEST_SHARE * thresholds[j])
        full += _add(sums, thresholds, j, step) | (math.isnan(excess) & (sums[j] >= thresholds[j]))
        over += excess > 0.0
    alarms[UNFAMILIAR] |= full > 0
    alarms[IN_DOUBT] = over > 0


def check(
    rows: Readings,
    sensors: SensorTables,
    novelty: NoveltyTables,
    thresholds: Floats,
    state: CheckState,
) -> int:
    return _check(rows, (sensors[:], novelty[:], thresholds), state[:])


@kernel
def _check(rows: Readings, tables: tuple[Any, ...], state: tuple[Any, ...]) -> int:
    _, (_, _, _, _, prototype_center, _, _, limit), _ = tables
    features, prototypes = rows.shape[1], prototype_center.shape[1]
    flags = np.zeros((3, features + 2), np.bool_)
    scratch = np.empty((2, features)), flags, np.empty(len(limit)), np.empty(prototypes)
    return _check_rows(rows, tables, state, scratch)


@loop
def _check_rows(
    rows: Readings, tables: tuple[Any, ...], state: tuple[Any, ...], scratch: tuple[Any, ...]
) -> int:
    _, novelty, thresholds = tables
    sums, _, previous, countdown, hold, _ = state
    numbers, flags, signals, distances = scratch
    features, limit = rows.shape[1], novelty[-1]
    alarms, counts = flags[0], flags[1]
    counts[UNFAMILIAR] = counts[IN_DOUBT] = True
    first_signal = SENSOR_SUMS * features
    signal_sums, signal_thresholds = sums[first_signal:], thresholds[first_signal:]
    for i in range(len(rows)):
        _check_sensors(rows[i], tables, state, numbers, flags)
        if len(limit):
            _signals(numbers[0], novelty, previous, distances, signals)
            _check_signals(signals, limit, signal_sums, signal_thresholds, alarms)
        changes = 0
        for j in range(len(alarms)):
            left = hold[j] if alarms[j] else max(countdown[j] - counts[j], 0)
            changes += (left > 0) != (countdown[j] > 0)
            countdown[j] = left
        if changes:
            return i
    return len(rows)
