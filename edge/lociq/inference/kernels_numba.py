"""The kernels in Numba. The `*_numpy` files document them, and give the same bits.

Those that call each other share one file, because Numba's cache misses a change to a callee in
another. None uses fastmath, which would let x86-64 and aarch64 differ.
"""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

from lociq.common.arrays import Bins, Floats, Ints, Mask, Readings
from lociq.inference import kernels_plain
from lociq.inference.checks_numba import check as check
from lociq.inference.jit import inline, kernel, loop
from lociq.inference.tables import (
    MOST_DECIMAL_CHARS,
    OCTAVE,
    ODDS,
    PEAK,
    POWERS_OF_TEN,
    RISING,
    RISING_STEPS,
    ROUGHNESS,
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
    for j in range(len(carried)):
        value = np.float64(rows[i, j])
        if math.isfinite(value):
            for _ in range(roots[j]):
                value = np.copysign(np.sqrt(abs(value)), value)
            carried[j] = min(max(np.rint((value - center[j]) * gain[j]), -INPUT_LIMIT), INPUT_LIMIT)
    # Adding two inputs to all outputs vectorises; a dot product per output would not.
    is_odd = len(carried) % 2
    for axis in range(len(out)):
        out[axis] = carried[0] * projection[0, axis] if is_odd else 0.0
    for j in range(is_odd + 1, len(carried), 2):
        one, other = carried[j - 1], carried[j]
        for axis in range(len(out)):
            out[axis] += one * projection[j - 1, axis] + other * projection[j, axis]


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
        total = np.int64(log_prior[c])
        for j in range(len(bins)):
            total += log_likelihood[j, bins[j], c]
        out[c] = total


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
    _, (starts, _, _, _), _, _ = tables
    scratch = np.empty(len(starts) - 1, np.uint8), np.empty(len(limits), np.int64)
    return _scan_rows(rows, carried, tables, held, limits, scratch)


@loop
def _scan_rows(
    rows: Readings,
    carried: Floats,
    tables: tuple[Any, ...],
    held: int,
    limits: Floats,
    scratch: tuple[Bins, Ints],
) -> tuple[int, int]:
    transform, cuts, scores, (regret, counts, sums, latest) = tables
    bins, lead = scratch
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


register_jitable(kernels_plain.take_value)
hold = kernel(kernels_plain.hold)


@inline
def _toward(mean: float, target: float, readings: float) -> float:
    step: float = np.ceil(abs(target - mean) / readings)
    return mean + step if target > mean else mean - step


@kernel
def remember(rows: Readings, scale: Floats, summaries: Ints, state: Floats) -> Readings:
    width = rows.shape[1]
    out = np.full((len(rows), width * (1 + len(summaries))), np.nan, np.float32)
    for i in range(len(rows)):
        for j in range(width):
            out[i, j] = rows[i, j]
            if not scale[0, j] <= rows[i, j] <= scale[1, j]:
                continue
            level, count = np.rint(rows[i, j] / scale[2, j]), state[0, j] + 1
            step = level - state[1, j] if count > 1 else 0.0
            state[0, j], state[1, j] = count, level
            for k in range(len(summaries)):
                kind, at, target, unit = summaries[k, 0], 2 + 3 * k, level, scale[2, j]
                if kind == ROUGHNESS:
                    target = abs(step)
                elif kind == RISING:
                    target, unit = np.sign(step) * RISING_STEPS, 1 / RISING_STEPS
                elif kind == OCTAVE:
                    pace = float(1 << summaries[k, 2])
                    state[at + 1, j] = _toward(state[at + 1, j], level, min(pace / 2, count))
                    state[at + 2, j] = _toward(state[at + 2, j], level, min(pace, count))
                    target = abs(state[at + 1, j] - state[at + 2, j])
                mean = _toward(state[at, j], target, min(float(1 << summaries[k, 1]), count))
                state[at, j] = max(mean, level) if kind == PEAK else mean
                out[i, (k + 1) * width + j] = state[at, j] * unit
    return out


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
    """The `wanted` cells, row after row, of lines that each end with a newline.

    Empty unless each line has `len(wanted)` cells, and each wanted one is a plain decimal. Its
    digits and its power of ten are both exact, so their quotient has the bits that `float` gives.
    """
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
