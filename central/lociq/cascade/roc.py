"""A stage's smoothed ROC curve, and with it each reading's probability of passing at any threshold.

A raw curve is a staircase, and its best corner lies just under the lowest positive that happened
to be recorded. So each score is blurred by a logistic kernel, which also gives SQP a gradient.
"""

from typing import NamedTuple

import numpy as np
import scipy

from lociq.common.arrays import Floats, Mask

_LEVELS = 128
GRID = np.linspace(0, 1, 161)
"""Operating points run from 0, which passes everything, to 1, the strictest."""
_CERTAIN = 1e-6  # float32 cannot tell scores apart much nearer to 1
_MARGIN_WIDTHS = 8


class Smoothing(NamedTuple):
    width: float
    """The kernel's scale, as a share of the scores' spread within a class."""
    pooling: float
    """How far a reading's own score gives way to the curve of its class.

    At 1 this is the published model, where stages err independently given the labels. That makes
    the most of few wanted readings, but misses that a hard reading is hard for every stage.
    """
    caution: float = 0.0
    """How far the best operating point is drawn back towards the threshold 0.5.

    Scores shift from one wearer, machine or day to the next. A threshold that hugs those of the
    trace suffers most from that, and the classifier's own boundary least.
    """


class RocCurve:
    def __init__(self, scores: Floats, truth: Mask, weights: Floats, smoothing: Smoothing) -> None:
        stretched = _stretch(scores)
        lowest, span = stretched.min(), max(np.ptp(stretched), 1e-6)
        self._levels = lowest + np.linspace(0, span, _LEVELS)
        level = np.rint((stretched - lowest) / span * (_LEVELS - 1)).astype(np.intp)
        self._cell = level + _LEVELS * truth
        mass = np.bincount(self._cell, weights, 2 * _LEVELS).reshape(2, _LEVELS)
        self._mass = mass / np.maximum(mass.sum(axis=1, keepdims=True), 1e-300)

        variances = self._mass @ self._levels**2 - (self._mass @ self._levels) ** 2
        spread = np.sqrt(max(variances.mean(), (span / 10) ** 2))
        self._width = max(smoothing.width * spread, span / _LEVELS / 2)
        self._pooling = smoothing.pooling
        margin = _MARGIN_WIDTHS * self._width
        self._low = lowest - margin
        self._range = min(lowest + span + margin, _TOP) - self._low
        self._grid_table = self._by_cell(self._kernel(GRID))

    def passes(self, point: float) -> Floats:
        """Each reading's probability of passing."""
        return np.asarray(self._by_cell(self._kernel(point)).take(self._cell))

    def slope(self, point: float, gradients: Floats) -> float:
        """The derivative of `gradients @ passes(point)`."""
        kernel = self._kernel(point)
        change = self._by_cell(kernel * (kernel - 1) * self._range / self._width)
        return float(change @ np.bincount(self._cell, gradients, 2 * _LEVELS))

    def best_point(self, gradients: Floats, point: float) -> float:
        """Where `gradients @ passes` is least: on the grid, or at `point` if nothing beats it."""
        by_cell = np.bincount(self._cell, gradients, 2 * _LEVELS)
        costs = self._grid_table @ by_cell
        now = self._by_cell(self._kernel(point)) @ by_cell
        return float(GRID[costs.argmin()]) if costs.min() < now - 1e-12 * abs(now) else point

    def rates(self, points: float | Floats) -> Floats:
        """The false alarm rate p^F and the detection rate p^D, in the last axis."""
        return np.asarray(self._kernel(points) @ self._mass.T)

    def threshold(self, point: float) -> float:
        at = self._low + point * self._range
        return 0.0 if at <= -_TOP else float(scipy.special.expit(2 * np.sinh(at / 2)))

    def point(self, threshold: float) -> float:
        return float(np.clip((_stretch(np.array(threshold)) - self._low) / self._range, 0, 1))

    def _kernel(self, points: float | Floats) -> Floats:
        at = self._low + np.asarray(points)[..., None] * self._range
        return np.asarray(scipy.special.expit((self._levels - at) / self._width))

    def _by_cell(self, by_level: Floats) -> Floats:
        pooled = (by_level @ self._mass.T)[..., None]
        mixed = (1 - self._pooling) * by_level[..., None, :] + self._pooling * pooled
        return np.asarray(mixed.reshape(*by_level.shape[:-1], -1))


def _stretch(scores: Floats) -> Floats:
    """The logit with its tails drawn in, lest the scores 0 and 1 dwarf all the others."""
    scores = np.clip(scores, _CERTAIN, 1 - _CERTAIN)
    return np.asarray(2 * np.arcsinh(np.log(scores / (1 - scores)) / 2))


_TOP = float(_stretch(np.array(1.0)))
