"""Gaussian naive Bayes with exponential forgetting."""

from typing import NamedTuple

import numpy as np

from lociq.common.arrays import Floats, Ints, Readings
from lociq.inference.jit import kernel
from lociq.learn.learner import Learner
from lociq.learn.space import FeatureSpace

MEMORY_LABELS = 200.0
_LEAST_VARIANCE = 0.01  # of the sample's, so that a stuck feature cannot outvote the others


class Moments(NamedTuple):
    share: Floats  # (classes,): fades with every label
    seen: Floats  # (classes,): fades only with its own class, so that a rare class stays known
    mean: Floats  # (classes, features)
    variance: Floats
    precision: Floats
    log_height: Floats  # (classes,)


class ForgettingBayes(Learner):
    name = "bayes"

    def __init__(self, space: FeatureSpace) -> None:
        super().__init__(space)
        shape = (space.classes, space.features)
        share, seen, log_height = np.zeros((3, space.classes))
        self._moments = Moments(
            share, seen, np.zeros(shape), np.zeros(shape), np.ones(shape), log_height
        )

    def _predict(self, rows: Readings) -> Floats:
        return _run(self.space.scaled(rows), np.full(len(rows), -1), self._moments)

    def _learn(self, rows: Readings, labels: Ints, ticks: Floats) -> None:
        _run(self.space.scaled(rows), labels, self._moments)


@kernel
def _run(rows: Floats, labels: Ints, moments: Moments) -> Floats:
    """Predict each row, then learn it unless its label is negative."""
    share, seen, mean, variance, precision, log_height = moments
    classes, features = mean.shape
    keep = 1.0 - 1.0 / MEMORY_LABELS
    predicted = np.empty((len(rows), classes))
    for row in range(len(rows)):
        best, total = -np.inf, 0.0
        for c in range(classes):
            distance = 0.0
            for f in range(features):
                distance += (rows[row, f] - mean[c, f]) ** 2 * precision[c, f]
            predicted[row, c] = log_height[c] - distance / 2 if seen[c] else -1e300
            best = max(best, predicted[row, c])
        for c in range(classes):
            predicted[row, c] = np.exp(predicted[row, c] - best) * (share[c] + 1.0)
            total += predicted[row, c]
        for c in range(classes):
            predicted[row, c] /= total

        label = labels[row]
        if label < 0:
            continue
        for c in range(classes):
            share[c] = share[c] * keep + (c == label)
        seen[label] = seen[label] * keep + 1.0
        rate, height = 1.0 / seen[label], 0.0
        for f in range(features):
            step = rows[row, f] - mean[label, f]
            mean[label, f] += rate * step
            variance[label, f] = (1.0 - rate) * (variance[label, f] + rate * step * step)
            precision[label, f] = 1.0 / (variance[label, f] + rate + _LEAST_VARIANCE)
            height += np.log(precision[label, f])
        log_height[label] = height / 2
    return predicted
