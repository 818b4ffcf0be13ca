"""The kernels in Numba. The three `*_numpy` files document them, and give the same bits.

They share one file because Numba's cache misses a change to a callee in another. None uses
fastmath, which would let x86-64 and aarch64 differ.
"""

import math
from typing import Any

import numpy as np

from lociq.common.arrays import Bins, Floats, Ints, Mask, Readings
from lociq.inference.check_tables import (
    LARGEST_SHARE,
    STRIKE,
    CheckState,
    NoveltyTables,
    SensorTables,
)
from lociq.inference.jit import inline, kernel, loop
from lociq.inference.tables import (
    MOST_DECIMAL_CHARS,
    ODDS,
    POWERS_OF_TEN,
    SURE_STEPS,
    Cuts,
    RegretTotals,
    Scores,
    Transform,
)
from lociq.protocol.codebook import INPUT_LIMIT


@inline
def _rotate(rows: Readings, i: int, carried: Floats, transform: Transform, out: Floats) -> None:
    roots, center, gain, projection = transform
    for axis in range(len(out)):
        out[axis] = 0.0
    for j in range(len(carried)):
        value = np.float64(rows[i, j])
        if math.isfinite(value):
            for _ in range(roots[j]):
                value = np.copysign(np.sqrt(abs(value)), value)
            carried[j] = min(max(np.rint((value - center[j]) * gain[j]), -INPUT_LIMIT), INPUT_LIMIT)
        # Adding one input to all outputs vectorises; a dot product per output would not.
        scaled = carried[j]
        for axis in range(len(out)):
            out[axis] += scaled * projection[j, axis]


@inline
def _cut(rotated: Floats, cuts: Cuts, out: Bins) -> None:
    starts, axis, at, step = cuts
    for j in range(len(out)):
        total = 0
        for index in range(np.uint64(starts[j]), np.uint64(starts[j + 1])):
            total += step[index] * (rotated[axis[index]] > at[index])
        out[j] = total


@inline
def _score(bins: Bins, scores: Scores, out: Ints) -> None:
    log_likelihood, log_prior, _, _ = scores
    for c in range(len(out)):
        out[c] = log_prior[c]
    for j in range(len(bins)):
        value = bins[j]
        for c in range(len(out)):
            out[c] += log_likelihood[j, value, c]


@inline
def _lead(bins: Bins, scores: Scores, out: Ints) -> None:
    _score(bins, scores, out)
    _, _, _, log_weight = scores
    best = out[0] + log_weight[0]
    for c in range(len(out)):
        out[c] += log_weight[c]
        best = max(best, out[c])
    for c in range(len(out)):
        out[c] = max(out[c] - best, -SURE_STEPS)


@inline
def _posterior(bins: Bins, scores: Scores, score: Ints, out: Floats) -> None:
    _score(bins, scores, score)
    best = score[0]
    for c in range(len(score)):
        best = max(best, score[c])
    total = 0.0
    for c in range(len(score)):
        out[c] = ODDS[min(best - score[c], len(ODDS) - 1)]
        total += out[c]
    for c in range(len(score)):
        out[c] /= total


@kernel
def rotate(rows: Readings, carried: Floats, transform: Transform) -> Floats:
    rotated = np.empty((len(rows), transform.projection.shape[1]))
    for i in range(len(rows)):
        _rotate(rows, i, carried, transform, rotated[i])
    return rotated


@kernel
def cut(rotated: Floats, cuts: Cuts) -> Bins:
    bins = np.empty((len(rotated), len(cuts.starts) - 1), np.uint8)
    for i in range(len(rotated)):
        _cut(rotated[i], cuts, bins[i])
    return bins


@kernel
def posteriors(bins: Bins, scores: Scores) -> Floats:
    score = np.empty(len(scores.log_prior), np.int64)
    posterior = np.empty((len(bins), len(score)))
    for i in range(len(bins)):
        _posterior(bins[i], scores, score, posterior[i])
    return posterior


