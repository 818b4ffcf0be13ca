"""What a device knows by itself: the condition of its input, and its own decision.

Nothing here depends on the link or on the budget.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lociq.agent.pipeline import CATCH_UP_READINGS, DeviceSetup, Pipeline, Scanned
from lociq.agent.ring import RING_BYTES, Ring
from lociq.common.arrays import Floats, Readings
from lociq.inference.backend import Backend
from lociq.inference.gaps import MIN_GAP_S, gap_s
from lociq.parsing.selection import absent, measurements, select
from lociq.protocol import frames
from lociq.protocol.codebook import MAX_FEATURES
from lociq.protocol.conditions import SILENT, ColumnFault, Condition, InputVerdict, Reason
from lociq.protocol.packets import MAX_PIECE_BYTES, max_fetch
from lociq.protocol.part import DevicePart
from lociq.protocol.terms import Terms

Columns = tuple[str, ...]
_NO_RING = Ring(0, 0)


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
        """When the present decision, or the lack of one, began. It never goes back."""
        self.columns: Columns = ()
        """The measurements that the input has had so far."""
        self.wake_at = math.inf
        """The next moment at which there is work without a row."""
        self._setup = DeviceSetup(backend, onnx_fault, ring_bytes)
        self._stale_after_s = stale_after_s
        self._silent_at = math.inf
        self._last_columns: Columns = ()
        self._has_model_columns = self._is_available = True
        self._unmodelled = _NO_RING

    @property
    def state(self) -> str | int:
        """As the journal has it."""
        if self.decision:
            return self.decision.state
        is_unfamiliar = self.verdict.condition == Condition.UNFAMILIAR
        return frames.UNFAMILIAR if is_unfamiliar else frames.NO_INPUT

    @property
    def ring(self) -> Ring:
        """The model's features or, without a model, `columns`."""
        return self.pipeline.ring if self.pipeline else self._unmodelled

    @property
    def gap_s(self) -> float:
        return gap_s(self.pipeline.part.period_s) if self.pipeline else MIN_GAP_S

    def start(
        self, part: DevicePart, terms: Terms, calibration: bytes, now: float = -math.inf
    ) -> None:
        """`calibration` is the blob of the central's `Calibrate`, or empty."""
        previous, unmodelled = self.pipeline, self._unmodelled
        self.pipeline = pipeline = Pipeline(part, terms, calibration, self._setup)
        self._last_columns, self._unmodelled = (), _NO_RING
        self._set_stale_after()
        if previous:
            pipeline.take_over(previous)
        else:
            times, rows = unmodelled.latest(CATCH_UP_READINGS * max(part.window_rows, 1))
            rows = select(part.columns, self.columns, rows) if len(rows) else rows
            while len(rows):
                scanned = pipeline.scan(times, rows, times.item(-1))
                if not (scanned.rows or scanned.readings or scanned.eventful):
                    pipeline.break_off()
                times, rows = times[scanned.rows :], rows[scanned.rows :]
        if pipeline.stage.silent_at <= now or (self.verdict == SILENT and not self._is_available):
            pipeline.break_off()
        self._silent_at, pipeline.at = pipeline.stage.silent_at, max(pipeline.at, now)
        self.conclude(now)

    def drop_model(self, now: float) -> None:
        self.pipeline = None
        self.stop(now)

    def stop(self, now: float) -> None:
        """The input has ended, and there is no state from `now` on."""
        if self._set(SILENT, None):
            self.since = max(self.since, now)
        self._silent_at = self.wake_at = math.inf
        if self.pipeline:
            self.pipeline.break_off()

    def set_available(self, available: bool, now: float) -> None:
        """What the input's source says of itself. Call `tick` next."""
        self._is_available = available
        self._set_stale_after()
        if not available:
            self._silent_at = min(self._silent_at, now)
            self.wake_at = min(self.wake_at, now)

    def _set_stale_after(self) -> None:
        """Rows from a source that calls itself unavailable are read, and are not held for long."""
        if self.pipeline:
            unavailable_s = None if self._is_available else self.gap_s
            self.pipeline.stage.set_stale_after(self._stale_after_s or unavailable_s)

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

    def scan(self, times: Floats, rows: Readings, columns: Columns) -> Scanned:
        """Take rows up to the first event. The next call must begin with the rest."""
        if times.item(0) >= self._silent_at:
            return self.tick(times.item(0))
        self.note_columns(columns)
        if self.pipeline and self._has_model_columns:
            rows = select(self.pipeline.part.columns, columns, rows)
            scanned = self.pipeline.scan(times, rows, times.item(-1))
            self._silent_at = self.pipeline.stage.silent_at
            return self._concluded(scanned)
        now = times.item(-1)
        silent_at = now + (self._stale_after_s or self.gap_s)
        if not self.pipeline:
            self._silent_at = self.wake_at = silent_at
            return self._keep(times, select(self.columns, columns, rows))
        if self.verdict == SILENT:  # a message of a battery's level alone is no reading
            self._silent_at = min(self._silent_at, silent_at)
        return self._concluded(Scanned(len(rows), 0, False, now))

    def tick(self, now: float) -> Scanned:
        """Work up to `now`, or to the first event. Call again while `wake_at <= now`."""
        pipeline, silent_at, readings = self.pipeline, self._silent_at, 0
        if pipeline:
            scanned = self._concluded(pipeline.tick(min(now, silent_at)))
            if scanned.eventful:
                return scanned
            readings = scanned.readings
        if now < silent_at:
            return Scanned(0, readings, False, now)
        has_timed_out = pipeline and pipeline.stage.silent_at == silent_at
        self.stop(pipeline.stage.ended_at if pipeline and has_timed_out else silent_at)
        if pipeline and not self._has_model_columns:
            count = len(pipeline.part.columns)
            faults = tuple(ColumnFault(column, Reason.MISSING) for column in range(count))
            self.verdict = InputVerdict(Condition.UNSOUND, faults)
        return Scanned(0, readings, True, silent_at)

    def conclude(self, earliest: float = -math.inf) -> None:
        """Take the pipeline's verdict and decision. A change is dated no earlier than given."""
        pipeline = self.pipeline
        assert pipeline
        verdict, decided, decision = pipeline.monitor.verdict, pipeline.policy.decide(), None
        if verdict.condition.has_state:
            if decided:
                decision = Decision(pipeline.part.classes[decided[0]], decided[1])
            else:
                verdict = SILENT
        is_dated = decision and self.verdict.condition != Condition.UNFAMILIAR
        if self._set(verdict, decision):
            began_at = pipeline.began_at if is_dated else self.ring.time_back(1, 0.0)
            self.since = max(self.since, began_at, earliest)
        self.wake_at = min(self._silent_at, pipeline.wake_at)

    def _concluded(self, scanned: Scanned) -> Scanned:
        assert self.pipeline
        if scanned.eventful or (scanned.readings and self.verdict == SILENT):
            self.conclude()
        else:
            self.wake_at = min(self._silent_at, self.pipeline.wake_at)
        return scanned

    def _set(self, verdict: InputVerdict, decision: Decision | None) -> bool:
        """Return whether that is a change for the history."""
        before, self.verdict, self.decision = self.state, verdict, decision
        return self.state != before

    def fetch(self, asked: frames.Fetch, now: float) -> frames.Fetched:
        ages_s = np.array(asked.ages_ms[: max_fetch(self.ring.features)]) / 1000
        times, rows = self.ring.nearest(now - ages_s, self.gap_s if self.pipeline else math.inf)
        ages_ms = tuple(max(round(1000 * (now - at)), 0) for at in times)
        return frames.Fetched(asked.request, ages_ms, rows.astype("<f4").tobytes())

    def _keep(self, times: Floats, rows: Readings) -> Scanned:
        """Without a model, readings are kept for the central to sample."""
        if self._unmodelled is _NO_RING or self._unmodelled.features != len(self.columns):
            kept_times, kept = self._unmodelled.between(-math.inf, math.inf)
            self._unmodelled = Ring(len(self.columns), self._setup.ring_bytes)
            added = (0, len(self.columns) - kept.shape[1])
            self._unmodelled.add(kept_times, np.pad(kept, ((0, 0), added), constant_values=np.nan))
        self._unmodelled.add(times, rows)
        was_silent, self.verdict = self.verdict == SILENT, InputVerdict()
        return Scanned(len(rows), len(rows), was_silent, times.item(-1))
