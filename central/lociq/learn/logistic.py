"""Logistic regression, refitted on the training sample and on recent labels, which weigh more."""

from typing import ClassVar

import numpy as np

from lociq.common.arrays import Floats, Ints, Readings
from lociq.inference.softmax import softmax
from lociq.learn.learner import Learner, runs
from lociq.learn.space import FeatureSpace
from lociq.model.regression import fit_logistic

SAMPLE_ROWS, RECENT_LABELS = 2000, 1000
REFIT_EVERY = 5
_KNOT_EDGES = [1, 4, 7, 10, 13]
_CURVED_LIMIT = 3.0
_PRIMING_STEPS, _REFIT_STEPS = 200, 15  # a refit starts from the last one's answer


class RecentLogistic(Learner):
    """The newest label weighs as much as `boost` training rows, and halves towards 1."""

    name = "logistic"
    forgets = False
    boost: ClassVar[float] = 10.0
    half_life_labels: ClassVar[float] = 100.0
    curved_features: ClassVar[int] = 0

    def __init__(self, space: FeatureSpace) -> None:
        super().__init__(space)
        size = SAMPLE_ROWS + RECENT_LABELS
        self._curved = np.arange(min(self.curved_features, space.features))
        self._knots = space.scaled(space.edges.T[_KNOT_EDGES])
        terms = space.features + len(_KNOT_EDGES) * len(self._curved) + 1
        self._rows = np.zeros((size, terms), np.float32)
        self._labels = np.full(size, -1)
        self._seen = np.zeros((), np.int64)
        self._coefficients = np.zeros((terms, space.classes))

    def _predict(self, rows: Readings) -> Floats:
        return softmax(self._design(rows) @ self._coefficients)

    def _prime(self, rows: Readings, labels: Ints) -> None:
        scaled = self.space.scaled(rows)
        apart = sum(np.sum(scaled[labels == c], 0) ** 2 / sum(labels == c) for c in set(labels))
        self._curved[:] = np.argsort(-apart, kind="stable")[: len(self._curved)]
        kept = slice(min(len(rows), SAMPLE_ROWS))
        self._rows[kept], self._labels[kept] = self._design(rows[kept]), labels[kept]
        self._refit(_PRIMING_STEPS)

    def _learn(self, rows: Readings, labels: Ints, ticks: Floats) -> None:
        for run in runs(len(rows), int(self._seen % REFIT_EVERY), REFIT_EVERY):
            places = SAMPLE_ROWS + (self._seen + np.arange(run.stop - run.start)) % RECENT_LABELS
            self._rows[places], self._labels[places] = self._design(rows[run]), labels[run]
            self._seen += len(places)
            if self._seen % REFIT_EVERY == 0:
                self._refit(_REFIT_STEPS)

    def _design(self, rows: Readings) -> Floats:
        scaled = self.space.scaled(rows)
        curved = scaled[:, self._curved]
        steps = [np.tanh(2 * (curved - knots)) / 2 for knots in self._knots[:, self._curved]]
        scaled[:, self._curved] = curved.clip(-_CURVED_LIMIT, _CURVED_LIMIT)
        return np.column_stack([scaled, *steps, np.ones(len(rows))])

    def _refit(self, steps: int) -> None:
        ages = (self._seen - 1 - np.arange(RECENT_LABELS)) % RECENT_LABELS
        recency = 1 + self.boost * 0.5 ** (ages / self.half_life_labels)
        known = self._labels >= 0
        weights = np.concatenate([np.ones(SAMPLE_ROWS), recency])[known]
        design, labels = self._rows[known].astype(np.float64), self._labels[known]
        # Sensors' features are strongly correlated. Whitened, a few steps do the work of hundreds.
        hessian = (design.T * weights) @ design / 20 + np.eye(design.shape[1])
        variances, axes = np.linalg.eigh(hessian)
        basis, start = axes / np.sqrt(variances), (axes * np.sqrt(variances)).T @ self._coefficients
        self._coefficients[:] = basis @ fit_logistic(
            basis.T @ design.T, labels, weights * len(labels), 1 / variances, start, steps
        )


class SteadyLogistic(RecentLogistic):
    """A label weighs as much as a training row, which suits a concept that stays as sensors age."""

    name = "steady"
    boost = 0.0


class AdditiveLogistic(RecentLogistic):
    """Each of the features that best part the classes acts through a curve of its own."""

    name = "additive"
    curved_features = 16
