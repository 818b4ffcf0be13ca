"""Labelled readings as the planner sees them: every stage's score and the truth."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from lociq.common.arrays import Floats, Ints, Mask

_RUNS_CORRELATION = 0.15


@dataclass(frozen=True, eq=False)
class ScoredSample:
    scores: Floats  # (stages, readings), in time order
    truth: Mask  # (stages, readings)
    weights: Floats  # (readings,), summing to 1

    @classmethod
    def of(cls, scores: Floats, truth: Mask) -> Self:
        return cls(scores, truth, np.full(scores.shape[1], 1 / scores.shape[1]))

    def __len__(self) -> int:
        return len(self.weights)

    @cached_property
    def wanted(self) -> Mask:
        """The readings that the query asks for."""
        return np.asarray(self.truth.all(axis=0))

    @cached_property
    def drifts(self) -> bool:
        """Whether some stage's errors come in runs, as they do where scores shift over time."""
        for scores, truth in zip(self.scores, self.truth, strict=True):
            means = np.bincount(truth, scores, 2) / np.maximum(np.bincount(truth, minlength=2), 1)
            residuals = scores - means[truth.astype(np.intp)]
            if residuals[1:] @ residuals[:-1] > _RUNS_CORRELATION * (residuals @ residuals):
                return True
        return False

    def take(self, rows: Mask, weights: Floats | None = None) -> Self:
        kept = (self.weights if weights is None else weights)[rows]
        scores, truth = self.scores.compress(rows, axis=1), self.truth.compress(rows, axis=1)
        return type(self)(scores, truth, kept / kept.sum())

    def passes(self, thresholds: Floats) -> Mask:
        return self.scores >= thresholds[:, None]

    def folds(self, count: int) -> Ints:
        """Each reading's fold: an unbroken stretch of the wanted readings, and one of the rest.

        Neighbours in time are nearly copies, so random folds would flatter.
        """
        folds = np.empty(len(self), np.int64)
        for kind in (self.wanted, ~self.wanted):
            folds[kind] = np.arange(kind.sum()) * count // max(1, kind.sum())
        return folds

    def thinned(self, readings: int) -> Self:
        """About so many readings, reweighted to stand for all.

        The cost hangs on few of them, so a third of the draw goes to the wanted ones and a third
        to those that come nearest to a false alarm.
        """
        if len(self) <= readings:
            return self
        outscored = np.zeros(len(self))
        for scores, truth in zip(self.scores, self.truth, strict=True):
            negatives = scores[~truth]
            below = np.searchsorted(np.sort(negatives), negatives) / max(1, len(negatives))
            outscored[~truth] = np.maximum(outscored[~truth], 1 - below)
        nearness = ~self.wanted / (outscored + 0.01)
        claims = [claim / claim.sum() for claim in (self.wanted, nearness) if claim.any()]
        probability = np.minimum(1, readings / 3 * (sum(claims) + 1 / len(self)))
        drawn = np.diff(np.floor(np.cumsum(probability) + 0.5), prepend=0) > 0
        return self.take(drawn, self.weights / probability)
