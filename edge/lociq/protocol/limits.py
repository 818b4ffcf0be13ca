"""What sound and familiar input looks like, as the trainer measured it. See docs/checks.md."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.typing import NDArray

from lociq.common.bundle import Arrays
from lociq.common.errors import MalformedError
from lociq.protocol.codebook import MAX_CLASSES

NEVER = 1 << 26
"""A limit on a number of readings that turns its check off."""
TOLERATED_IMPORTANCE = 1000
"""A device decides without failed features as long as their importance adds up to no more."""
COEFFICIENT_STEPS = 1024
PROTOTYPE_UNIT = 128
"""Prototypes are stored coarsely, in units of this many steps of a scaled value."""
MAX_RELATED = 128

_Layout = dict[str, tuple[type, tuple[int, ...]]]


@dataclass(frozen=True, eq=False)
class _Table:
    """A dataclass of arrays, which a bundle holds under one prefix."""

    def to_arrays(self, prefix: str) -> Arrays:
        return {prefix + field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Arrays, prefix: str) -> Self | None:
        if not any(name.startswith(prefix) for name in arrays):
            return None
        return cls(**{field.name: arrays[prefix + field.name] for field in fields(cls)})

    def _has_layout(self, layout: _Layout) -> bool:
        arrays = self.to_arrays("")
        return all(
            arrays[name].dtype == dtype
            and arrays[name].shape == shape
            and not np.isnan(arrays[name]).any()
            for name, (dtype, shape) in layout.items()
        )


@dataclass(frozen=True, eq=False)
class SensorLimits(_Table):
    """By feature: what marks a sensor as failed."""

    low: NDArray[np.float32]
    high: NDArray[np.float32]
    """A value outside `low` and `high` is no measurement."""
    missing_readings: NDArray[np.int32]
    """A feature has failed once this many readings in a row lack it."""
    intermittent: NDArray[np.bool_]
    """The feature comes and goes, so a stream's first reading may lack it."""
    still_readings: NDArray[np.int32]
    """A feature has failed once it has repeated its value this many times."""
    rest_low: NDArray[np.float32]
    rest_high: NDArray[np.float32]
    rest_readings: NDArray[np.int32]
    """Replaces `still_readings` between `rest_low` and `rest_high`, as for light at night."""
    companion: NDArray[np.uint16]
    companion_readings: NDArray[np.int32]
    """Replaces either, if it is less, for readings in which the feature `companion` changes."""
    importance: NDArray[np.uint16]
    zeros_are_faulty: NDArray[np.bool_]  # ()
    """Whether a reading of nothing but zeros is no measurement."""

    def __post_init__(self) -> None:
        shape = (self.low.size,)
        counts = ("missing_readings", "still_readings", "rest_readings", "companion_readings")
        layout: _Layout = {
            **dict.fromkeys(("low", "high", "rest_low", "rest_high"), (np.float32, shape)),
            **dict.fromkeys(counts, (np.int32, shape)),
            "intermittent": (np.bool_, shape),
            "companion": (np.uint16, shape),
            "importance": (np.uint16, shape),
            "zeros_are_faulty": (np.bool_, ()),
        }
        arrays = self.to_arrays("")
        if not (
            self._has_layout(layout)
            and all(((arrays[name] >= 1) & (arrays[name] <= NEVER)).all() for name in counts)
            and (self.companion < self.features).all()
        ):
            raise MalformedError("a model whose input checks are damaged")

    @property
    def features(self) -> int:
        return len(self.low)


@dataclass(frozen=True, eq=False)
class NoveltyLimits(_Table):
    """What marks readings as unfamiliar, for d features of which m are related, and K prototypes.

    Each value is scaled as in `Codebook`, without roots. That gives d *levels*, and the m
    *residuals* are what the related features leave unexplained of each other. The 3 (d + m) + 1
    *signals* are those numbers, their negatives, their absolute steps since the last reading, and
    the distance to the nearest prototype. Each signal's excess over its `limit` is added up, and
    the readings are unfamiliar while some sum stands at its `threshold`.
    """

    center: NDArray[np.float32]  # (d,)
    gain: NDArray[np.float32]  # (d,)
    related: NDArray[np.uint16]  # (m,)
    coefficients: NDArray[np.int16]  # (m, m): residuals = levels[related] @ coefficients
    prototype_center: NDArray[np.int16]  # (d, K)
    prototype_spread: NDArray[np.uint16]  # (d, K)
    weight: NDArray[np.uint8]  # (d,): each feature's share in the distance
    limit: NDArray[np.float32]  # (signals,)
    threshold: NDArray[np.float32]  # (signals,)

    def __post_init__(self) -> None:
        d, m = self.center.size, self.related.size
        prototypes, signals = (d, self.prototype_center.size // max(d, 1)), (3 * (d + m) + 1,)
        layout: _Layout = {
            "center": (np.float32, (d,)),
            "gain": (np.float32, (d,)),
            "related": (np.uint16, (m,)),
            "coefficients": (np.int16, (m, m)),
            "prototype_center": (np.int16, prototypes),
            "prototype_spread": (np.uint16, prototypes),
            "weight": (np.uint8, (d,)),
            "limit": (np.float32, signals),
            "threshold": (np.float32, signals),
        }
        if not (
            self._has_layout(layout)
            and m <= MAX_RELATED
            and 1 <= prototypes[1] <= MAX_CLASSES
            and (self.related < d).all()
            and self.prototype_spread.all()
            and (self.threshold > 0).all()
            and all(np.isfinite(array).all() for array in (self.center, self.gain, self.threshold))
        ):
            raise MalformedError("a model whose test for unfamiliar readings is damaged")

    @property
    def features(self) -> int:
        return len(self.center)
