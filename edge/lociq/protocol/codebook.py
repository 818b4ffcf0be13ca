"""The numbers that turn a reading into bins, and bins into evidence.

Everything after the first rounding is an integer below 2**53, so sums are exact in any order:
NumPy, BLAS, Numba and C agree to the bit on every processor.
"""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lociq.common.bundle import Arrays
from lociq.common.errors import MalformedError

STEPS_PER_NAT = 64
IMPOSSIBLE = -32 * STEPS_PER_NAT
"""The log-likelihood of a bin that cannot occur."""
ALARM_WEIGHT = 10.0
"""The class weight of an alarm, where the user gives none."""
INPUT_LIMIT = float(1 << 23)
STEPS_PER_SPREAD = 4096
"""The trainer sets each gain so that one standard deviation is this many steps."""

MAX_FEATURES = 4096
MAX_AXES = 512
MAX_COMPONENTS = 256
MAX_CLASSES = 255
MAX_TABLE_CELLS = 1 << 21


@dataclass(frozen=True, eq=False)
class Codebook:
    """A transform, bins and naive Bayes tables, for d features, k components and C classes.

    1. Scale: take `roots` signed square roots of each value, then z = rint((x − center) · gain),
       clipped to ±INPUT_LIMIT. A missing value repeats the feature's last z, at first 0.
    2. Rotate: y = z @ projection.
    3. Bin: component j sums `cut_step` over those of its cuts where y[cut_axis] > cut_at.
       Steps of 1 along one axis make ordinary bins; steps of 1, 2, 4 … over several make a grid.
    4. Score: log_prior + Σ_j log_likelihood[j, bin j], in 1/STEPS_PER_NAT.

    The most informative components come first, as `pull` asks for them in that order.
    """

    roots: NDArray[np.uint8]  # (d,)
    center: NDArray[np.float32]  # (d,)
    gain: NDArray[np.float32]  # (d,)
    projection: NDArray[np.int16]  # (d, axes)
    cut_count: NDArray[np.uint8]  # (k,): the cuts stand component by component
    cut_axis: NDArray[np.uint16]  # (cuts,)
    cut_at: NDArray[np.float32]  # (cuts,)
    cut_step: NDArray[np.uint8]  # (cuts,)
    log_likelihood: NDArray[np.int16]  # (k, bins, C): log p(bin | class); bins is a power of two
    log_prior: NDArray[np.int16]  # (C,)
    class_weight: NDArray[np.float32]  # (C,): what it costs to miss a reading of the class

    def __post_init__(self) -> None:
        if not (self._shapes_agree() and self._values_are_valid()):
            raise MalformedError("a model whose arrays do not fit together")

    @property
    def features(self) -> int:
        return len(self.center)

    @property
    def components(self) -> int:
        return len(self.cut_count)

    @property
    def classes(self) -> int:
        return len(self.log_prior)

    @property
    def value_bits(self) -> int:
        """The size of a value, and so the length of a boolean vector (L)."""
        return int(self.log_likelihood.shape[1] - 1).bit_length()

    @property
    def cut_starts(self) -> NDArray[np.intp]:
        """Where each component's cuts begin."""
        return np.cumsum(self.cut_count, dtype=np.intp) - self.cut_count

    def to_arrays(self, prefix: str = "") -> Arrays:
        return {prefix + field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Arrays, prefix: str = "") -> Self:
        return cls(**{field.name: arrays[prefix + field.name] for field in fields(cls)})

    def _shapes_agree(self) -> bool:
        if self.projection.ndim != 2 or self.log_likelihood.ndim != 3:
            return False
        (d, axes), (k, bins, c) = self.projection.shape, self.log_likelihood.shape
        cuts = self.cut_axis.size
        layout: list[tuple[NDArray[Any], type, tuple[int, ...]]] = [
            (self.roots, np.uint8, (d,)),
            (self.center, np.float32, (d,)),
            (self.gain, np.float32, (d,)),
            (self.projection, np.int16, (d, axes)),
            (self.cut_count, np.uint8, (k,)),
            (self.cut_axis, np.uint16, (cuts,)),
            (self.cut_at, np.float32, (cuts,)),
            (self.cut_step, np.uint8, (cuts,)),
            (self.log_likelihood, np.int16, (k, bins, c)),
            (self.log_prior, np.int16, (c,)),
            (self.class_weight, np.float32, (c,)),
        ]
        return (
            all(array.dtype == dtype and array.shape == shape for array, dtype, shape in layout)
            and 1 <= d <= MAX_FEATURES
            and 1 <= axes <= MAX_AXES
            and 1 <= k <= MAX_COMPONENTS
            and 1 <= c <= MAX_CLASSES
            and bins in (2, 4, 8, 16, 32, 64, 128, 256)
            and k * bins * c <= MAX_TABLE_CELLS
        )

    def _values_are_valid(self) -> bool:
        if self.cut_count.min() < 1 or self.cut_count.sum() != self.cut_axis.size:
            return False
        top_bins = np.add.reduceat(self.cut_step.astype(np.int64), self.cut_starts)
        floats = (self.center, self.gain, self.cut_at, self.class_weight)
        return bool(
            all(np.isfinite(array).all() for array in floats)
            and self.roots.max() <= 2
            and self.cut_axis.max() < self.projection.shape[1]
            and top_bins.max() < self.log_likelihood.shape[1]
            and IMPOSSIBLE <= self.log_likelihood.min() <= self.log_likelihood.max() <= 0
            and self.class_weight.min() > 0
        )
