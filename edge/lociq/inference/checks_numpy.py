"""The input checks' kernel in NumPy. It matches `checks_numba` to the bit.

The trainer sets the limits on the same `signals`.
"""

import numpy as np

from lociq.common.arrays import Floats, Mask, Readings
from lociq.inference.check_tables import (
    COMPANION_LEAK,
    LARGEST_SHARE,
    LASTING,
    LEFT_BEHIND,
    SENSOR_SUMS,
    STRIKE,
    CheckState,
    NoveltyTables,
    SensorTables,
)
from lociq.protocol.codebook import INPUT_LIMIT

_ROWS_AT_ONCE, _VALUES_AT_ONCE = 128, 4096
"""The arrays below take 250 bytes for each value, and a small device would keep that memory."""


def check(
    rows: Readings,
    sensors: SensorTables,
    novelty: NoveltyTables,
    thresholds: Floats,
    state: CheckState,
) -> int:
    """Read up to and including the first row at which a countdown starts or ends.

    Return that row's number, or `len(rows)` if there is none.
    """
    step = min(_VALUES_AT_ONCE // rows.shape[1] + 1, _ROWS_AT_ONCE)
    for start in range(0, len(rows), step):
        block = rows[start : start + step].astype(np.float64)
        if (row := _check_block(block, sensors, novelty, thresholds, state)) < len(block):
            return start + row
    return len(rows)


def in_range(values: Floats | Readings, sensors: SensorTables) -> Mask:
    """Which values are measurements."""
    valid = (values >= sensors.low) & (values <= sensors.high)
    if sensors.zeros_are_faulty:
        valid &= values.any(axis=1, keepdims=True)
    return valid


def levels_and_residuals(values: Floats, novelty: NoveltyTables) -> Floats:
    """NaN for a missing value, and for all residuals if a related feature is missing."""
    levels = np.rint((values - novelty.center) * novelty.gain).clip(-INPUT_LIMIT, INPUT_LIMIT)
    related = levels[:, novelty.related]
    residuals = np.nan_to_num(related) @ novelty.coefficients
    residuals[np.isnan(related).any(axis=1)] = np.nan
    return np.hstack([levels, residuals])


def distance_terms(levels: Floats, novelty: NoveltyTables, prototype: int) -> Floats:
    """What each feature adds to the distance from one prototype. A missing one adds nothing."""
    away = np.abs(levels - novelty.prototype_center[:, prototype])
    terms = np.minimum(away * novelty.prototype_scale[:, prototype], novelty.longest)
    return np.asarray(np.fmax(terms, 0.0))


def signals(current: Floats, previous: Floats, novelty: NoveltyTables) -> Floats:
    """From each reading's `levels_and_residuals`, and those of the reading before it."""
    features, prototypes = novelty.prototype_center.shape
    distances = [
        distance_terms(current[:, :features], novelty, k).sum(axis=1) for k in range(prototypes)
    ]
    nearest = np.min(distances, axis=0)
    nearest[np.isnan(current[:, :features]).all(axis=1)] = np.nan
    return np.column_stack([current, -current, np.abs(current - previous), nearest])


def _check_block(
    values: Floats,
    sensors: SensorTables,
    novelty: NoveltyTables,
    thresholds: Floats,
    state: CheckState,
) -> int:
    count, features = values.shape
    failed, row_numbers = state.countdown > 0, np.arange(1, count + 1)[:, None]
    valid = in_range(values, sensors)
    last_values = np.vstack([state.last_value, values])
    last_values[1:] = np.take_along_axis(last_values, np.maximum.accumulate(valid * row_numbers), 0)
    steps = _sensor_steps(values, valid, last_values[:-1], sensors)

    first_signal = SENSOR_SUMS * features
    history = np.tile(state.previous, (count + 1, 1))
    excess = np.empty((count, 0))
    if len(novelty.limit):
        measured = np.where(valid & ~failed[:features], values, np.nan)
        history[1:] = levels_and_residuals(measured, novelty)
        excess = signals(history[1:], history[:-1], novelty) - novelty.limit
        steps.append(np.minimum(np.nan_to_num(excess), LARGEST_SHARE * thresholds[first_signal:]))

    sums = np.hstack(steps)
    rising, before = sums > 0, state.sums
    rising[:, LEFT_BEHIND * features : first_signal] = True
    rising[:, first_signal:] |= np.isnan(excess)
    for row in sums:
        row += before
        before = np.minimum(np.maximum(row, 0.0, out=row), thresholds, out=row)
    alarms = rising & (sums >= thresholds)
    by_feature = alarms[:, : LASTING * features].reshape(count, LASTING, features).any(axis=1)
    unfamiliar = alarms[:, LASTING * features :].any(axis=1)
    alarms = np.column_stack([by_feature, unfamiliar, (excess > 0).any(axis=1)])

    counted = np.cumsum(np.column_stack([valid, np.ones((count, 2), bool)]), axis=0)
    ends = np.maximum.accumulate(alarms * (counted + state.hold))
    countdowns = np.maximum(np.where(ends, ends, state.countdown) - counted, 0)
    changes = np.flatnonzero(((countdowns > 0) != failed).any(axis=1))
    last = int(changes[0]) if len(changes) else count - 1
    state.sums[:], state.countdown[:] = sums[last], countdowns[last]
    state.last_value[:], state.previous[:] = last_values[last + 1], history[last + 1]
    state.invalid[:] += np.count_nonzero(~valid[: last + 1])
    return last if len(changes) else count


def _sensor_steps(values: Floats, valid: Mask, last: Floats, sensors: SensorTables) -> list[Floats]:
    """What each value adds to each of its feature's sums."""
    present = np.isfinite(values)
    resting = (values >= sensors.rest_low) & (values <= sensors.rest_high)
    repeat = np.where(resting, sensors.rest_step, sensors.still_step)
    moved = valid & (values != last)
    np.minimum(repeat, sensors.frozen_step, out=repeat, where=~moved.any(axis=1, keepdims=True))
    rises = np.where(moved & ~np.isnan(last), values - last, 0.0)[:, sensors.companion]
    behind = np.where(moved[:, sensors.companion], 1.0, -COMPANION_LEAK) * sensors.companion_step
    behind += np.minimum(rises * sensors.rise_step, LARGEST_SHARE)
    high = values > sensors.split
    crossed = valid & (high != (last > sensors.split))
    lasting = np.where(high, sensors.lasting_steps[1], sensors.lasting_steps[0])
    return [
        np.where(present, -np.inf, 1.0),
        np.where(moved, -np.inf, valid * repeat),
        np.where(valid, -1.0, STRIKE * present),
        np.where(moved, -np.inf, valid * behind),
        np.where(crossed, -np.inf, valid * lasting),
    ]
