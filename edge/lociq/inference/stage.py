"""From rows to readings: hold and tick, then windows, then memory.

Training, replay and the agent all run this, and everything after it may count readings as time.
Rows that come once a period pass through unchanged.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from lociq.common.arrays import Floats, Ints, Readings
from lociq.inference import kernels_plain as fields
from lociq.inference.backend import Backend, load_backend
from lociq.inference.gaps import GAP_PERIODS, gap_s
from lociq.inference.windows import MOST_AHEAD, Windower
from lociq.protocol.part import DevicePart
from lociq.protocol.timing import Memory, Timing

MOST_TICKS = 4096
"""After so many readings of the same values nothing changes any more, so ticks pause until the next
row. A year of silence then costs no more than a day."""
_MEMORY_BITS = 30
_MOST_REDONE = 512
"""Readings after the one at which the user stops are made again."""
_LEAST_WAIT_S = 0.5
_READINGS_AT_ONCE = 1 << 14


class Batch(NamedTuple):
    values: Readings
    times: Floats
    """What each reading is dated to."""
    taken_at: Floats
    """When each could be taken: after its burst, or once its row was overdue."""


class Stream(NamedTuple):
    """A recording's readings from one silence to the next."""

    values: Readings
    times: Floats
    rows: Ints
    """The latest row in each reading."""
    end: int
    """The first row after the silence."""


