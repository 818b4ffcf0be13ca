"""One model at work on a device: rows become readings, which go through the device's calibration,
the input checks and any rules or ONNX model, to a policy."""

import logging
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lociq.agent.cascade import CascadePolicy
from lociq.agent.policies import SendPolicy, policy_class
from lociq.agent.ring import Ring
from lociq.common.arrays import Floats, Readings
from lociq.common.errors import LociqError, MalformedError
from lociq.inference.backend import Backend
from lociq.inference.calibration import Calibration
from lociq.inference.checks import InputMonitor
from lociq.inference.encoder import Encoder
from lociq.inference.gate import ATTACHMENT, Gate
from lociq.inference.onnx import OnnxClassifier
from lociq.inference.rules import RuleMachine
from lociq.inference.stage import Stage
from lociq.parsing.counters import counter_of
from lociq.parsing.selection import select
from lociq.protocol.conditions import Condition, InputVerdict, Reason
from lociq.protocol.limits import unscaled
from lociq.protocol.part import DevicePart
from lociq.protocol.terms import Policy, Terms

log = logging.getLogger(__name__)

CATCH_UP_READINGS = 256
_ONNX_READINGS = 16  # a policy may stop at the first, and the rest are then computed again
_NO_READINGS: Readings = np.empty((0, 0), np.float32)


class Scanned(NamedTuple):
    rows: int
    """May be 0, where something happened before the first row's time."""
    readings: int
    eventful: bool
    """It ended with a new vector, or with a change in the verdict on the input."""
    at: float
    """The moment at which it ended."""


class DeviceSetup(NamedTuple):
    """What stays the same from model to model."""

    backend: Backend
    onnx_fault: Callable[[], str | None]
    ring_bytes: int


