"""What sound and familiar input looks like, as the trainer measured it. See docs/checks.md."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from lociq.common.arrays import Floats
from lociq.common.bundle import Arrays
from lociq.common.errors import MalformedError
from lociq.protocol.codebook import MAX_CLASSES, STEPS_PER_SPREAD, Codebook

NEVER = 1 << 26
"""A limit on a number of readings that turns its check off."""
TOLERATED_IMPORTANCE = 1000
"""A device decides without failed features as long as their importance adds up to no more."""
COEFFICIENT_STEPS = 1024
PROTOTYPE_UNIT = 128
"""Prototypes are stored coarsely, in units of this many steps of a scaled value."""
MAX_RELATED = 128
AT_REST, ANYWHERE = 1, 2
"""Between `rest_low` and `rest_high`, or at any value."""
_UNLEARNED_MISSING_READINGS = 30
"""More than a trained limit usually is, since a column may be one that comes and goes."""

_Layout = dict[str, tuple[type, tuple[int, ...]]]


@dataclass(frozen=True, eq=False)
class _Table:
    """A dataclass of arrays, which a bundle holds under one prefix."""

    def to_arrays(self, prefix: str) -> Arrays:
        return {prefix + field.name: getattr(self, field.name) for field in fields(self)}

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
    """A feature has also failed once `companion` has changed this many times without it."""
    companion_rise: NDArray[np.float32]
    """Or once `companion` has risen by so much without it; fallen, if negative. May be infinite."""
    rests: NDArray[np.uint8]  # (classes, d), or (1, d) for all classes alike
    """Where a feature may repeat its value for any length of time: `AT_REST` or `ANYWHERE`."""
    split: NDArray[np.float32]
    longest_low: NDArray[np.int32]
    longest_high: NDArray[np.int32]
    """The most readings in a row that training had below `split`, and above it."""
    importance: NDArray[np.uint16]
    zeros_are_faulty: NDArray[np.bool_]  # ()
    """Whether a reading of nothing but zeros is no measurement."""

    def __post_init__(self) -> None:
        shape = (self.low.size,)
        values = ("low", "high", "rest_low", "rest_high", "companion_rise", "split")
        counts = ["missing_readings", "still_readings", "rest_readings", "companion_readings"]
        counts += ["longest_low", "longest_high"]
        layout: _Layout = {
            **dict.fromkeys(values, (np.float32, shape)),
            **dict.fromkeys(counts, (np.int32, shape)),
            "rests": (np.uint8, (max(len(self.rests), 1), *shape)),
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
            and self.companion_rise.all()
        ):
            raise MalformedError("a model whose input checks are damaged")

    @property
    def features(self) -> int:
        return len(self.low)

    @classmethod
    def missing_only(cls, features: int) -> Self:
        """For a model that was not trained. Every feature is needed, and may have any value."""
        never, infinite = np.full(features, NEVER, np.int32), np.full(features, np.inf, np.float32)
        return cls(
            low=-infinite,
            high=infinite,
            missing_readings=np.full(features, _UNLEARNED_MISSING_READINGS, np.int32),
            intermittent=np.zeros(features, bool),
            still_readings=never,
            rest_low=infinite,
            rest_high=infinite,
            rest_readings=never,
            companion=np.arange(features, dtype=np.uint16),
            companion_readings=never,
            companion_rise=infinite,
            rests=np.zeros((1, features), np.uint8),
            split=infinite,
            longest_low=never,
            longest_high=never,
            importance=np.full(features, TOLERATED_IMPORTANCE + 1, np.uint16),
            zeros_are_faulty=np.array(False),
        )

    @classmethod
    def load(cls, arrays: Arrays, prefix: str, codebook: Codebook, columns: int) -> Self:
        """A check whose arrays an earlier release did not store is off."""
        stored = _under(prefix, arrays, cls) or _estimated(codebook, columns)
        return replace(cls.missing_only(stored["low"].size), **stored)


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

    @classmethod
    def from_arrays(cls, arrays: Arrays, prefix: str) -> Self | None:
        stored = _under(prefix, arrays, cls)
        return cls(**stored) if stored else None


def unscaled(codebook: Codebook, scaled: Floats | float) -> Floats:
    """The values that the codebook scales to `scaled`. An unused feature gives its centre."""
    values = codebook.center + scaled / np.where(codebook.gain, codebook.gain, np.inf).astype(float)
    for depth in range(codebook.roots.max()):
        values = np.where(codebook.roots > depth, values * np.abs(values), values)
    return np.asarray(values)


def _under(prefix: str, arrays: Arrays, table: type[_Table]) -> Arrays:
    names = [field.name for field in fields(table)]
    return {name: arrays[prefix + name] for name in names if prefix + name in arrays}


def _estimated(codebook: Codebook, columns: int) -> Arrays:
    """The first release stored no limits. Its codebook tells each feature's mean and spread, and
    which features the cuts depend on."""
    used = codebook.gain != 0
    loadings = np.abs(codebook.projection[:, codebook.cut_axis].astype(np.int64)) * used[:, None]
    shares = loadings**2 / np.maximum((loadings**2).sum(axis=0), 1)
    # A rare class may lie many spreads out. The cuts that depend most on a feature reach that far.
    main = (shares > 0) & (shares >= shares.max(axis=1, keepdims=True) / 2)
    reach = (main * np.abs(codebook.cut_at) / np.maximum(loadings, 1)).max(axis=1)
    usual = np.maximum(reach, 3 * STEPS_PER_SPREAD)
    low, high = np.sort([unscaled(codebook, -usual), unscaled(codebook, usual)], axis=0)
    # The spread leaves out rare values, so a steady feature's margin is a share of its mean.
    margin = np.maximum(2 * (high - low), 0.75 * np.abs(unscaled(codebook, 0)))
    margin[~used] = np.inf
    importance = np.rint(shares * TOLERATED_IMPORTANCE / 0.02).mean(axis=1)  # 2% may fail
    # With a mean 6 spreads from 0, at most 3% of training was zeros, by Cantelli's inequality.
    # And a machine that is off may zero a few columns, but among 16 is a temperature or noise.
    has_offset = np.abs(codebook.center.astype(float) * codebook.gain).max() > 6 * STEPS_PER_SPREAD
    with np.errstate(over="ignore"):
        return {
            "low": (low - margin).astype(np.float32),
            "high": (high + margin).astype(np.float32),
            "missing_readings": np.where(used, _UNLEARNED_MISSING_READINGS, NEVER).astype(np.int32),
            "intermittent": ~used,
            "importance": np.ceil(importance).astype(np.uint16),
            "zeros_are_faulty": np.array((has_offset and len(used) > 1) or columns >= 16),
        }