class Hold:
    """One stream's held values. `kernels_plain` has the rules."""

    def __init__(
        self, timing: Timing, period_s: float, backend: Backend, most_ticks: int = MOST_TICKS
    ) -> None:
        self._kernel, self._width, self._period_s = backend.hold, len(timing.habits), period_s
        self.state = np.zeros(fields.STREAM_FIELDS + fields.COLUMN_FIELDS * self._width)
        self.state[[fields.PERIOD_S, fields.BURST_S]] = period_s, timing.burst_s
        self.state[[fields.MOST_TICKS, fields.ROW_AT]] = most_ticks, -math.inf
        self.columns[:, fields.HABIT], self.columns[:, fields.HOLD_S] = timing.habits, timing.hold_s
        self.columns[:, fields.IDLE_BELOW] = timing.idle_below or 0.0
        self.columns[:, [fields.VALUE, fields.EXPIRES_AT, fields.COUNTED_AT]] = -math.inf
        self.break_off()

    @property
    def columns(self) -> Floats:
        return self.state[fields.STREAM_FIELDS :].reshape(-1, fields.COLUMN_FIELDS)

    @property
    def wake_at(self) -> float:
        """Ticks are taken in ever larger batches, each a quarter of the silence so far."""
        due_at: float = self.state.item(fields.DUE_AT)
        if ticks := self.state.item(fields.TICKS):
            due_at += max(self._period_s * (ticks // 4), _LEAST_WAIT_S - self._period_s)
        return due_at

    def take(
        self, times: Floats, rows: Readings, until: float, most: int
    ) -> tuple[Readings, Floats, int]:
        if rows.shape != (len(times), self._width):  # compiled kernels check no bounds
            raise ValueError(f"expected rows of {self._width} columns, got {rows.shape}")
        times, rows = np.ascontiguousarray(times, float), np.ascontiguousarray(rows, np.float32)
        return self._kernel(times, rows, float(until), most, self.state)

    def break_off(self) -> None:
        self.state[[fields.DUE_AT, fields.SILENT_AT, fields.TICKS]] = math.inf, math.inf, 1

    def streams(self, times: Floats, rows: Readings) -> Iterator[Stream]:
        used, pieces = 0, list[tuple[Readings, Floats, Ints]]()
        while used < len(rows) or pieces:
            until = times.item(-1) + self.state.item(fields.BURST_S)
            values, marks, count = self.take(times[used:], rows[used:], until, _READINGS_AT_ONCE)
            pieces.append((values, marks[0], marks[2].astype(np.int64) + used - 1))
            used += count
            if len(values) < _READINGS_AT_ONCE:
                values, stamps, latest = map(np.concatenate, zip(*pieces, strict=True))
                seen = stamps <= self.state[fields.ROW_AT]  # later ticks were a wrong guess
                yield Stream(values[seen], stamps[seen], latest[seen], used)
                pieces = []
                self.break_off()


class Recall:
    """One stream's memory. Its state is whole numbers, so every back end gives the same bits."""

    def __init__(self, memory: Memory, backend: Backend) -> None:
        self._kernel, self._tables = backend.remember, _lay_out(memory)
        self.state = np.zeros((2 + 3 * len(memory.summaries), memory.bounds.shape[1]))

    def take(self, readings: Readings) -> Readings:
        """Each reading, followed by its summaries."""
        if readings.shape[1:] != self.state.shape[1:]:
            raise ValueError(f"expected {self.state.shape[1]} features, got {readings.shape}")
        return self._kernel(np.ascontiguousarray(readings, np.float32), *self._tables, self.state)


@lru_cache(64)
def _lay_out(memory: Memory) -> tuple[Floats, Ints]:
    """Each feature's bounds and its step, a power of two; and the summaries."""
    bounds = memory.bounds.astype(np.float64)
    step = np.ldexp(1.0, np.frexp(np.abs(bounds).max(axis=0))[1] - _MEMORY_BITS)
    return np.vstack([bounds, step]), memory.table.astype(np.int64)


class Stage:
    """One stream. Its user may stop at any reading: `lookahead`, and then `advance` that far."""

    def __init__(self, part: DevicePart, backend: Backend, horizon: int = 0) -> None:
        """`horizon` is the held readings after which something else may still happen."""
        self._part, self._hold, self._windower, self._recall = part, None, None, None
        self.silent_at = math.inf
        """When the input will have been silent for too long."""
        self._row_at = -math.inf
        self._silence_s = gap_s(part.period_s)
        self._row_s = part.period_s / (part.window_rows or 1)
        if part.timing:
            most_ticks = max(MOST_TICKS, 2 * horizon) * (part.window_rows or 1)
            self._hold = Hold(part.timing, self._row_s, backend, most_ticks)
        if part.window_rows:
            self._windower = Windower(part.window_rows, len(part.columns), part.window_bands)
        if part.memory:
            self._recall = Recall(part.memory, backend)

    @property
    def wake_at(self) -> float:
        return self._hold.wake_at if self._hold else math.inf

    @property
    def ended_at(self) -> float:
        """Of an input that has gone silent: until when its last row stood."""
        if not self._hold:
            return min(self._row_at + self._row_s, self.silent_at)
        state = self._hold.state
        if state[fields.STALE_AFTER_S]:
            return self.silent_at
        step_s = min(state.item(fields.STEP_S), (self.silent_at - self._row_at) / GAP_PERIODS)
        return self._row_at + step_s

    def set_stale_after(self, seconds: float | None) -> None:
        self._silence_s = seconds or gap_s(self._part.period_s)
        if self._hold:
            self._hold.state[fields.STALE_AFTER_S] = seconds or 0.0

    def lookahead(self, times: Floats, rows: Readings, until: float, most: int) -> Batch:
        """Up to `most` readings from these rows and the time up to `until`, before any silence."""
        if self._hold or self._recall:
            most = min(most, _MOST_REDONE)
        if self._hold:
            self._hold_before = self._hold.state.copy()
            most_rows = min(most, MOST_AHEAD) * self._part.window_rows or most
            values, marks, count = self._hold.take(times, rows, until, most_rows)
            stamps, taken_at = marks[0], marks[1]
            self._ends_on_reading = len(values) == most_rows
        else:
            count = len(rows) if self._windower else min(len(rows), most)
            if count > 1 and times.item(count - 1) >= times.item(0) + self._silence_s:
                late = np.flatnonzero(times[1:count] >= times[: count - 1] + self._silence_s)
                count = late.item(0) + 1 if len(late) else count
            values = rows[:count]
            stamps = taken_at = times[:count]
        self._given = times, rows, until, values, count
        if self._windower:
            values, self._window_ends = self._windower.lookahead(values, most)
            stamps, taken_at = stamps[self._window_ends - 1], taken_at[self._window_ends - 1]
        if self._recall:
            self._recall_before = self._recall.state.copy(), values
            values = self._recall.take(values)
        return Batch(values, stamps, taken_at)

    def advance(self, readings: int | None) -> int:
        """Take so many readings of the last batch, or for None all of it. Return the rows used."""
        times, rows, until, held, used = self._given
        del self._given
        if self._recall and readings is not None:
            self._recall.state, values = self._recall_before
            self._recall.take(values[:readings])
        count = readings
        if self._windower:
            if ends := self._window_ends[:readings].tolist():
                count = ends[-1]
            self._windower.advance(held[:count])
        if self._hold:
            if count is not None and not (count == len(held) and self._ends_on_reading):
                self._hold.state = self._hold_before
                used = self._hold.take(times, rows, until, count)[2]
            self._row_at = self._hold.state.item(fields.ROW_AT)
            self.silent_at = self._hold.state.item(fields.SILENT_AT)
        elif used := used if count is None else count:
            self._row_at = times.item(used - 1)
            self.silent_at = self._row_at + self._silence_s
        return used

    def break_off(self) -> None:
        """After a silence, what came before says nothing of the present."""
        self.silent_at = math.inf
        if self._hold:
            self._hold.break_off()
        if self._windower:
            self._windower.discard()
        if self._recall:
            self._recall.state.fill(0.0)

    def take_over(self, previous: "Stage", readings: Readings) -> Readings:
        """From another model's stage, whose latest `readings` these are, in this one's columns.

        Return them with this one's summaries.
        """
        self._windower, self._row_at = previous._windower, previous._row_at
        self.silent_at = self._row_at + self._silence_s
        if self._hold and previous._hold and previous._part.columns == self._part.columns:
            learned = slice(fields.DUE_AT, fields.STREAM_FIELDS)
            self._hold.state[learned] = previous._hold.state[learned]
            self._hold.columns[:, fields.VALUE :] = previous._hold.columns[:, fields.VALUE :]
            self.silent_at = previous.silent_at
        elif self._hold and not self._windower:
            self._hold.take(np.array([self._row_at]), readings[-1:], math.inf, 1)
            self.silent_at = self._hold.state.item(fields.SILENT_AT)
        return self._recall.take(readings) if self._recall else readings


def stream_starts(part: DevicePart, times: Floats, rows: Readings) -> Ints:
    """The rows of a recording that follow a silence, in which its device counts as switched off."""
    if not part.timing:
        return np.flatnonzero(times[1:] >= times[:-1] + gap_s(part.period_s)) + 1
    hold = Hold(part.timing, part.period_s, load_backend(), most_ticks=0)
    return np.array([stream.end for stream in hold.streams(times, rows)][:-1], np.int64)
