"""The first step of a codebook: columns in any unit become integers of a common size."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from lociq.common.arrays import Floats, Ints, Mask, Readings
from lociq.model.hyperparameters import Scaling
from lociq.protocol.codebook import INPUT_LIMIT, STEPS_PER_SPREAD

_WILD_SPREADS = 12
_SKEW_WORTH_A_ROOT = 0.3


@dataclass(frozen=True)
class Scaler:
    """As in `Codebook`. A column that is not used has a gain of 0."""

    roots: NDArray[np.uint8]
    center: NDArray[np.float32]
    gain: NDArray[np.float32]

    @property
    def used(self) -> Ints:
        """Never empty, so that even constant rows have an axis."""
        return np.flatnonzero(self.gain) if self.gain.any() else np.zeros(1, np.int64)

    def only(self, among_used: Ints) -> Self:
        kept = np.isin(np.arange(len(self.gain)), self.used[among_used])
        return replace(self, gain=self.gain * kept)

    def apply(self, values: Readings) -> Floats:
        """The z of the used columns. The rows are no stream, so a missing value is the centre."""
        used = self.used
        columns = values[:, used].astype(np.float64)
        columns[np.isinf(columns)] = np.nan
        columns = rooted(columns, self.roots[used])
        scaled = np.rint((columns - self.center[used]) * self.gain[used])
        scaled[np.isnan(scaled)] = 0.0
        return np.asarray(np.clip(scaled, -INPUT_LIMIT, INPUT_LIMIT, out=scaled))


def fit_scaler(values: Readings, scaling: Scaling, may_root: Mask | bool = True) -> Scaler:
    """`roots` takes one or two square roots of each column that they make less skewed."""
    rooting = np.broadcast_to(may_root & (scaling == "roots"), values.shape[1])
    fitted = [
        _fit_column(column.astype(np.float64), root)
        for column, root in zip(values.T, rooting, strict=True)
    ]
    roots, center, spread = np.array(fitted).T
    largest = float(np.finfo(np.float32).max)
    gain = np.minimum(STEPS_PER_SPREAD / np.where(spread > 0, spread, np.inf), largest)
    return Scaler(roots.astype(np.uint8), center.astype(np.float32), gain.astype(np.float32))


def in_spreads(scaled: Floats) -> Floats:
    """With wild values pulled in, so that a glitch cannot turn the axes."""
    return np.clip(scaled / STEPS_PER_SPREAD, -_WILD_SPREADS, _WILD_SPREADS)


def rooted(values: Floats, roots: NDArray[np.uint8]) -> Floats:
    """Take so many signed square roots of each column, in place."""
    for depth in range(roots.max()):
        values[:, roots > depth] = _root(values[:, roots > depth])
    return values


def _fit_column(column: Floats, may_root: bool) -> tuple[int, float, float]:
    column = column[np.isfinite(column)]
    if not len(column) or column.min() == column.max():
        return 0, 0.0, 0.0
    # A sentinel such as −9999 must not set the spread, unless the rest is constant.
    rank = len(column) // 200
    low, high = np.sort(column)[[rank, -1 - rank]]
    if low < high:
        column = np.clip(column, low, high)
    roots = 0
    while may_root and roots < 2:
        root = _root(column)
        if _skew(root) > _skew(column) - _SKEW_WORTH_A_ROOT:
            break
        column, roots = root, roots + 1
    return roots, float(column.mean()), float(column.std())


def _root(values: Floats) -> Floats:
    return np.copysign(np.sqrt(np.abs(values)), values)


def _skew(column: Floats) -> float:
    centred = column - column.mean()
    squares = centred * centred
    return float(abs(squares @ centred) / squares.sum() ** 1.5 * len(column) ** 0.5)
