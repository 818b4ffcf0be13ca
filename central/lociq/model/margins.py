"""Thresholds on one column, each in the middle of the gap between two classes.

A boundary that hugs the training unit's standby draw fails on the next unit's.
"""

import numpy as np

from lociq.common.arrays import Floats, Ints

MOST_COLUMNS = 8
"""Among more, a decision should not rest on one."""
AS_GOOD = 0.005
"""Of the smaller class. A few rows caught in mid-change must not close the gap."""
_LOGARITHMIC_RATIO = 10
_FLOOR = 1 / 200
"""Of the gap's upper edge. It is added before the logarithm, which 0 lacks."""


def ladder(column: Floats, labels: Ints) -> Ints:
    """The classes from the lowest to the highest. A pause does not lower a busy one."""
    classes = np.unique(labels)
    return classes[np.argsort([np.quantile(column[labels == each], 0.75) for each in classes])]


def is_logarithmic(column: Floats, labels: Ints) -> bool:
    """Whether the classes lie orders of magnitude apart, as a machine's power does."""
    lowest, highest = (column[labels == each] for each in ladder(column, labels)[[0, -1]])
    least = _LOGARITHMIC_RATIO * max(np.median(lowest), -10 * np.quantile(lowest, 0.01), 0)
    return bool(np.quantile(highest, 0.75) > least)


def plateau(losses: Floats) -> tuple[int, int]:
    """The first and the last of the neighbours that are as good as the best."""
    best, worse = int(losses.argmin()), np.flatnonzero(losses > losses.min() + AS_GOOD)
    first, after = worse[worse < best].max(initial=-1), worse[worse > best].min(initial=len(losses))
    return int(first) + 1, int(after) - 1


def middle(low: float, high: float, logarithmic: bool) -> float:
    if not logarithmic or high <= 0:
        return (low + high) / 2
    floor = _FLOOR * high
    return float(np.sqrt((max(low, 0) + floor) * (high + floor)) - floor)


def fit_thresholds(column: Floats, labels: Ints, weight: Floats) -> tuple[float, Floats]:
    """The share of rows on a wrong side, and a threshold between each two neighbouring classes."""
    levels, level = np.unique(column, return_inverse=True)
    order, logarithmic = ladder(column, labels), is_logarithmic(column, labels)
    if len(levels) < 2 or len(order) < 2:
        return np.inf, levels[:1]
    wrong, thresholds = 0.0, []
    for step in range(1, len(order)):
        is_upper = np.isin(labels, order[step:])
        gains = np.bincount(level, np.where(is_upper, weight, -weight)).cumsum()
        losses = weight[~is_upper].sum() + gains[:-1]
        first, last = plateau(losses / min(weight[is_upper].sum(), weight[~is_upper].sum()))
        thresholds.append(middle(levels[first], levels[last + 1], logarithmic))
        wrong += losses.min() / weight.sum()
    return wrong, np.array(thresholds)
