"""What every input yields."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lociq.common.arrays import Mask, Readings
from lociq.parsing.names import named_like
from lociq.parsing.selection import word_column

Reject = Callable[[str, str], None]
"""Takes text that could not be read, and the reason."""


@dataclass(frozen=True, slots=True)
class Block:
    """Readings of one source that arrived together, and that have the same columns."""

    names: tuple[str, ...]
    values: NDArray[np.floating[Any]]
    """One row for each reading. A value that was not sent is NaN; one that failed, infinite."""
    words: Mapping[str, str] = field(default_factory=dict)
    """The cells of text, the source and the label among them. They hold for every row."""
    times: Sequence[str] = ()
    """The input's own time of each row, as it was written."""
    time_name: str = ""
    period_s: float | None = None
    """The time from row to row, where the input samples at a fixed rate; 0 if that is unknown."""
    source: str = ""
    """The machine that the rows come from, as the input spells it. Empty unless it is a site's."""
    available: bool | None = None
    """In a block without rows: the source can no longer be heard, or it is back."""
    problem: str = ""
    """Why the source is not available."""

    @classmethod
    def of(cls, values: Mapping[str, float]) -> Self:
        return cls(tuple(values), np.array([list(values.values())], np.float64))

    @classmethod
    def of_availability(cls, source: str, problem: str = "") -> Self:
        return cls((), np.empty((0, 0)), source=source, available=not problem, problem=problem)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns of `rows`, which `lociq.parsing.selection` matches to a model's."""
        if not self.words:
            return self.names
        return self.names + tuple(word_column(*cell) for cell in self.words.items())

    @property
    def rows(self) -> Readings:
        if self.values.dtype == np.float32 and not self.words:
            return self.values
        rows = np.ones((len(self), len(self.names) + len(self.words)), np.float32)
        with np.errstate(over="ignore"):
            rows[:, : len(self.names)] = self.values
        return rows

    def word_named(self, patterns: Sequence[str]) -> str:
        """The name of such a cell of text, as of the source or the label, or else nothing."""
        names = list(self.words)
        return "" if (at := named_like(names, patterns)) is None else names[at]

    def take(self, rows: slice | Mask) -> Self:
        times = self.times
        if times:
            times = times[rows] if isinstance(rows, slice) else np.array(times)[rows].tolist()
        return replace(self, values=self.values[rows], times=times)
