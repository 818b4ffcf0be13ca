"""How a model turns rows into readings: what it holds, and what it remembers."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from lociq.common.bundle import Arrays
from lociq.common.errors import MalformedError

SUMMARY_KINDS = ("mean", "roughness", "peak", "octave", "rising")
MAX_SUMMARIES = 16
MAX_SPAN = 10


class Habit(IntEnum):
    """When a column is sent, and so what its silence means."""

    REGULAR = 0
    """On a schedule. Silence means that the sensor has failed."""
    ON_CHANGE = 1
    """Silence means that the value is the same."""
    EITHER = 2
    """Regular in training, where it often repeated itself. A device whose input skips steps and
    never repeats takes it to be sent on change."""
    UNKNOWN = 3
    """There was no training. It is held, until the device has seen it come regularly."""


@dataclass(frozen=True)
class Timing:
    """Of a model whose rows need not come once a period."""

    habits: tuple[Habit, ...]
    hold_s: tuple[float, ...]
    """By column: for how long a regular column's value stands."""
    burst_s: float = 0.0
    """Rows that come within this time of the first make one reading."""
    idle_below: tuple[float, ...] = ()
    """By column, for `EITHER`: a load below this is idle, when a plug may send nothing for days."""

    def __post_init__(self) -> None:
        widths = {len(self.habits), len(self.hold_s), len(self.idle_below or self.habits)}
        if len(widths) > 1 or not all(0 <= s < math.inf for s in (*self.hold_s, self.burst_s)):
            raise MalformedError("a model whose timing is damaged")

    @property
    def is_optional(self) -> bool:
        """An agent that ignores it still decides rightly on input like training's."""
        return set(self.habits) == {Habit.EITHER}

    def only(self, columns: list[int]) -> Self:
        def own(values: tuple[Any, ...]) -> tuple[Any, ...]:
            return values and tuple(values[column] for column in columns)

        return type(self)(own(self.habits), own(self.hold_s), self.burst_s, own(self.idle_below))

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        habits, hold_s = map(Habit, content["habits"]), map(float, content["hold_s"])
        idle_below = tuple(map(float, content.get("idle_below", ())))
        return cls(tuple(habits), tuple(hold_s), float(content["burst_s"]), idle_below)


class Summary(NamedTuple):
    """One number about a feature's recent past, which fades over 2^`span` readings.

    `roughness` is the mean absolute step, and `rising` the mean sign of the steps. `peak` jumps to
    each higher value, and falls as the mean does. `octave` is the mean absolute difference between
    the means over 2^`octave` readings and half as many: how much the signal swings at that pace.
    """

    kind: str
    span: int
    octave: int = 0

    def __str__(self) -> str:
        kind = f"octave{self.octave}_" if self.kind == "octave" else self.kind
        return f"{kind}{1 << self.span}"


@dataclass(frozen=True, eq=False)
class Memory:
    """What follows a reading's base features: the first summary of each, then the second."""

    summaries: tuple[Summary, ...]
    bounds: NDArray[np.float32]
    """Two rows, by feature. A value outside them is a glitch, and is not remembered."""

    def __post_init__(self) -> None:
        if not (
            1 <= len(self.summaries) <= MAX_SUMMARIES
            and all(
                kind in SUMMARY_KINDS
                and 1 <= span <= MAX_SPAN
                and (kind == "octave") <= octave <= MAX_SPAN
                for kind, span, octave in self.summaries
            )
            and self.bounds.dtype == np.float32
            and self.bounds.shape == (2, self.bounds.size // 2)
            and np.isfinite(self.bounds).all()
        ):
            raise MalformedError("a model whose memory is damaged")

    @property
    def table(self) -> NDArray[np.uint8]:
        """A row for each summary: its kind's number, its span and its octave."""
        rows = [(SUMMARY_KINDS.index(kind), *rest) for kind, *rest in self.summaries]
        return np.array(rows, np.uint8)

    def names(self, features: tuple[str, ...]) -> tuple[str, ...]:
        return features + tuple(f"{name}_{each}" for each in self.summaries for name in features)

    def to_arrays(self) -> Arrays:
        return {"memory.summaries": self.table, "memory.bounds": self.bounds}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self | None:
        if "memory.summaries" not in arrays:
            return None
        rows = arrays["memory.summaries"].astype(np.uint8).tolist()
        summaries = tuple(Summary(SUMMARY_KINDS[kind], span, octave) for kind, span, octave in rows)
        return cls(summaries, arrays["memory.bounds"])