class Pipeline:
    def __init__(
        self, part: DevicePart, terms: Terms, calibration: bytes, setup: DeviceSetup
    ) -> None:
        self.part = part
        self.onnx_failed = False
        self.monitor = InputMonitor(part.learned or part, setup.backend)
        self.stage = Stage(part, setup.backend, self.monitor.horizon)
        self.ring = Ring(part.codebook.features, setup.ring_bytes)
        self._backend, self._terms = setup.backend, terms
        self._calibration, self._rules = None, part.rules
        try:
            if calibration and part.rules:
                self._rules = part.rules.with_own_thresholds(calibration)
            elif calibration:
                self._calibration = Calibration.unpack(calibration, part.codebook.features)
        except MalformedError as error:
            log.warning("going on without %s", error)
        self._onnx = self._load_onnx(setup.onnx_fault) if terms.policy != Policy.RAW else None
        self._gate = self._load_gate(setup.onnx_fault) if terms.policy == Policy.CASCADE else None
        self._decide_afresh()
        self._rates = [at for at, name in enumerate(part.features) if counter_of(name)]
        self._unbroken_readings = 0
        self._checked = _NO_READINGS
        self.at = -math.inf
        """The latest moment that it has worked up to."""

    @property
    def uses_onnx(self) -> bool:
        return self._onnx is not None

    @property
    def wake_at(self) -> float:
        if self._machine and self.monitor.verdict.condition != Condition.UNSOUND:
            return min(self.stage.wake_at, self._machine.deadline)
        return self.stage.wake_at

    @property
    def began_at(self) -> float:
        """When the present decision began, which was known only later."""
        if self._machine:
            return self._machine.since
        return self.ring.time_back(self.policy.age, self.part.period_s)

    def scan(self, times: Floats, rows: Readings, until: float) -> Scanned:
        """Read the rows, and the time up to `until`, as far as the first event."""
        values, stamps, taken_at = self.stage.lookahead(
            times, rows, until, self.policy.block_readings
        )
        used, eventful = self._judge(stamps, values) if len(values) else (0, False)
        rows_used = self.stage.advance(used if eventful or used < len(values) else None)
        if used:
            self.ring.add(stamps[:used], values[:used])
            self._unbroken_readings += used
            self.at = max(self.at, taken_at.item(used - 1))
        if rows_used:
            self.at = max(self.at, times.item(rows_used - 1))
        return Scanned(rows_used, used, eventful, self.at)

    def tick(self, now: float) -> Scanned:
        """Take the held readings and end the delays that are due, as far as the first event."""
        readings, no_rows = 0, np.empty((0, len(self.part.columns)), np.float32)
        while True:
            scanned = self.scan(np.empty(0), no_rows, now)
            readings += scanned.readings
            if scanned.eventful or not scanned.readings:
                break
        if not scanned.eventful and self._machine and self.wake_at <= now:
            changed_at = self._machine.tick(now)
            return Scanned(0, readings, self._pass_state(changed_at), self.at)
        return scanned._replace(readings=readings)

    def take_over(self, previous: "Pipeline") -> None:
        """Catch up on the previous model's latest readings, or a noisy one would set the state."""
        before, part = previous.part, self.part
        base = part.features[: part.base_features]
        if before.features == part.features:
            self.ring = previous.ring
        times, readings = previous.ring.latest(min(previous._unbroken_readings, CATCH_UP_READINGS))
        if not len(readings) or before.window_rows != part.window_rows:
            return
        if not set(base) <= set(before.features):
            return
        readings = self.stage.take_over(previous.stage, select(base, before.features, readings))
        if self.ring is not previous.ring:
            self.ring.add(times, readings)
        self._unbroken_readings = len(readings)
        while len(readings):
            most = self.policy.block_readings
            used = self._judge(times[:most], readings[:most])[0]
            times, readings = times[used:], readings[used:]
        self.at = previous.at

    @property
    def is_provisional(self) -> bool:
        return bool(self._machine and self._machine.is_provisional)

    def set_terms(self, terms: Terms) -> None:
        self._terms = terms
        self.policy.set_price(0.0 if self._rules else terms.price)

    def break_off(self) -> None:
        """After a gap, what came before says nothing of the present."""
        self.stage.break_off()
        self._unbroken_readings = 0
        self._checked = _NO_READINGS
        self.monitor.restart()
        self._decide_afresh()

    def _judge(self, times: Floats, readings: Readings) -> tuple[int, bool]:
        """The checks run ahead of the policy, over all the readings that leave their verdict as it
        is. Those that the policy stops short of come again with the next call."""
        monitor, before = self.monitor, self.monitor.verdict
        if not self._unbroken_readings and np.isnan(readings[0, self._rates]).any():
            return 1, False  # a counter has no rate until its second row
        if not len(self._checked):
            if self.part.timing and _only_lacks_columns(before):
                readings = readings[:1]
                if np.isfinite(readings).all():  # a column that comes late has not been flapping
                    monitor.restart()
            if self._calibration:
                readings = self._calibration.apply(readings)
            base = readings[:, : self.part.base_features] if self.part.memory else readings
            usable = monitor.take(base)
            if before.condition == Condition.UNSOUND != monitor.verdict.condition:
                self._decide_afresh()
            self._checked = self._with_memory(usable, readings) if self.part.memory else usable
        used, is_new = self._decide(times, self._checked[: len(readings)])
        self._checked = self._checked[used:]
        if is_new and (decided := self.policy.decide()):
            is_known = decided[0] < len((self.part.learned or self.part).classes)
            if is_known:  # a state that rules add to a learned model's has no checks of its own
                monitor.note_state(decided[0], unread=len(self._checked))
        return used, is_new or monitor.verdict != before

    def _with_memory(self, usable: Readings, readings: Readings) -> Readings:
        """Where the checks have put a feature's mean in its place, its summaries get theirs."""
        readings, width = readings[: len(usable)], usable.shape[1]
        is_replaced = np.isfinite(usable) & (usable != readings[:, :width])
        whole = np.hstack([usable, readings[:, width:]])
        if is_replaced.any():
            means = unscaled((self.part.learned or self.part).codebook, 0.0).astype(np.float32)
            np.copyto(whole, means, where=np.tile(is_replaced, len(means) // width))
        return whole

    def _decide(self, times: Floats, readings: Readings) -> tuple[int, bool]:
        if self.monitor.verdict.condition == Condition.UNSOUND or (
            self.monitor.in_doubt and self._terms.policy != Policy.RAW
        ):
            return len(readings), False
        if self._machine:
            used, changed_at = self._machine.scan(times[: len(readings)], readings)
            return used, self._pass_state(changed_at, used > 0 and self.policy.block_readings == 1)
        if self._onnx:
            try:
                probabilities = self._onnx.posteriors(readings[:_ONNX_READINGS])
                return self.policy.scan(probabilities.astype(np.float32))
            except LociqError as error:
                self._give_up_onnx(str(error))
                self._decide_afresh()
        return self.policy.scan(readings)

    def _pass_state(self, changed_at: float | None, even_if_same: bool = False) -> bool:
        """Give the policy the rules' state, as a reading that their codebook turns into that."""
        assert self._machine
        if self._machine.state is None or (changed_at is None and not even_if_same):
            return False
        self.at = max(self.at, -math.inf if changed_at is None else changed_at)
        shape = (1, self.part.codebook.features)
        return self.policy.scan(np.full(shape, self._machine.state, np.float32))[1]

    def _decide_afresh(self) -> None:
        self._machine = self._rules and RuleMachine(self.part, self._rules, self._backend)
        codebook = (self._onnx and self.part.onnx_codebook) or self.part.codebook
        encoder, price = Encoder(codebook, self._backend), 0.0 if self._rules else self._terms.price
        self.policy: SendPolicy = (
            CascadePolicy(self.part, encoder, price, self._gate)
            if self._gate
            else policy_class(self._terms.policy, self.part)(self.part, encoder, price)
        )

    def _load_gate(self, onnx_fault: Callable[[], str | None]) -> Gate | None:
        if ATTACHMENT not in self.part.attachments:
            return None
        if not (fault := onnx_fault()):
            try:
                return Gate.from_part(self.part)
            except LociqError as error:
                fault = str(error)
        log.warning("leaving this device's stages to the central: %s", fault)
        self.onnx_failed = True
        return None

    def _load_onnx(self, onnx_fault: Callable[[], str | None]) -> OnnxClassifier | None:
        part = self.part
        if part.onnx_codebook is None:
            return None
        if not (fault := onnx_fault()):
            try:
                return OnnxClassifier(
                    part.attachments["onnx"], part.codebook.features, part.classes
                )
            except LociqError as error:
                fault = str(error)
        self._give_up_onnx(fault)
        return None

    def _give_up_onnx(self, fault: str) -> None:
        log.warning("going on with naive Bayes: %s", fault)
        self._onnx, self.onnx_failed = None, True


def _only_lacks_columns(verdict: InputVerdict) -> bool:
    if verdict.condition != Condition.UNSOUND:
        return False
    return {fault.reason for fault in verdict.faults} == {Reason.MISSING}
