"""Naive Bayes proper: each axis is cut into bins, and each class has a distribution over them."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr

from lociq.common.arrays import Floats
from lociq.model.axes import Projection
from lociq.model.draft import Component, Draft
from lociq.model.examples import Examples
from lociq.model.margins import fit_thresholds
from lociq.protocol.codebook import STEPS_PER_SPREAD

BINS = 32
_DEGREES_OF_FREEDOM = 4
_POOLED_SHARE = 0.5
_COUNT_BINS = 16


def student(examples: Examples, projection: Projection) -> Draft:
    """Student's t over even bins. Its heavy tails forgive the drift that a Gaussian would not."""
    rotated, means, scales = moments(examples, projection)
    components = []
    for axis, column in enumerate(rotated.T):
        at = even_cuts(column, means[:, axis], scales[:, axis])
        below = stdtr(_DEGREES_OF_FREEDOM, (at[:, None] - means[:, axis]) / scales[:, axis])
        shares = np.diff(below, axis=0, prepend=0.0, append=1.0)
        components.append(on_axis(axis, at, column, np.log(shares + 1e-9)))
    return Draft(projection, tuple(components), np.zeros(examples.classes))


def counts(examples: Examples, projection: Projection) -> Draft:
    """Counts in bins of equal population, which assume no shape."""
    components = tuple(
        _counted(examples, axis, quantile_cuts(column, _COUNT_BINS), column, pooled_share=0.02)
        for axis, column in enumerate((examples.scaled @ projection).T)
    )
    return Draft(projection, components, np.zeros(examples.classes))


def thresholds(examples: Examples) -> Draft:
    """The one column that parts the classes best, with a bin for each. It must have no roots."""
    scaler = examples.scaler
    center, gain = scaler.center[scaler.used], scaler.gain[scaler.used]
    columns = examples.scaled / np.where(gain, gain, 1) + center
    fitted = [fit_thresholds(column, examples.labels, examples.weight) for column in columns.T]
    best = int(np.argmin([wrong for wrong, _ in fitted]))
    at = np.unique(((fitted[best][1] - center[best]) * gain[best]).astype(np.float32))
    component = _counted(examples, 0, at, examples.scaled[:, best], pooled_share=0.0)
    projection = np.eye(len(center), dtype=np.int16)[:, [best]]
    return Draft(projection, (component,), np.zeros(examples.classes))


def _counted(
    examples: Examples, axis: int, at: NDArray[np.float32], column: Floats, pooled_share: float
) -> Component:
    cells = np.searchsorted(at, column) * examples.classes + examples.labels
    table = np.bincount(cells, examples.weight, (len(at) + 1) * examples.classes)
    table = table.reshape(-1, examples.classes)
    # A share of the pooled counts, so that an empty bin does not favour the rarest class.
    pooled = (table.sum(axis=1, keepdims=True) + 1) / (table.sum() + len(table))
    smoothed = table + pooled * (2 + pooled_share * examples.mass)
    return on_axis(axis, at, column, np.log(smoothed / smoothed.sum(axis=0)))


def on_axis(axis: int, at: NDArray[np.float32], column: Floats, logits: Floats) -> Component:
    rows = np.bincount(np.searchsorted(at, column), minlength=len(at) + 1).astype(np.float64)
    return Component(np.full(len(at), axis), at, np.ones(len(at), np.int64), logits, rows)


def moments(examples: Examples, projection: Projection) -> tuple[Floats, Floats, Floats]:
    """The rotated rows, and each class's mean and scale, which leans on the pooled one."""
    rotated = examples.standard @ projection * STEPS_PER_SPREAD
    means = examples.class_means(rotated)
    variances = examples.class_means((rotated - means[examples.labels]) ** 2)
    pooled = examples.prior @ variances + 1e-4 * rotated.var(axis=0) + 1.0
    own_share = (1 - _POOLED_SHARE) * examples.mass[:, None] / (examples.mass[:, None] + 5)
    return rotated, means, np.sqrt(own_share * variances + (1 - own_share) * pooled)


def even_cuts(column: Floats, means: Floats, scales: Floats) -> NDArray[np.float32]:
    """Over the bulk of every class, however rare."""
    low = max(column.min(), (means - 3 * scales).min())
    high = min(column.max(), (means + 3 * scales).max())
    return np.unique(np.linspace(low, high, BINS + 1)[1:-1].astype(np.float32))


def quantile_cuts(column: Floats, bins: int) -> NDArray[np.float32]:
    """At least one cut. Each lies midway between two values, so that ties stay together."""
    ordered = np.sort(column)
    below = ordered[np.arange(1, bins) * len(ordered) // bins]
    distinct = ordered[np.append(True, ordered[1:] != ordered[:-1])]
    sides = np.searchsorted(distinct, below)
    tied = np.searchsorted(ordered, below, "right") - np.searchsorted(ordered, below)
    gaps = np.union1d(sides, sides[tied > len(ordered) / bins] - 1)
    gaps = gaps[(gaps >= 0) & (gaps < len(distinct) - 1)][: bins - 1]
    at = (distinct[gaps] + distinct[gaps + 1]) / 2 if len(gaps) else distinct[:1]
    return np.unique(at.astype(np.float32))
