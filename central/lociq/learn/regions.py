"""History weighted by time, region and size (Wang, Yin, Pei, Yu and Yu, 2006).

The stream is cut into windows of time, and the feature space into regions, here the leaves of
random trees. If the concept last changed just before window i, a region's likeliest class shares
are those of its rows from i on, pooled. Changes come at the rate λ, which gives each i its
probability; the estimate is the mean over i. Nobody knows λ, so several compete on the labels.
"""

import numpy as np

from lociq.common.arrays import Floats, Ints, Readings
from lociq.learn.learner import Learner
from lociq.learn.random_trees import RandomSplits
from lociq.learn.space import FeatureSpace

TREES, DEPTH = 16, 5
WINDOWS, WINDOW_TICKS = 16, 50
RATES_PER_TICK = 10.0 ** -np.arange(2.0, 7.0)
_LOSS_KEPT = 0.998


class RegionHistory(Learner):
    name = "regions"

    def __init__(self, space: FeatureSpace) -> None:
        super().__init__(space)
        self._splits = RandomSplits.draw(TREES, DEPTH, space.features)
        self._since = np.zeros((TREES, 1 << DEPTH, WINDOWS, space.classes))
        """Per region, the votes from each window on. The newest window is the first."""
        self._starts = np.full(WINDOWS, -np.inf)
        self._losses = np.zeros(len(RATES_PER_TICK))

    def _predict(self, rows: Readings) -> Floats:
        probabilities = self._change_probabilities(float(self._last_tick))[self._losses.argmin()]
        estimates = [probabilities @ self._pooled(regions) for regions in self._regions(rows)]
        return np.reshape(estimates, (len(rows), self.space.classes))

    def _prime(self, rows: Readings, labels: Ints) -> None:
        np.add.at(
            self._since[:, :, -1], (np.arange(TREES), self._regions(rows), labels[:, None]), 1
        )

    def _learn(self, rows: Readings, labels: Ints, ticks: Floats) -> None:
        for regions, label, tick in zip(self._regions(rows), labels, ticks, strict=True):
            likelihoods = self._change_probabilities(tick) @ self._pooled(regions)[:, label]
            self._losses[:] = _LOSS_KEPT * self._losses + (1 - likelihoods) ** 2
            if tick >= self._starts[0] + WINDOW_TICKS:
                self._open_window(tick)
            # A late label is no evidence about the windows that began after its reading.
            first = int(np.argmax(self._starts <= tick))
            self._since[np.arange(TREES), regions, first:, label] += 1

    def _regions(self, rows: Readings) -> Ints:
        leaves: Ints = self._splits.paths(self.space.binned(rows))[-1] - (1 << DEPTH)
        return leaves

    def _pooled(self, regions: Ints) -> Floats:
        """(windows, classes). Where a region has seen nothing of late, all its history counts."""
        votes = self._since[np.arange(TREES), regions]
        ever = votes[:, -1:] + 1 / self.space.classes
        votes += ever / ever.sum(axis=2, keepdims=True) / 2
        shares: Floats = (votes / votes.sum(axis=2, keepdims=True)).mean(axis=0)
        return shares

    def _change_probabilities(self, now: float) -> Floats:
        """(rates, windows): P(C_i). The oldest window has no start, so each row sums to 1."""
        unchanged = np.exp(-np.outer(RATES_PER_TICK, np.maximum(now - self._starts, 0.0)))
        return np.asarray(-np.diff(unchanged, prepend=1.0))

    def _open_window(self, tick: float) -> None:
        """Make room by joining the two windows whose ages are most alike."""
        with np.errstate(invalid="ignore"):
            ages = tick - self._starts
            joined = int(np.nan_to_num(ages[1:] / ages[:-1], nan=0.0).argmin())
        self._since[:, :, 1 : joined + 1] = self._since[:, :, :joined]
        self._starts[1 : joined + 1] = self._starts[:joined]
        self._since[:, :, 0], self._starts[0] = 0.0, tick
