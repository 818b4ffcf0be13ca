"""The labelled readings that the central keeps, so that it can learn anew without some of them."""

from collections import deque
from collections.abc import Iterable
from itertools import islice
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


class LabelledReadings:
    """The latest batches, in the order of their arrival. A batch's `state` indexes `classes`."""

    def __init__(self, features: tuple[str, ...], classes: Iterable[str], period_s: float) -> None:
        self.features = features
        self.classes = list(classes)
        """The model's, and then the names that only labels have."""
        self.batches: deque[LabelledBatch] = deque()
        self.total = 0
        """Of all batches ever added."""
        self.corrections = 0
        """Rises whenever a reading loses its label. No learner can unlearn it, so they restart."""
        self._slack_s = period_s / 2
        self._limit, self._readings = min(MAX_READINGS, MAX_BYTES // (4 * len(features))), 0
        self._last_s: dict[str, float] = {}
        """No batch of the subject reaches beyond this, so most labels need no search."""

    def index_of(self, name: str) -> int:
        if name not in self.classes:
            self.classes.append(name)
        return self.classes.index(name)

    def put_first(self, classes: Iterable[str]) -> None:
        """Number the classes as a new model does."""
        before, self.classes = self.classes, list(classes)
        self.batches = deque(
            batch._replace(state=self.index_of(before[batch.state])) for batch in self.batches
        )

    def add(self, batch: LabelledBatch) -> LabelledBatch:
        """Return the batch with only its new readings. It corrects other labels of the same."""
        new = np.ones(len(batch.rows), np.bool_)
        corrected: dict[int, Mask] = {}
        for index, old in self._near(batch.subject, batch.times[0], batch.times[-1]):
            same = np.abs(old.times[:, None] - batch.times) < self._slack_s
            same &= (old.rows.view(np.uint32)[:, None] == batch.rows.view(np.uint32)).all(axis=2)
            if old.state == batch.state:
                new &= ~same.any(axis=0)
            else:
                corrected[index] = np.asarray(same.any(axis=1))
        self._drop(corrected)
        batch = batch.only(new)
        if len(batch.rows):
            self._append(batch)
        return batch

    def overrule(self, subject: str, start: float, end: float, state: int | None) -> None:
        """Drop the readings between those times that have another state."""
        near = self._near(subject, start, end)
        self._drop({i: old.within(start, end) for i, old in near if old.state != state})

    def latest(self, count: int, classes: int) -> list[LabelledBatch]:
        """Of those whose state is among the first so many classes."""
        known = (batch for batch in reversed(self.batches) if batch.state < classes)
        return list(islice(known, count))[::-1]

    def pack(self) -> tuple[dict[str, Any], Arrays]:
        meta = {
            "features": self.features,
            "classes": self.classes,
            "batches": [[*batch[:5], len(batch.rows)] for batch in self.batches],
            "total": self.total,
            "corrections": self.corrections,
        }
        times = np.concatenate([np.empty(0), *(batch.times for batch in self.batches)])
        return meta, {"times": times, "rows": rows_of(self.batches, len(self.features))}

    def restore(self, meta: dict[str, Any], arrays: Arrays) -> None:
        """Readings of other features are of no use, and are left out."""
        if tuple(meta["features"]) != self.features:
            return
        first = 0
        for subject, start, end, saved_state, arrived_at, count in meta["batches"]:
            times, rows = (arrays[name][first : first + count] for name in ("times", "rows"))
            state = self.index_of(meta["classes"][saved_state])
            self._append(LabelledBatch(subject, start, end, state, arrived_at, times, rows))
            first += count
        self.total, self.corrections = meta["total"], meta["corrections"]

    def _append(self, batch: LabelledBatch) -> None:
        self.batches.append(batch)
        self.total += 1
        self._readings += len(batch.rows)
        last_s = max(batch.end, batch.times[-1], self._last_s.get(batch.subject, -np.inf))
        self._last_s[batch.subject] = last_s
        while self._readings > self._limit:
            self._readings -= len(self.batches.popleft().rows)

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

    def _drop(self, dropped: dict[int, Mask]) -> None:
        before = self._readings
        for index in sorted(dropped, reverse=True):
            self._readings -= int(dropped[index].sum())
            self.batches[index] = self.batches[index].only(~dropped[index])
            if dropped[index].all():
                del self.batches[index]
        self.corrections += self._readings < before


def rows_of(batches: Iterable[LabelledBatch], features: int) -> Readings:
    return np.concatenate([np.empty((0, features), np.float32), *(each.rows for each in batches)])
