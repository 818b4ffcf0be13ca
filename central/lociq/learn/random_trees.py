"""The ensemble of random trees (Fan, Wang, Yu and Ma, 2003): no split is ever searched for."""

from typing import NamedTuple

import numpy as np

from lociq.common.arrays import Bins, Floats, Ints, Readings
from lociq.learn.learner import Learner, runs
from lociq.learn.space import BINS, FeatureSpace

TREES, DEPTH = 30, 8
HALF_LIFE_LABELS = 1000
_FADE_EVERY = 100


class RandomSplits(NamedTuple):
    """Complete trees, in which node i has the children 2i and 2i + 1, and the root is 1."""

    feature: Ints  # (trees, 2 ** depth)
    cut: Ints

    @classmethod
    def draw(cls, trees: int, depth: int, features: int) -> "RandomSplits":
        random = np.random.default_rng(0)
        shape = (trees, 1 << depth)
        # Cuts near the median keep both sides populated.
        return cls(random.integers(features, size=shape), random.integers(2, BINS - 3, size=shape))

    def paths(self, bins: Bins) -> Ints:
        """(depth + 1, rows, trees): the nodes from the root to the leaf."""
        trees, rows = np.arange(len(self.cut)), np.arange(len(bins))[:, None]
        path = np.ones((self.cut.shape[1].bit_length(), len(bins), len(trees)), np.int64)
        for level, node in enumerate(path[:-1]):
            above = bins[rows, self.feature[trees, node]] > self.cut[trees, node]
            path[level + 1] = 2 * node + above
        return path


class RandomTrees(Learner):
    name = "random"

    def __init__(self, space: FeatureSpace) -> None:
        super().__init__(space)
        self._splits = RandomSplits.draw(TREES, DEPTH, space.features)
        self._votes = np.zeros((TREES, 2 << DEPTH, space.classes))
        self._unfaded = np.zeros((), np.int64)

    def _predict(self, rows: Readings) -> Floats:
        shares = np.full((len(rows), TREES, self.space.classes), 1 / self.space.classes)
        for nodes in self._splits.paths(self.space.binned(rows)):
            # A parent has one vote in each child, which decides where the child has seen nothing.
            shares += self._votes[np.arange(TREES), nodes]
            shares /= shares.sum(axis=2, keepdims=True)
        mean: Floats = shares.mean(axis=1)
        return mean

    def _learn(self, rows: Readings, labels: Ints, ticks: Floats) -> None:
        for run in runs(len(rows), int(self._unfaded), _FADE_EVERY):
            paths = self._splits.paths(self.space.binned(rows[run]))
            np.add.at(self._votes, (np.arange(TREES), paths, labels[run, None]), 1.0)
            self._unfaded[...] = (self._unfaded + run.stop - run.start) % _FADE_EVERY
            if not self._unfaded:
                self._votes *= 0.5 ** (_FADE_EVERY / HALF_LIFE_LABELS)
