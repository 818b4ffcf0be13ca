"""One device in the agent: its model at work, its watched values, and its journal.

Nothing here knows of the link. An agent has one of these, and a site one for each source.
"""

import math
import zlib
from typing import NamedTuple

from lociq.agent.decider import Columns, Decider
from lociq.agent.pipeline import Scanned
from lociq.agent.state import AgentState, DeviceState
from lociq.agent.values import RunMeter, ValueTracker
from lociq.common.arrays import Floats, Readings
from lociq.inference.checks import describe
from lociq.parsing.selection import select
from lociq.protocol import frames
from lociq.protocol.frames import Assignment, Calibrate, Flags
from lociq.protocol.part import DevicePart
from lociq.protocol.terms import Terms, TermsFlags

MAX_PROBLEM_CHARS = 200


class _Start(NamedTuple):
    state: str | int
    at: float
    percent: int


class LocalDevice:
    def __init__(
        self, source: str, name: str, state: AgentState, decider: Decider, ring_bytes: int
    ) -> None:
        self.source, self.name, self.decider = source, name, decider
        self.saved = state.devices.setdefault(source, DeviceState())
        self.journal = self.saved.journal
        self.part: DevicePart | None = None
        self.alarms: frozenset[str] = frozenset()
        """The classes with more than the least weight."""
        self.terms = Terms()
        """The link's, with this device's assignment."""
        self.values = ValueTracker(self.terms)
        self.input_problem = ""
        """Why its source cannot be heard."""
        self.refused_model = 0
        self.read_until = -math.inf
        self._state, self._ring_bytes = state, ring_bytes
        self._meter: RunMeter | None = None
        self._next_calibration = Calibrate(0)
        """For a model that has been offered, so that it starts with it."""
        self._journalled: str | int = frames.NO_INPUT
        self._provisional: _Start | None = None
        """A state that may yet turn out to have lasted for no time, and then is no change."""

    @property
    def problem(self) -> str:
        return self.input_problem or describe(self.decider.verdict, self.part)

    @property
    def takes_readings(self) -> bool:
        return self.part is not None or bool(self.terms.flags & TermsFlags.NO_MODEL)

    def introduction(self, kind: str) -> frames.Introduction:
        pipeline, model = self.decider.pipeline, self.part.id if self.part else 0
        flags = {
            Flags.ONNX: pipeline and pipeline.uses_onnx,
            Flags.ONNX_FAILED: pipeline and pipeline.onnx_failed,
            Flags.BEHIND: self.journal.behind,
        }
        return frames.Introduction(
            name=self.name,
            model=model,
            last_change=self.journal.sent,
            price_code=self.terms.price_code,
            terms_flags=self.terms.flags,
            flags=sum(flag for flag, is_set in flags.items() if is_set),
            calibration=zlib.crc32(self._calibration()),
            kind=kind,
            refused_model=self.refused_model,
            spelling="" if self.source == self.name else self.source,
        )

    # What the central sets. Each returns whether the device has to be introduced anew.

    def agree(self, assignment: Assignment, now: float) -> bool:
        """Take up the link's present terms."""
        before = self.terms
        self.terms = terms = self._state.terms._replace(**assignment._asdict())
        if assignment != self.saved.assignment:
            self.saved.assignment = assignment
            self._state.unsaved[self.source] = None
        if (terms.watched, terms.thresholds) != (before.watched, before.thresholds):
            self.values.follow(terms)
        if [column.name for column in before.watched] != list(names := self.values.names):
            former = self._meter
            self._meter = RunMeter(names, self._ring_bytes // 4) if names else None
            if self._meter and former:
                self._meter.take_over(former, now)
        if self.part and terms.flags & TermsFlags.UNKNOWN_MODEL:
            return self.run(None, now)
        if self.part and terms.policy != before.policy:
            return self._start(now)
        if self.decider.pipeline:
            self.decider.pipeline.set_terms(terms)
        return False

    def calibrate(self, calibration: Calibrate, now: float) -> bool:
        if self.part and calibration.model != self.part.id:
            self._next_calibration = calibration
            return False
        if calibration == self.saved.calibration:
            return False
        self.saved.calibration = calibration
        self._state.unsaved[self.source] = None
        return self.part is not None and self._start(now)

    def run(self, part: DevicePart | None, now: float) -> bool:
        if part is self.part:
            return False
        self.part, self.saved.model = part, part.id if part else 0
        self._state.unsaved[self.source] = None
        if part and part.id == self._next_calibration.model:
            self.saved.calibration, self._next_calibration = self._next_calibration, Calibrate(0)
        if part:
            weights = part.codebook.class_weight
            is_alarm = weights > weights.min()
            self.alarms = frozenset(c for c, a in zip(part.classes, is_alarm, strict=True) if a)
        return self._start(now)

    # Readings.

    def scan(self, times: Floats, rows: Readings, columns: Columns) -> Scanned:
        """Take rows up to the first at which something happens."""
        values = self.values
        if not self._meter:
            return self._count(self.decider.scan(times, rows, columns))
        watched, had = select(values.names, columns, rows), (values.has_moved, values.has_crossed)
        count = values.rows_until_news(watched)
        scanned = self.decider.scan(times[:count], rows[:count], columns)
        if scanned.rows:
            values.observe(times[: scanned.rows], watched[: scanned.rows])
            self._meter.observe(times[: scanned.rows], watched[: scanned.rows])
        has_news = values.has_moved > had[0] or values.has_crossed > had[1]
        return self._count(scanned._replace(eventful=scanned.eventful or has_news))

    def tick(self, now: float) -> Scanned:
        return self._count(self.decider.tick(now))

    def set_available(self, available: bool, problem: str, now: float) -> None:
        self.input_problem = "" if available else problem[:MAX_PROBLEM_CHARS]
        self.decider.set_available(available, now)

    def note_decision(self, now: float) -> None:
        """Put the decision into the journal, if it is a new one."""
        decider, decision = self.decider, self.decider.decision
        if decider.state == self._journalled and not self._provisional:
            return
        percent = round(100 * decision.confidence) if decision else 0
        start = _Start(decider.state, decider.since, percent)
        if self._provisional and self._provisional.at < start.at:
            self._add(self._provisional, now)
        self._provisional = start if self._is_provisional else None
        if not self._provisional:
            self._add(start, now)

    @property
    def _is_provisional(self) -> bool:
        decider = self.decider
        return bool(decider.decision and decider.pipeline and decider.pipeline.is_provisional)

    def _add(self, start: _Start, now: float) -> None:
        if start.state != self._journalled:
            figures = self._meter.end_run(start.at) if self._meter else []
            figures = figures if isinstance(self._journalled, str) else []
            self.journal.add(self._state.epoch, start.at, start.state, start.percent, figures)
            self._journalled, self._state.changed_at = start.state, now
            self._state.unsaved[self.source] = None

    def _count(self, scanned: Scanned) -> Scanned:
        self._state.account.readings += scanned.readings
        self.read_until = scanned.at
        if self._provisional and not self._is_provisional:
            return scanned._replace(eventful=True)
        return scanned

    def _calibration(self) -> bytes:
        model, blob = self.saved.calibration
        return blob if self.part and model == self.part.id else b""

    def _start(self, now: float) -> bool:
        """Begin on the present model, policy and calibration."""
        if self.part:
            self.decider.start(self.part, self.terms, self._calibration(), now)
        else:
            self.decider.drop_model(now)
        return True