@kernel
def pack_changes(bins: Bins, reference: Bins) -> Bins:
    packed = np.zeros((len(bins) + 7) // 8, np.uint8)
    for j in range(len(bins)):
        if bins[j] != reference[j]:
            packed[j >> 3] |= 0x80 >> (j & 7)
    return packed


def scan(
    rows: Readings,
    carried: Floats,
    transform: Transform,
    cuts: Cuts,
    scores: Scores,
    totals: RegretTotals,
    held: int,
    limits: Floats,
) -> tuple[int, int]:
    # Numba takes longer to recognise named tuples than to scan a row, so it is given plain ones.
    return _scan(rows, carried, (transform[:], cuts[:], scores[:], totals[:]), held, limits)


@kernel
def _scan(
    rows: Readings, carried: Floats, tables: tuple[Any, ...], held: int, limits: Floats
) -> tuple[int, int]:
    transform, cuts, scores, totals = tables
    regret, counts, sums, latest = totals
    starts, _, _, _ = cuts
    bins = np.empty(len(starts) - 1, np.uint8)
    lead = np.empty(len(regret), np.int64)
    for i in range(len(rows)):
        _rotate(rows, i, carried, transform, latest)
        _cut(latest, cuts, bins)
        _lead(bins, scores, lead)
        leader = -1
        for c in range(len(regret)):
            gain = lead[c] - lead[held]
            regret[c] = max(regret[c] + gain, 0.0)
            if regret[c] > 0.0 or c == held:
                counts[c] += 1.0
                for axis in range(len(latest)):
                    sums[c, axis] += latest[axis]
            elif counts[c] > 0.0:
                counts[c] = 0.0
                for axis in range(len(latest)):
                    sums[c, axis] = 0.0
            if gain > 0 and regret[c] > limits[c] and (leader < 0 or regret[c] > regret[leader]):
                leader = c
        if leader >= 0:
            return i + 1, leader
    return len(rows), -1


@inline
def _add(sums: Floats, thresholds: Floats, index: int, step: float) -> bool:
    """Add to one check's sum, and return whether it alarms."""
    total = min(max(sums[index] + step, 0.0), thresholds[index])
    sums[index] = total
    return bool((step > 0.0) & (total >= thresholds[index]))


@inline
def _check_sensors(
    row: Readings, tables: tuple[Any, ...], state: tuple[Any, ...], values: Floats, flags: Mask
) -> None:
    """Leaves in `values` the measurements of the features that have not failed, and else NaN.

    Leaves in `flags` which features alarm, which have a measurement, and which have moved.
    """
    sensors, _, thresholds = tables
    low, high, rest_low, rest_high, still_step, rest_step, companion_step = sensors[:7]
    frozen_step, companion, zeros_are_faulty = sensors[7:]
    sums, last_value, _, countdown, _ = state
    alarms, valid, moved = flags[0], flags[1], flags[2]
    features, plausible, frozen = len(row), not zeros_are_faulty, True
    for j in range(features):
        plausible |= row[j] != 0.0
    for j in range(features):
        value = np.float64(row[j])
        valid[j] = plausible & (value >= low[j]) & (value <= high[j])
        moved[j] = valid[j] & (value != last_value[j])
        frozen &= not moved[j]
        last_value[j] = value if valid[j] else last_value[j]
        values[j] = value if valid[j] & (countdown[j] == 0) else np.nan
    for j in range(features):
        present, resting = math.isfinite(row[j]), (row[j] >= rest_low[j]) & (row[j] <= rest_high[j])
        repeat = rest_step[j] if resting else still_step[j]
        repeat = max(repeat, moved[companion[j]] * companion_step[j])
        repeat = min(repeat, frozen_step[j]) if frozen else repeat
        alarms[j] = (
            _add(sums, thresholds, j, -np.inf if present else 1.0)
            | _add(sums, thresholds, features + j, -np.inf if moved[j] else valid[j] * repeat)
            | _add(sums, thresholds, 2 * features + j, -1.0 if valid[j] else STRIKE * present)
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
def _is_unfamiliar(signals: Floats, limit: Floats, sums: Floats, thresholds: Floats) -> bool:
    alarms = 0
    for j in range(len(limit)):
        excess = signals[j] - limit[j]
        step = 0.0 if math.isnan(excess) else min(excess, LARGEST_SHARE * thresholds[j])
        alarms += _add(sums, thresholds, j, step) | (
            math.isnan(excess) & (sums[j] >= thresholds[j])
        )
    return alarms > 0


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
    flags = np.zeros((3, features + 1), np.bool_)
    scratch = np.empty(features), flags, np.empty(len(limit)), np.empty(prototypes)
    return _check_rows(rows, tables, state, scratch)


@loop
def _check_rows(
    rows: Readings, tables: tuple[Any, ...], state: tuple[Any, ...], scratch: tuple[Any, ...]
) -> int:
    _, novelty, thresholds = tables
    sums, _, previous, countdown, hold = state
    values, flags, signals, distances = scratch
    features, limit = rows.shape[1], novelty[-1]
    alarms, counts = flags[0], flags[1]
    counts[features] = True
    signal_sums, signal_thresholds = sums[3 * features :], thresholds[3 * features :]
    for i in range(len(rows)):
        _check_sensors(rows[i], tables, state, values, flags)
        if len(limit):
            _signals(values, novelty, previous, distances, signals)
            alarms[features] = _is_unfamiliar(signals, limit, signal_sums, signal_thresholds)
        changes = 0
        for j in range(len(alarms)):
            left = hold[j] if alarms[j] else max(countdown[j] - counts[j], 0)
            changes += (left > 0) != (countdown[j] > 0)
            countdown[j] = left
        if changes:
            return i
    return len(rows)


_NEWLINE, _MINUS, _ZERO, _NINE = b"\n-09"


@inline
def _decimal(chars: Bins, first: int, end: int, mark: int) -> float:
    """NaN if the cell is not a plain decimal."""
    negative = chars[first] == _MINUS
    start = first + negative
    if end - start > MOST_DECIMAL_CHARS:
        return np.nan
    whole = marks = places = 0
    for at in range(start, end):
        if (chars[at] >= _ZERO) & (chars[at] <= _NINE):
            whole, places = 10 * whole + (chars[at] - _ZERO), places + marks
        elif chars[at] == mark and not marks:
            marks = 1
        else:
            return np.nan
    if end - start == marks:
        return np.nan
    value: float = whole / POWERS_OF_TEN[places]
    return -value if negative else value


@kernel
def decimals(chars: Bins, separator: int, mark: int, wanted: Mask) -> Floats:
    values = np.empty(len(chars) // 2 + 1)  # a number and its separator take two characters
    count = column = start = 0
    for end in range(len(chars)):
        if chars[end] == separator or chars[end] == _NEWLINE:
            if (chars[end] == _NEWLINE) != (column == len(wanted) - 1):
                return np.empty(0)
            if wanted[column]:
                values[count] = _decimal(chars, start, end, mark)
                if math.isnan(values[count]):
                    return np.empty(0)
                count += 1
            column, start = 0 if chars[end] == _NEWLINE else column + 1, end + 1
    return values[:count]
