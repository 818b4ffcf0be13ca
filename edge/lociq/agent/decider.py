"""What a device knows by itself: the condition of its input, and its own decision.

Nothing here depends on the link or on the budget.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lociq.agent.pipeline import CATCH_UP_READINGS, Pipeline, Scanned
from lociq.agent.ring import RING_BYTES, Ring
from lociq.common.arrays import Floats, Readings
from lociq.inference.backend import Backend
from lociq.inference.calibration import Calibration
from lociq.inference.gaps import MIN_GAP_S, gap_s
from lociq.parsing.selection import absent, measurements, select
from lociq.protocol import frames
from lociq.protocol.codebook import MAX_FEATURES
from lociq.protocol.conditions import SILENT, ColumnFault, Condition, InputVerdict, Reason
from lociq.protocol.packets import MAX_PIECE_BYTES, max_fetch
from lociq.protocol.part import DevicePart
from lociq.protocol.terms import Terms

Columns = tuple[str, ...]


class Decision(NamedTuple):
    state: str
    confidence: float


class Decider:
    def __init__(
        self,
        backend: Backend,
        onnx_fault: Callable[[], str | None],
        stale_after_s: float | None,
        ring_bytes: int = RING_BYTES,
    ) -> None:
        self.pipeline: Pipeline | None = None
        self.verdict = SILENT
        self.decision: Decision | None = None
        """None unless the verdict allows a state."""
        self.since = -math.inf
        """When the present decision, or the lack of one, began."""
        self.silent_at = math.inf
        """When the input will have been silent for too long."""
        self.columns: Columns = ()
        """The measurements that the input has had so far."""
        self._backend, self._onnx_fault, self._stale_after_s = backend, onnx_fault, stale_after_s
        self._last_columns: Columns = ()
        self._has_model_columns = True
        self._ring_bytes = ring_bytes
        self._unmodelled = Ring(0, 0)
        self._read_at = -math.inf

    @property
    def wake_at(self) -> float:
        """The next moment at which there is work without a row."""
        return self.silent_at

    def tick(self, now: float) -> Scanned:
        """Work up to `now`, or to the first event. Call again while `wake_at <= now`."""
        if now < self.silent_at:
            return Scanned(0, 0, False)
        self.since = self.silent_at
        self.go_silent()
        return Scanned(0, 0, True)

    def set_available(self, available: bool, now: float) -> None:
        """What the input's source says of itself. Call `tick` next."""
        if not available and self.verdict != SILENT:
            self.silent_at = now

    @property
    def ring(self) -> Ring:
        """The model's features or, without a model, `columns`."""
        return self.pipeline.ring if self.pipeline else self._unmodelled

    @property
    def gap_s(self) -> float:
        return gap_s(self.pipeline.part.period_s) if self.pipeline else MIN_GAP_S

    def start(self, part: DevicePart, terms: Terms, calibration: Calibration | None) -> None:
        previous = self.pipeline
        self.pipeline = Pipeline(
            part, terms, calibration, self._backend, self._onnx_fault, self._ring_bytes
        )
        self._last_columns = ()
        if previous:
            self.pipeline.take_over(previous)
        elif self.silent_at < math.inf:
            times, rows = self._unmodelled.latest(CATCH_UP_READINGS * max(part.window_rows, 1))
            rows = select(part.columns, self.columns, rows)
            while len(rows):
                used = self.pipeline.scan(times, rows, len(rows)).rows
                times, rows = times[used:], rows[used:]
        self._unmodelled = Ring(0, 0)
        self.conclude()

    def note_columns(self, columns: Columns) -> None:
        if columns == self._last_columns:
            return
        self._last_columns = columns
        if self.pipeline:
            wanted = self.pipeline.part.columns
            self._has_model_columns = len(absent(wanted, columns)) < len(wanted)
        grown = tuple(dict.fromkeys(self.columns + measurements(columns)))
        if (
            len(grown) <= MAX_FEATURES
            and sum(len(n.encode()) + 2 for n in grown) <= MAX_PIECE_BYTES
        ):
            self.columns = grown

    def scan(self, times: Floats, rows: Readings, columns: Columns, most_readings: int) -> Scanned:
        self.note_columns(columns)
        if not self.pipeline:
            scanned = self._keep(times, select(self.columns, columns, rows))
        elif self._has_model_columns:
            rows = select(self.pipeline.part.columns, columns, rows)
            scanned = self.pipeline.scan(times, rows, most_readings)
            self._read_at = times.item(scanned.rows - 1)
            if scanned.eventful or (scanned.readings and self.verdict == SILENT):
                self.conclude()
        else:  # such as a message of a battery's level alone; it is no reading
            self.silent_at = min(self.silent_at, times[0] + (self._stale_after_s or self.gap_s))
            return Scanned(len(rows), 0, False)
        self.silent_at = times.item(scanned.rows - 1) + (self._stale_after_s or self.gap_s)
        return scanned

    def go_silent(self) -> None:
        self.verdict, self.decision, self.silent_at = SILENT, None, math.inf
        if self.pipeline:
            self.pipeline.break_off()
            if not self._has_model_columns:
                count = len(self.pipeline.part.columns)
                faults = tuple(ColumnFault(column, Reason.MISSING) for column in range(count))
                self.verdict = InputVerdict(Condition.UNSOUND, faults)

    def conclude(self) -> None:
        assert self.pipeline
        verdict, decided = self.pipeline.monitor.verdict, self.pipeline.policy.decide()
        before = self.decision and self.decision.state, self.verdict.condition.has_state
        self.verdict, self.decision = verdict, None
        if verdict.condition.has_state:
            if decided:
                self.decision = Decision(self.pipeline.part.classes[decided[0]], decided[1])
            else:
                self.verdict = SILENT
        if before != (self.decision and self.decision.state, self.verdict.condition.has_state):
            self.since = self._read_at

    def fetch(self, asked: frames.Fetch, now: float) -> frames.Fetched:
        ages_s = np.array(asked.ages_ms[: max_fetch(self.ring.features)]) / 1000
        times, rows = self.ring.nearest(now - ages_s, self.gap_s if self.pipeline else math.inf)
        ages_ms = tuple(max(round(1000 * (now - at)), 0) for at in times)
        return frames.Fetched(asked.request, ages_ms, rows.astype("<f4").tobytes())

    def _keep(self, times: Floats, rows: Readings) -> Scanned:
        """Without a model, readings are kept for the central to sample."""
        if self._unmodelled.features != len(self.columns):
            kept_times, kept = self._unmodelled.between(-math.inf, math.inf)
            self._unmodelled = Ring(len(self.columns), self._ring_bytes)
            added = (0, len(self.columns) - kept.shape[1])
            self._unmodelled.add(kept_times, np.pad(kept, ((0, 0), added), constant_values=np.nan))
        self._unmodelled.add(times, rows)
        was_silent, self.verdict = self.verdict == SILENT, InputVerdict()
        return Scanned(len(rows), len(rows), was_silent)
