"""The columns whose latest values the central wants, beside the state."""

from collections.abc import Sequence

import numpy as np

from lociq.common.arrays import Floats, Readings
from lociq.protocol.frames import ColumnValue, Values
from lociq.protocol.terms import WatchedColumn


class ValueTracker:
    def __init__(self, watched: Sequence[WatchedColumn] = ()) -> None:
        self.names = tuple(column.name for column in watched)
        self.has_moved = False
        """Some value is a step or more from what the central has, which earns a packet."""
        self._steps = np.array([column.step or np.inf for column in watched])
        self._latest, self._told = np.full((2, len(watched)), np.nan)
        self._read_at, self._told_at = np.full((2, len(watched)), -np.inf)

    def rows_until_move(self, rows: Readings) -> int:
        """How many rows to take so as to end on the first that earns a packet."""
        moved = self._moved(rows).any(axis=1)
        return int(moved.argmax()) + 1 if moved.any() and not self.has_moved else len(rows)

    def observe(self, times: Floats, rows: Readings) -> None:
        present = np.isfinite(rows)
        last = len(rows) - 1 - present[::-1].argmax(axis=0)
        columns = np.flatnonzero(present.any(axis=0))
        self._latest[columns] = rows[last[columns], columns]
        self._read_at[columns] = times[last[columns]]
        self.has_moved = bool(self._moved(self._latest).any())

    def frame(self, now: float, changed_only: bool) -> Values | None:
        """The values that were read since they were last told."""
        fresh = self._read_at > self._told_at
        if changed_only:
            fresh &= self._latest != self._told
        values = tuple(
            ColumnValue(n, max(round(now - self._read_at[n]), 0), float(self._latest[n]))
            for n in np.flatnonzero(fresh).tolist()
        )
        return Values(values) if values else None

    def mark_sent(self, frame: Values) -> None:
        sent = [value.watched for value in frame.values]
        self._told[sent], self._told_at[sent] = self._latest[sent], self._read_at[sent]
        self.has_moved = False

    def forget_told(self) -> None:
        self._told[:], self._told_at[:] = np.nan, -np.inf

    def _moved(self, values: Floats | Readings) -> np.ndarray:
        """A value that was never told has moved, if it has a step."""
        near = np.abs(values - self._told) < self._steps
        return np.asarray(np.isfinite(values) & np.isfinite(self._steps) & ~near)
