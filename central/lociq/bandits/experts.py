"""Experts, and the readings that they judge."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from lociq.bandits.contexts import Point
from lociq.common.arrays import Floats, Readings

_TIME_BITS = 43


class Prediction(NamedTuple):
    state: int
    probabilities: Floats

    @property
    def confidence(self) -> float:
        return float(self.probabilities[self.state])


@dataclass(frozen=True, eq=False)
class Expert:
    name: str
    posteriors: Callable[[Readings], Floats]
    version: str = ""
    """What was learnt of an expert is kept over a restart only if this and its name are."""
    class_weight: Floats | float = 1.0

    def predict(self, values: Readings) -> Prediction:
        probabilities = self.posteriors(values[None])[0]
        return Prediction(int((probabilities * self.class_weight).argmax()), probabilities)


@dataclass(eq=False, slots=True)
class Case:
    """One reading of a device or a group, and what has been said of it so far."""

    subject: str
    time_s: float
    values: Readings
    point: Point
    predictions: dict[str, Prediction] = field(default_factory=dict)
    advice: list[int] = field(default_factory=list)
    """What Hedge was told."""
    label: int | None = None

    @property
    def tag(self) -> int:
        return _tag(self.subject, self.time_s)

    def prediction_of(self, expert: Expert) -> Prediction:
        if expert.name not in self.predictions:
            self.predictions[expert.name] = expert.predict(self.values)
        return self.predictions[expert.name]


def tags_between(subject: str, start_s: float, end_s: float) -> range:
    return range(_tag(subject, start_s), _tag(subject, end_s) + 1)


def _tag(subject: str, time_s: float) -> int:
    """A reading's name in 63 bits: a hash of its subject, then its time in milliseconds."""
    time_ms = int(min(max(time_s * 1000, 0), (1 << _TIME_BITS) - 1))
    return zlib.crc32(subject.encode()) >> 12 << _TIME_BITS | time_ms
