"""The labelled readings that the central keeps, so that it can learn anew without some of them."""

from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from lociq.common.arrays import Floats, Ints, Mask, Readings
from lociq.common.bundle import Arrays

MAX_READINGS, MAX_BYTES = 5000, 8 << 20


class LabelledBatch(NamedTuple):
    """One label, with its readings."""

    subject: str
    start: float
    end: float
    state: int
    arrived_at: float
    times: Floats
    rows: Readings

    @property
    def labels(self) -> Ints:
        return np.full(len(self.rows), self.state)

    @property
    def votes(self) -> float:
        """What it weighs as evidence. The readings of one interval are far from independent."""
        return float(np.sqrt(len(self.rows)))

    def within(self, start: float, end: float) -> Mask:
        """A reading may lie a little outside its label's times, and still goes with the label."""
        if start <= self.start and self.end <= end:
            return np.ones(len(self.times), np.bool_)
        return (start <= self.times) & (self.times <= end)

    def only(self, kept: Mask) -> "LabelledBatch":
        return self._replace(times=self.times[kept], rows=self.rows[kept])


class Ledger:
    """The latest batches, in the order of their arrival."""

    def __init__(self, features: int, period_s: float) -> None:
        self.batches: deque[LabelledBatch] = deque()
        self.total = 0
        """Of all batches ever added."""
        self._features, self._slack_s = features, period_s / 2
        self._limit, self._readings = min(MAX_READINGS, MAX_BYTES // (4 * features)), 0
        self._last_s: dict[str, float] = {}
        """No batch of the subject reaches beyond this, so most labels need no search."""

    def add(self, batch: LabelledBatch) -> None:
        self.batches.append(batch)
        self.total += 1
        self._readings += len(batch.rows)
        last_s = max(batch.end, batch.times[-1], self._last_s.get(batch.subject, -np.inf))
        self._last_s[batch.subject] = last_s
        while self._readings > self._limit:
            self._readings -= len(self.batches.popleft().rows)

    def withdraw(self, subject: str, start: float, end: float) -> bool:
        """Return whether any reading went. A time given by hand may miss by a little."""
        return self.overrule(subject, start, end, None) or self.overrule(
            subject, start - self._slack_s, end + self._slack_s, None
        )

    def overrule(self, subject: str, start: float, end: float, state: int | None) -> bool:
        """Drop the readings between those times that have another state. Return whether any did."""
        near = self._near(subject, start, end)
        return self._drop({i: old.within(start, end) for i, old in near if old.state != state})

    def reconcile(self, batch: LabelledBatch) -> tuple[LabelledBatch, bool]:
        """Return the batch's new readings, and whether it has corrected an earlier one's."""
        new = np.ones(len(batch.rows), np.bool_)
        corrected: dict[int, Mask] = {}
        for index, old in self._near(batch.subject, batch.times[0], batch.times[-1]):
            same = np.abs(old.times[:, None] - batch.times) < self._slack_s
            same &= (old.rows.view(np.uint32)[:, None] == batch.rows.view(np.uint32)).all(axis=2)
            if old.state == batch.state:
                new &= ~same.any(axis=0)
            else:
                corrected[index] = np.asarray(same.any(axis=1))
        return batch.only(new), self._drop(corrected)

    def latest(self, count: int) -> list[LabelledBatch]:
        return list(self.batches)[len(self.batches) - min(count, len(self.batches)) :]

    def pack(self) -> tuple[dict[str, Any], Arrays]:
        heads = [[*batch[:5], len(batch.rows)] for batch in self.batches]
        times = np.concatenate([np.empty(0), *(batch.times for batch in self.batches)])
        rows = rows_of(self.batches, self._features)
        return {"lessons": heads, "total": self.total}, {"times": times, "rows": rows}

    def restore(self, meta: dict[str, Any], arrays: Arrays) -> None:
        first = 0
        for subject, start, end, state, arrived_at, count in meta["lessons"]:
            times, rows = (arrays[name][first : first + count] for name in ("times", "rows"))
            self.add(LabelledBatch(subject, start, end, state, arrived_at, times, rows))
            first += count
        self.total = meta["total"]

    def _near(self, subject: str, start: float, end: float) -> list[tuple[int, LabelledBatch]]:
        start, end = start - self._slack_s, end + self._slack_s
        if start > self._last_s.get(subject, -np.inf):
            return []
        return [
            (index, old)
            for index, old in enumerate(self.batches)
            if old.subject == subject
            and min(old.start, old.times[0]) <= end
            and max(old.end, old.times[-1]) >= start
        ]

    def _drop(self, dropped: dict[int, Mask]) -> bool:
        before = self._readings
        for index in sorted(dropped, reverse=True):
            self._readings -= int(dropped[index].sum())
            self.batches[index] = self.batches[index].only(~dropped[index])
            if dropped[index].all():
                del self.batches[index]
        return self._readings < before


def rows_of(batches: Iterable[LabelledBatch], features: int) -> Readings:
    return np.concatenate([np.empty((0, features), np.float32), *(each.rows for each in batches)])
