"""The feature space that learners share: how to scale a reading, and how to bin it."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from lociq.common.arrays import Bins, Floats, Readings
from lociq.common.bundle import Arrays
from lociq.common.errors import LociqError
from lociq.model.scaling import rooted

BINS = 16
MAX_CELLS = 1 << 15
"""The limit on features × classes, which sets the size of a tree's node."""
_MAX_SCALED = 1000.0  # so that one absurd value cannot overflow a sum of squares


@dataclass(frozen=True, eq=False)
class FeatureSpace:
    classes: int
    roots: NDArray[np.uint8]
    """Signed square roots to take of each feature first, as in a codebook."""
    center: Floats
    spread: Floats
    edges: NDArray[np.float32]
    """(features, BINS − 1) quantiles, in the readings' own units."""

    @classmethod
    def of(cls, sample: Readings, classes: int, roots: NDArray[np.uint8] | None = None) -> Self:
        """The space that suits `sample`, which needs no labels."""
        features = sample.shape[1]
        if features * classes > MAX_CELLS:
            raise LociqError(
                f"{features} features times {classes} classes is over the learners' limit of "
                f"{MAX_CELLS}; train with fewer columns"
            )
        roots = np.zeros(features, np.uint8) if roots is None else roots
        values = np.where(np.isfinite(sample), sample, np.nan).astype(np.float64)
        roots_taken = rooted(values.copy(), roots)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # an empty column
            center, spread = np.nanmean(roots_taken, axis=0), np.nanstd(roots_taken, axis=0)
            edges = np.nanquantile(values, np.arange(1, BINS) / BINS, axis=0).T
        varies = spread > 1e-6 * np.abs(center)
        return cls(
            classes,
            roots,
            np.nan_to_num(center),
            np.where(varies, spread, np.fmax(np.abs(center), 1.0)),
            np.ascontiguousarray(np.nan_to_num(edges), np.float32),
        )

    @property
    def features(self) -> int:
        return len(self.center)

    def scaled(self, rows: Readings) -> Floats:
        """In standard deviations from the sample's mean. A missing value is the mean."""
        scaled = (rooted(rows.astype(np.float64), self.roots) - self.center) / self.spread
        scaled[~np.isfinite(scaled)] = 0.0
        return np.clip(scaled, -_MAX_SCALED, _MAX_SCALED, out=scaled)

    def binned(self, rows: Readings) -> Bins:
        """A missing value falls in the middle bin."""
        known = np.where(np.isfinite(rows), rows, self.edges[:, BINS // 2 - 1])
        return np.asarray((known[..., None] > self.edges).sum(axis=2, dtype=np.uint8))

    def to_arrays(self) -> Arrays:
        return {f"space.{k}": getattr(self, k) for k in ("roots", "center", "spread", "edges")}

    @classmethod
    def from_arrays(cls, classes: int, arrays: Arrays) -> Self:
        return cls(classes, *(arrays[f"space.{k}"] for k in ("roots", "center", "spread", "edges")))
