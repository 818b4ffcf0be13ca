"""States over time, kept as their changes alone. A year's silence then costs what a second does."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lociq.common.arrays import Floats, Ints

NO_STATE = -1

Moments = NDArray[np.complex128]
"""A source's number as the real part, and a time as the imaginary. NumPy sorts and searches complex
numbers in that order, so one call serves a whole fleet."""


def moments(source: ArrayLike, times_s: ArrayLike) -> Moments:
    return np.asarray(np.asarray(source) + 1j * np.asarray(times_s), np.complex128)


class StateSeries(NamedTuple):
    """Each state holds from its start until its source's next."""

    starts: Moments
    states: Ints
    confidences: Floats

    @classmethod
    def of(
        cls,
        starts: Moments,
        states: ArrayLike,
        confidences: ArrayLike = 1.0,
        ends: Moments | None = None,
    ) -> Self:
        """Entries may come in any order, and of several for one moment the last stands.

        From each of `ends` until the next entry there is no state, at a confidence of 0.
        """
        ends = starts[:0] if ends is None else ends
        codes = np.append(states, np.full(len(ends), NO_STATE)).astype(np.int64)
        levels = np.append(np.broadcast_to(confidences, len(starts)), np.zeros(len(ends)))
        starts = np.append(starts, ends)
        order = np.argsort(starts, kind="stable")
        order = order[np.diff(starts[order], append=np.nan) != 0]
        codes, levels = codes[order], levels[order]
        is_news = np.ones(len(order), bool)
        is_news[1:] = np.any([np.diff(x) != 0 for x in (starts[order].real, codes, levels)], axis=0)
        return cls(starts[order][is_news], codes[is_news], levels[is_news])

    def at(self, when: Moments) -> tuple[Ints, Floats]:
        """The state and its confidence at each moment. Before a source's first there is none."""
        latest = self.starts.searchsorted(when, side="right") - 1
        latest[np.append(self.starts.real, -1)[latest] != when.real] = -1
        return np.append(self.states, NO_STATE)[latest], np.append(self.confidences, 0)[latest]
