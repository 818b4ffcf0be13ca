"""What every learner can do. `lociq.learn.learners` names them, and loads a packed one."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from lociq.common.arrays import Floats, Ints, Readings
from lociq.common.bundle import Arrays, Format
from lociq.learn.space import FeatureSpace

FORMAT = Format("learner", b"LQLN", version=1, max_bytes=256 << 20)


class Learner(ABC):
    """A classifier that learns from a stream, in order, and is deterministic.

    All that it learns lies in attributes that are arrays, or named tuples of arrays, whose shapes
    are fixed when it is made. That bounds its memory, and is all there is to save.
    """

    name: ClassVar[str]
    forgets: ClassVar[bool] = True
    """Whether a long run of one label can wash out what it was primed with."""

    def __init__(self, space: FeatureSpace) -> None:
        self.space = space
        self._last_tick = np.zeros(())

    def predict(self, rows: Readings) -> Floats:
        """Each class's probability, one row per reading."""
        return self._predict(self._checked(rows))

    def prime(self, rows: Readings, labels: Ints) -> None:
        """Start from a sample of the training rows, whose order means nothing."""
        rows, labels = self._checked(rows), self._checked_labels(labels, len(rows))
        order = np.random.default_rng(0).permutation(len(rows))
        self._prime(rows[order], labels[order])

    def learn(self, rows: Readings, labels: Ints, ticks: Floats | None = None) -> None:
        """`ticks` is when each row was read, in reading periods; by default one after another."""
        rows, labels = self._checked(rows), self._checked_labels(labels, len(rows))
        if len(rows):
            ticks = self._last_tick + np.arange(1.0, len(rows) + 1) if ticks is None else ticks
            self._last_tick[...] = ticks[-1]
            self._learn(rows, labels, ticks)

    def pack(self) -> bytes:
        meta = {"name": self.name, "classes": self.space.classes}
        return FORMAT.pack(meta, self.space.to_arrays() | self.state())

    def state(self) -> Arrays:
        """The arrays themselves, not copies."""
        return dict(_arrays("", vars(self)))

    @abstractmethod
    def _predict(self, rows: Readings) -> Floats: ...

    @abstractmethod
    def _learn(self, rows: Readings, labels: Ints, ticks: Floats) -> None: ...

    def _prime(self, rows: Readings, labels: Ints) -> None:
        self._learn(rows, labels, np.zeros(len(rows)))

    def _checked(self, rows: Readings) -> Readings:
        """Compiled kernels check no bounds, and compile anew for each layout of array."""
        if rows.ndim != 2 or rows.shape[1] != self.space.features:
            raise ValueError(f"expected rows of {self.space.features} features, got {rows.shape}")
        return np.require(rows, np.float32, ["C", "W"])

    def _checked_labels(self, labels: Ints, count: int) -> Ints:
        if labels.shape != (count,) or ((labels < 0) | (labels >= self.space.classes)).any():
            raise ValueError(f"expected {count} labels from 0 to {self.space.classes - 1}")
        return np.require(labels, np.int64, ["C", "W"])


def runs(count: int, filled: int, size: int) -> Iterator[slice]:
    """Cut `count` rows wherever a chunk of `size` rows, which holds `filled` already, is full."""
    for end in range(size - filled, count + size, size):
        yield slice(max(end - size, 0), min(end, count))


def _arrays(prefix: str, attributes: dict[str, Any]) -> Iterator[tuple[str, NDArray[Any]]]:
    for name, value in attributes.items():
        if isinstance(value, np.ndarray):
            yield prefix + name.lstrip("_"), value
        elif hasattr(value, "_asdict"):
            yield from _arrays(f"{prefix}{name.lstrip('_')}.", value._asdict())
