"""The kernels in NumPy, for devices without Numba. They match `kernels_numba` to the bit."""

import numpy as np

from lociq.common.arrays import Bins, Floats, Ints, Mask, Readings
from lociq.inference import checks_numpy, kernels_plain
from lociq.inference.tables import (
    OCTAVE,
    ODDS,
    PEAK,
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

_SCAN_ROWS = 64  # a scan may stop at its first row, so little is computed ahead

check = checks_numpy.check
hold = kernels_plain.hold


def rotate(rows: Readings, carried: Floats, transform: Transform) -> Floats:
    """Scale and rotate `rows`. `carried` stands in for missing values, and is kept up to date."""
    return _scale(rows, carried, transform) @ transform.projection


def cut(rotated: Floats, cuts: Cuts) -> Bins:
    steps = (rotated.take(cuts.axis, axis=1) > cuts.at) * cuts.step
    bins: Bins = np.add.reduceat(steps, cuts.starts[:-1].astype(np.intp), axis=1, dtype=np.uint8)
    return bins


def posteriors(bins: Bins, scores: Scores) -> Floats:
    score = _score(bins, scores)
    odds = ODDS[np.minimum(score.max(axis=1, keepdims=True) - score, len(ODDS) - 1)]
    posterior: Floats = odds / odds.sum(axis=1, keepdims=True)
    return posterior


def pack_changes(bins: Bins, reference: Bins) -> Bins:
    """The boolean vectors, end to end, first component in the highest bit."""
    return np.packbits(bins != reference)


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
    """Add up regret until a class passes its limit. Return the rows used, and that class or −1."""
    regret, counts, sums, latest = totals
    for start in range(0, len(rows), _SCAN_ROWS):
        scaled = _scale(rows[start : start + _SCAN_ROWS], carried, transform)
        rotated = scaled @ transform.projection
        score = _score(cut(rotated, cuts), scores) + scores.log_weight
        lead = np.maximum(score - score.max(axis=1, keepdims=True), -SURE_STEPS)
        for index, gain in enumerate(lead - lead[:, held, None]):
            np.maximum(regret + gain, 0.0, out=regret)
            running = regret > 0.0
            running[held] = True
            sums += rotated[index]
            sums *= running[:, None]
            counts += 1.0
            counts *= running
            due = (regret > limits) & (gain > 0)
            if due.any():
                carried[:], latest[:] = scaled[index], rotated[index]
                return start + index + 1, int((regret * due).argmax())
        latest[:] = rotated[-1]
    return len(rows), -1


def remember(rows: Readings, scale: Floats, summaries: Ints, state: Floats) -> Readings:
    """Each row, followed by its summaries. A missing value is skipped, and has none.

    `scale` is each feature's bounds and step. `state` is, by feature, the values counted and the
    last one, and for each summary its own value and the two means of an octave.
    """
    low, high, unit = scale
    kind, span, pace = summaries[:, :1], 2.0 ** summaries[:, 1:2], 2.0 ** summaries[:, 2:]
    units = np.where(kind == RISING, 1 / RISING_STEPS, unit)
    out = np.empty((len(rows), 1 + len(summaries), len(unit)), np.float32)
    for row, features in zip(rows, out, strict=True):
        is_valid, new = (row >= low) & (row <= high), state.copy()
        level, count = np.rint(np.where(is_valid, row, 0) / unit), state[0] + 1
        step = (level - state[1]) * (count > 1)
        new[0], new[1] = count, level
        new[3::3] = _toward(state[3::3], level, np.minimum(pace / 2, count).clip(1))
        new[4::3] = _toward(state[4::3], level, np.minimum(pace, count))
        target = np.where(kind == ROUGHNESS, np.abs(step), level)
        target = np.where(kind == RISING, np.sign(step) * RISING_STEPS, target)
        target = np.where(kind == OCTAVE, np.abs(new[3::3] - new[4::3]), target)
        mean = _toward(state[2::3], target, np.minimum(span, count))
        new[2::3] = np.where(kind == PEAK, np.maximum(mean, level), mean)
        np.copyto(state, new, where=is_valid)
        features[0], features[1:] = row, np.where(is_valid, new[2::3] * units, np.nan)
    return out.reshape(len(rows), (1 + len(summaries)) * len(unit))


def decimals(chars: Bins, separator: int, mark: int, wanted: Mask) -> Floats:
    """Leaves the lines to the caller's own reader, which NumPy cannot beat."""
    return np.empty(0)


def _toward(mean: Floats, target: Floats, readings: Floats) -> Floats:
    """A step of a moving mean. It is rounded up, so that the mean of a constant reaches it."""
    return np.asarray(mean + np.sign(target - mean) * np.ceil(np.abs(target - mean) / readings))


def _score(bins: Bins, scores: Scores) -> Ints:
    evidence = scores.log_likelihood[np.arange(bins.shape[1]), bins]
    score: Ints = evidence.sum(axis=1) + scores.log_prior
    return score


def _scale(rows: Readings, carried: Floats, transform: Transform) -> Floats:
    values = rows.astype(np.float64)
    present = np.isfinite(values)
    complete = present.all()
    if not complete:
        values[~present] = 0.0
    for depth in range(transform.roots.max()):
        rooted = np.copysign(np.sqrt(np.abs(values)), values)
        np.copyto(values, rooted, where=transform.roots > depth)
    scaled: Floats = np.rint((values - transform.center) * transform.gain)
    np.minimum(np.maximum(scaled, -INPUT_LIMIT, out=scaled), INPUT_LIMIT, out=scaled)
    if not complete:
        last_seen = np.maximum.accumulate(present * np.arange(1, len(rows) + 1)[:, None])
        scaled = np.take_along_axis(np.vstack([carried, scaled]), last_seen, axis=0)
    if len(rows):
        carried[:] = scaled[-1]
    return scaled
