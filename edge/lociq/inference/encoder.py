"""One stream of readings through a codebook."""

from copy import copy

import numpy as np

from lociq.common.arrays import Bins, Floats, Readings
from lociq.inference.backend import Backend
from lociq.inference.tables import lay_out
from lociq.protocol.codebook import Codebook


class Encoder:
    """Remembers each feature's last value, to stand in for a missing one: use one per stream.

    All methods take and return one row per reading.
    """

    def __init__(self, codebook: Codebook, backend: Backend) -> None:
        self.codebook = codebook
        self.backend = backend
        self.transform, self.cuts, self.scores = lay_out(codebook)
        self.carried = np.zeros(codebook.features)

    def fork(self) -> "Encoder":
        """An encoder for another stream, which shares this one's tables."""
        twin = copy(self)
        twin.carried = np.zeros_like(self.carried)
        return twin

    def rotate(self, rows: Readings) -> Floats:
        return self.backend.rotate(self.checked(rows), self.carried, self.transform)

    def cut(self, rotated: Floats) -> Bins:
        return self.backend.cut(np.ascontiguousarray(rotated, np.float64), self.cuts)

    def encode(self, rows: Readings) -> Bins:
        return self.cut(self.rotate(rows))

    def posteriors(self, bins: Bins) -> Floats:
        """With every value known."""
        return self.backend.posteriors(np.ascontiguousarray(bins, np.uint8), self.scores)

    def checked(self, rows: Readings) -> Readings:
        """Compiled kernels check no bounds, and compile anew for each layout of array."""
        if rows.shape[1:] != self.carried.shape:
            raise ValueError(f"expected rows of {len(self.carried)} features, got {rows.shape}")
        return np.ascontiguousarray(rows, np.float32)
