"""The columns that the central watches: their latest values, and their figures over each run."""

import numpy as np

from lociq.agent.journal import ColumnFigures
from lociq.agent.ring import Ring
from lociq.common.arrays import Floats, Readings
from lociq.protocol.frames import ColumnValue, Values
from lociq.protocol.terms import Terms


class ValueTracker:
    def __init__(self, terms: Terms) -> None:
        self.names: tuple[str, ...] = ()
        self.has_moved = False
        """Some value is a step or more from what the central has, which earns a packet."""
        self.has_crossed = False
        """The same for a threshold, behind which an alert is waiting."""
        self.is_due = False
        self._latest, self._told, self._read_at = np.zeros((3, 0))
        self._is_fresh = np.zeros(0, bool)
        self.follow(terms)

    def follow(self, terms: Terms) -> None:
        """What the central has been told still counts, unless it watches other columns."""
        if self.names != (names := tuple(column.name for column in terms.watched)):
            self.names, self.is_due = names, False
            self._latest, self._told = np.full((2, len(names)), np.nan)
            self._read_at, self._is_fresh = np.full(len(names), -np.inf), np.zeros(len(names), bool)
        self._steps = np.array([column.step or np.inf for column in terms.watched])
        thresholds = [each for each in terms.thresholds if each.watched < len(names)]
        self._limited = [threshold.watched for threshold in thresholds]
        self._low, self._high = np.array([(t.low, t.high) for t in thresholds]).reshape(-1, 2).T
        self._compare()

    def rows_until_news(self, rows: Readings) -> int:
        """How many rows to take so as to end on the first that earns a packet."""
        news = np.zeros(len(rows), bool) if self.has_moved else self._moved(rows).any(axis=1)
        if self._limited and not self.has_crossed:
            news |= self._crossed(rows).any(axis=1)
        return int(news.argmax()) + 1 if news.any() else len(rows)

    def observe(self, times: Floats, rows: Readings) -> None:
        present = np.isfinite(rows)
        last = len(rows) - 1 - present[::-1].argmax(axis=0)
        columns = np.flatnonzero(present.any(axis=0))
        self._latest[columns] = rows[last[columns], columns]
        self._read_at[columns], self._is_fresh[columns] = times[last[columns]], True
        self._compare()

    def refresh(self) -> None:
        """Once in a heartbeat, values go even if they have not changed."""
        self.is_due = bool(self._is_fresh.any())

    def frame(self, now: float) -> Values | None:
        """The values that were read since they were last told."""
        fresh = self._is_fresh if self.is_due else self._is_fresh & (self._latest != self._told)
        values = tuple(
            ColumnValue(n, max(round(now - self._read_at[n]), 0), float(self._latest[n]))
            for n in np.flatnonzero(fresh).tolist()
        )
        return Values(values) if values else None

    def mark_sent(self, frame: Values) -> None:
        sent = [value.watched for value in frame.values]
        self._told[sent], self._is_fresh[sent] = self._latest[sent], False
        self.is_due = False
        self._compare()

    def forget_told(self) -> None:
        self._told[:], self._is_fresh = np.nan, np.isfinite(self._latest)

    def tell_again(self) -> None:
        """In a packet of their own, if none goes anyway."""
        self.forget_told()
        self._compare()

    def _compare(self) -> None:
        self.has_moved = bool(self._moved(self._latest).any())
        self.has_crossed = bool(self._limited and self._crossed(self._latest).any())

    def _moved(self, values: Floats | Readings) -> np.ndarray:
        """A value that was never told has moved, whatever its step."""
        near = np.abs(values - self._told) < self._steps
        return np.asarray(np.isfinite(values) & ~near)

    def _crossed(self, values: Floats | Readings) -> np.ndarray:
        values, told = values[..., self._limited], self._told[self._limited]
        rose, fell = values > self._high, values < self._low
        return np.asarray((rose & ~(told > self._high)) | (fell & ~(told < self._low)))


class RunMeter:
    """Each column's mean, peak and integral over a run. A value holds until the next is read.

    A change is dated back to its start, so the latest rows are kept apart from the sums. Rows that
    no longer fit are summed, and count towards the run in which they were read.
    """

    def __init__(self, names: tuple[str, ...], ring_bytes: int) -> None:
        self._names, self._ring = names, Ring(len(names), ring_bytes)
        self._most_rows, self._unsummed_rows = ring_bytes // (4 * len(names) + 8), 0
        self._held = np.full(len(names), np.nan)
        self._summed_until = -np.inf
        self._seconds, self._integral, self._peak = np.zeros((3, len(names)))
        self._peak -= np.inf
        self._saw_start = np.zeros(len(names), bool)
        """A column that was not watched when the run began has no figures for it."""

    def take_over(self, former: "RunMeter", now: float) -> None:
        """Go on with the present run, in the columns that both have."""
        former._sum_until(now)
        self._summed_until = former._summed_until
        kept = [name for name in self._names if name in former._names]
        new, old = ([each._names.index(name) for name in kept] for each in (self, former))
        for own, theirs in zip(self._sums, former._sums, strict=True):
            own[new] = theirs[old]

    @property
    def _sums(self) -> tuple[np.ndarray, ...]:
        return self._seconds, self._integral, self._peak, self._held, self._saw_start

    def observe(self, times: Floats, rows: Readings) -> None:
        for start in range(0, len(rows), step := self._most_rows // 2):
            if self._unsummed_rows + len(rows[start : start + step]) > self._most_rows:
                self._sum_until(self._ring.latest(step)[0].item(0))
            self._ring.add(times[start : start + step], rows[start : start + step])
            self._unsummed_rows += len(rows[start : start + step])

    def end_run(self, at: float) -> list[ColumnFigures]:
        self._sum_until(at)
        self._seconds[~self._saw_start], self._saw_start[:] = 0, True
        sums = zip(
            self._seconds.tolist(), self._peak.tolist(), self._integral.tolist(), strict=True
        )
        figures = [
            (name, integral / seconds, peak, min(max(integral, -3e38), 3e38))  # within a float32
            for name, (seconds, peak, integral) in zip(self._names, sums, strict=True)
            if seconds
        ]
        self._seconds[:], self._integral[:], self._peak[:] = 0, 0, -np.inf
        return figures

    def _sum_until(self, until: float) -> None:
        times, rows = self._ring.latest(self._unsummed_rows)
        count = int(times.searchsorted(until, "right"))
        values = np.vstack([self._held, rows[:count]])
        latest = np.where(np.isfinite(values), np.arange(count + 1)[:, None], 0)
        values = np.take_along_axis(values, np.maximum.accumulate(latest), axis=0)
        until = max(until, self._summed_until)
        edges = np.maximum([self._summed_until, *times[:count], until], self._summed_until)
        spans = np.where(np.isfinite(values), np.nan_to_num(np.diff(edges))[:, None], 0)
        self._seconds += spans.sum(axis=0)
        self._integral += (np.nan_to_num(values) * spans).sum(axis=0)
        self._peak = np.maximum(self._peak, np.where(spans > 0, values, -np.inf).max(axis=0))
        self._held, self._summed_until = values[-1], until
        self._unsummed_rows = len(times) - count
