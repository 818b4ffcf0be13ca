"""The search for a subject's readings at some times. A group's is done when each role's is."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from lociq.common.arrays import Floats, Readings
from lociq.fleet.events import Label
from lociq.fleet.layout import Layout

READINGS_PER_LABEL = 16
"""Readings within one interval are much alike, so more of them would cost more than they teach."""
READINGS_PER_NEW_STATE = 64
"""They are all that a model will know of that state."""


@dataclass(eq=False)
class Search:
    subject: str
    wanted: Floats
    done: Callable[[Floats, Readings, float], None]
    """Is told the times and the readings, of which there may be none, and the time."""
    label: Label | None = None
    """None for an audit."""
    found: dict[str, tuple[Floats, Readings]] = field(default_factory=dict)
    """By role, one for each wanted time. A time is NaN where the device has no such reading."""
    asked: int = 0

    @staticmethod
    def times_of(label: Label, period_s: float, most: int) -> Floats:
        """The middles of equal stretches, since a person's start and end are rough."""
        count = int(min((label.end - label.start) / period_s + 1, most))
        shares = (np.arange(count) + 0.5) / count
        return label.start + shares * (label.end - label.start)

    def take(self, role: str, times: Floats, values: Readings, slack_s: float) -> None:
        """Pick from readings, which may answer other searches too."""
        if not len(times):
            times, values = np.full(1, np.inf), np.zeros((1, values.shape[1]), np.float32)
        nearest = np.abs(times - self.wanted[:, None]).argmin(axis=1)
        near = np.abs(times[nearest] - self.wanted) <= slack_s
        self.found[role] = np.where(near, times[nearest], np.nan), values[nearest]

    def leave_out(self, start: float, end: float) -> None:
        kept = (self.wanted < start) | (self.wanted > end)
        self.wanted = self.wanted[kept]
        self.found = {role: (at[kept], rows[kept]) for role, (at, rows) in self.found.items()}

    def result(self, layout: Layout) -> tuple[Floats, Readings]:
        """The readings of which every role has its part, each once."""
        rows = np.empty((len(self.wanted), len(layout.features)), np.float32)
        for role, columns in layout.columns.items():
            rows[:, columns] = self.found[role][1]
        times = np.max([at for at, _ in self.found.values()], axis=0)
        whole = np.flatnonzero(np.isfinite(times))
        times, first = np.unique(times[whole], return_index=True)
        return times, rows[whole[first]]
