"""The kernels in NumPy, for devices without Numba. They match `kernels_numba` to the bit."""

import numpy as np

from lociq.common.arrays import Bins, Floats, Ints, Readings
from lociq.inference import checks_numpy, decimals_numpy
from lociq.inference.tables import ODDS, SURE_STEPS, Cuts, RegretTotals, Scores, Transform
from lociq.protocol.codebook import INPUT_LIMIT

_SCAN_ROWS = 64  # a scan may stop at its first row, so little is computed ahead

check = checks_numpy.check
decimals = decimals_numpy.decimals


def rotate(rows: Readings, carried: Floats, transform: Transform) -> Floats:
    """Scale and rotate `rows`. `carried` stands in for missing values, and is kept up to date."""
    return _scale(rows, carried, transform) @ transform.projection


def cut(rotated: Floats, cuts: Cuts) -> Bins:
    steps = (rotated.take(cuts.axis, axis=1) > cuts.at) * cuts.step
    bins: Bins = np.add.reduceat(steps, cuts.starts[:-1].astype(np.intp), axis=1, dtype=np.uint8)
    return bins


def posteriors(bins: Bins, scores: Scores) -> Floats:
    score = _score(bins, scores)
    odds = ODDS.take(score.max(axis=1, keepdims=True) - score, mode="clip")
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
