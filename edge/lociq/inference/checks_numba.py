"""The input checks' kernel in Numba. `checks_numpy` documents it, and gives the same bits.

Each loop does one simple thing, and loads its values before it chooses, so that it is vectorised.
"""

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
    MISSING,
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
def _sensor_steps(
    row: Readings, sensors: tuple[Any, ...], last: Floats, flags: Mask, rises: Floats, steps: Floats
) -> None:
    """Also leaves in `flags` which features have a measurement, and which have moved."""
    low, high, rest_low, rest_high, still_step, rest_step, frozen_step = sensors[:7]
    companion, companion_step, rise_step, split, lasting_steps, zeros_are_faulty = sensors[7:]
    valid, moved, nonzero, moves = flags[1], flags[2], 0, 0
    for j in range(len(row)):
        nonzero += row[j] != 0.0
    plausible = nonzero > 0 or not zeros_are_faulty
    for j in range(len(row)):
        valid[j] = plausible & (row[j] >= low[j]) & (row[j] <= high[j])
        moved[j] = valid[j] & (row[j] != last[j])
        moves += moved[j]
    for j in range(len(row)):
        present, rise = math.isfinite(row[j]), row[j] - last[j]
        steps[MISSING, j] = -np.inf if present else 1.0
        steps[OUT_OF_RANGE, j] = -1.0 if valid[j] else STRIKE * present
        rises[j] = rise if moved[j] & (not math.isnan(rise)) else 0.0
    for j in range(len(row)):
        at_rest, elsewhere, frozen = rest_step[j], still_step[j], frozen_step[j]
        repeat = at_rest if (row[j] >= rest_low[j]) & (row[j] <= rest_high[j]) else elsewhere
        repeat = repeat if moves else min(repeat, frozen)
        steps[STILL, j] = -np.inf if moved[j] else valid[j] * repeat
    for j in range(len(row)):
        below, above, is_high = lasting_steps[0, j], lasting_steps[1, j], row[j] > split[j]
        lasting = -np.inf if is_high != (last[j] > split[j]) else above if is_high else below
        steps[LASTING, j] = lasting if valid[j] else 0.0
    for j in range(len(row)):
        steps[LEFT_BEHIND, j] = -np.inf
        if not moved[j]:
            behind = (1.0 if moved[companion[j]] else -COMPANION_LEAK) * companion_step[j]
            behind += min(rises[companion[j]] * rise_step[j], LARGEST_SHARE)
            steps[LEFT_BEHIND, j] = valid[j] * behind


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
def _add_signals(
    signals: Floats, limit: Floats, sums: Floats, thresholds: Floats, alarms: Mask
) -> None:
    full = over = 0
    for j in range(len(limit)):
        excess, threshold = signals[j] - limit[j], thresholds[j]
        step = 0.0 if math.isnan(excess) else min(excess, LARGEST_SHARE * threshold)
        sums[j] = total = min(max(sums[j] + step, 0.0), threshold)
        full += ((step > 0.0) | math.isnan(excess)) & (total >= threshold)
        over += excess > 0.0
    alarms[UNFAMILIAR] |= full > 0
    alarms[IN_DOUBT] = over > 0


@inline
def _add_steps(steps: Floats, sums: Floats, thresholds: Floats, alarms: Mask) -> None:
    features, full = steps.shape[1], 0
    for check in range(SENSOR_SUMS):
        own_sums, own_thresholds = sums[check * features :], thresholds[check * features :]
        for j in range(features):
            own_sums[j] = min(max(own_sums[j] + steps[check, j], 0.0), own_thresholds[j])
            full += own_sums[j] >= own_thresholds[j]
    alarms[:] = False
    for at in range(SENSOR_SUMS * features if full else 0):
        check, j = divmod(at, features)
        if sums[at] >= thresholds[at] and (steps[check, j] > 0.0 or check >= LEFT_BEHIND):
            alarms[UNFAMILIAR if check == LASTING else j] = True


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
    numbers, steps = np.empty((2, features)), np.empty((SENSOR_SUMS, features))
    scratch = numbers, steps, flags, np.empty(len(limit)), np.empty(prototypes)
    return _check_rows(rows, tables, state, scratch)


@loop
def _check_rows(
    rows: Readings, tables: tuple[Any, ...], state: tuple[Any, ...], scratch: tuple[Any, ...]
) -> int:
    sensors, novelty, thresholds = tables
    sums, last_value, previous, countdown, hold, invalid = state
    numbers, steps, flags, signals, distances = scratch
    features, limit = rows.shape[1], novelty[-1]
    measured, rises, alarms, valid = numbers[0], numbers[1], flags[0], flags[1]
    valid[UNFAMILIAR] = valid[IN_DOUBT] = True  # every reading counts these two down
    first_signal = SENSOR_SUMS * features
    signal_sums, signal_thresholds = sums[first_signal:], thresholds[first_signal:]
    for i in range(len(rows)):
        row, lacking, changes = rows[i], 0, 0
        _sensor_steps(row, sensors, last_value, flags, rises, steps)
        _add_steps(steps, sums, thresholds, alarms)
        for j in range(features):
            value, last = np.float64(row[j]), last_value[j]
            last_value[j] = value if valid[j] else last
            measured[j] = value if valid[j] & (countdown[j] == 0) else np.nan
            lacking += not valid[j]
        invalid[0] += lacking
        if len(limit):
            _signals(measured, novelty, previous, distances, signals)
            _add_signals(signals, limit, signal_sums, signal_thresholds, alarms)
        for j in range(len(alarms)):
            held, left = hold[j], max(countdown[j] - valid[j], 0)
            left = held if alarms[j] else left
            changes += (left > 0) != (countdown[j] > 0)
            countdown[j] = left
        if changes:
            return i
    return len(rows)
