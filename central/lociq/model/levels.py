"""Runs of equal values, and the low and the high level of a column such as a machine's power."""

from typing import NamedTuple

import numpy as np

from lociq.common.arrays import Floats, Ints, Mask, Readings


class Split(NamedTuple):
    at: float
    explained: float
    """The share of the variance that lies between the sides. Normal noise has 0.64, an even
    drift 0.75, and a sine wave 0.81."""


def otsu(values: Floats) -> Split:
    """Otsu's threshold, in the middle of the gap in which it falls."""
    levels, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if len(levels) < 2:
        return Split(np.inf, 0.0)
    shares = counts / counts.sum()
    centred, below = levels - shares @ levels, np.cumsum(shares)[:-1]
    between = np.cumsum(shares * centred)[:-1] ** 2 / (below * (1 - below))
    best = between.argmax()
    return Split(levels[best : best + 2].mean(), between[best] / (shares @ centred**2))


def runs(values: np.ndarray, stream: Ints) -> tuple[Ints, Ints]:
    """The first row and the length of each run of equal values within a stream."""
    begins = np.flatnonzero(np.append(True, (values[1:] != values[:-1]) | (np.diff(stream) != 0)))
    return begins, np.diff(begins, append=len(values))


def usual_length(mask: Mask, stream: Ints) -> float:
    """Of the run in which a row of the mask typically lies."""
    begins, lengths = runs(mask, stream)
    return float(np.median(lengths.repeat(lengths * mask[begins]))) if mask.any() else 0.0


def two_levels(column: Readings | Floats) -> Split:
    """On the scale on which the column varies: a load's logarithm, or else the value itself."""
    values = column[np.isfinite(column)].astype(np.float64)
    plain = otsu(values)
    if not plain.explained or np.quantile(values, 0.01) < -0.01 * values.max() or values.max() <= 0:
        return plain
    # What is under a hundredth of the usual load is standby, whether 0 W or 1 W.
    unit = np.median(values[values > plain.at]) / 100
    at, explained = otsu(np.log1p(values.clip(0) / unit))
    if explained <= plain.explained:
        return plain
    return Split(above_blips(values, unit * np.expm1(at)), explained)


def above_blips(values: Floats, threshold: float) -> float:
    """Rare readings far below the usual load, such as a fridge's lamp, are not the machine."""
    return float(max(threshold, np.quantile(values[values > threshold], 0.05) / 2))
