"""The accuracy-weighted ensemble (Wang, Fan, Yu and Han, 2003).

Each chunk grows a tree. A member's weight is max(0, MSE_r − MSE_i): how much better than a random
guess it does on the newest chunk. The weakest member makes way for the next.
"""

import numpy as np

from lociq.common.arrays import Floats, Ints, Readings
from lociq.learn.chunked import ChunkedLearner
from lociq.learn.space import FeatureSpace
from lociq.learn.tree_array import Scaled, TreeArray

MEMBERS = 12
_FOLDS = 3


class WeightedEnsemble(ChunkedLearner):
    name = "weighted"

    def __init__(self, space: FeatureSpace) -> None:
        super().__init__(space)
        self._trees = TreeArray.of(MEMBERS, space.classes)
        self._grown = np.zeros(MEMBERS, np.bool_)
        self._weights = np.full(MEMBERS, 1 / MEMBERS)

    def _predict(self, rows: Readings) -> Floats:
        return np.asarray(self._weights @ self._trees.predict(self._scaled(rows)))

    def _close(self, rows: Scaled, labels: Ints) -> None:
        errors = np.mean((1 - self._trees.likelihoods(rows, labels)) ** 2, axis=0)
        errors[~self._grown] = np.inf
        newest = int(errors.argmax())
        errors[newest] = self._validated_error(newest, rows, labels)
        self._trees.grow(newest, rows, labels)
        self._grown[newest] = True

        shares = np.bincount(labels) / len(labels)
        weights = np.maximum(np.sum(shares * (1 - shares) ** 2) - errors, 0.0)
        if not weights.any():  # as when the chunk holds one class, so that guessing is perfect
            weights[errors.argmin()] = 1.0
        self._weights[:] = weights / weights.sum()

    def _validated_error(self, member: int, rows: Scaled, labels: Ints) -> float:
        """The newest member learns the chunk on which it is weighed, so it is cross-validated."""
        likelihoods = np.empty(len(rows))
        for fold in range(_FOLDS):
            held = np.arange(len(rows)) % _FOLDS == fold
            self._trees.grow(member, rows[~held], labels[~held])
            likelihoods[held] = self._trees.likelihoods(rows[held], labels[held])[:, member]
        return float(np.mean((1 - likelihoods) ** 2))
