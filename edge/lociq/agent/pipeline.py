"""One model at work on a device: rows go through windows, the device's calibration, the input
checks and any ONNX model, to a policy."""

import logging
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lociq.agent.cascade import CascadePolicy
from lociq.agent.policies import SendPolicy, policy_class
from lociq.agent.ring import RING_BYTES, Ring
from lociq.common.arrays import Floats, Readings
from lociq.common.errors import LociqError
from lociq.inference.backend import Backend
from lociq.inference.calibration import Calibration
from lociq.inference.checks import InputMonitor
from lociq.inference.encoder import Encoder
from lociq.inference.gate import ATTACHMENT, Gate
from lociq.inference.onnx import OnnxClassifier
from lociq.inference.windows import Windower
from lociq.protocol.conditions import Condition
from lociq.protocol.part import DevicePart
from lociq.protocol.terms import Policy, Terms

log = logging.getLogger(__name__)

CATCH_UP_READINGS = 256
_ONNX_READINGS = 16  # a policy may stop at the first, and the rest are then computed again


class Scanned(NamedTuple):
    rows: int
    readings: int
    eventful: bool
    """The last reading gave a new vector, or changed the verdict on the input."""


class Pipeline:
    def __init__(
        self,
        part: DevicePart,
        terms: Terms,
        calibration: Calibration | None,
        backend: Backend,
        onnx_fault: Callable[[], str | None],
        ring_bytes: int = RING_BYTES,
    ) -> None:
        self.part = part
        self.onnx_failed = False
        self.monitor = InputMonitor(part, backend)
        self.ring = Ring(part.codebook.features, ring_bytes)
        self._backend, self._terms, self._calibration = backend, terms, calibration
        self._onnx = self._load_onnx(onnx_fault) if terms.policy != Policy.RAW else None
        self._gate = self._load_gate(onnx_fault) if terms.policy == Policy.CASCADE else None
        self.policy = self._new_policy()
        self._windower = Windower(part.window_rows, len(part.columns), part.window_bands)
        self._unbroken_readings = 0
        self._checked: Readings = np.empty((0, 0), np.float32)

    @property
    def uses_onnx(self) -> bool:
        return self._onnx is not None

    def scan(self, times: Floats, rows: Readings, most_readings: int) -> Scanned:
        """Read up to the first eventful reading."""
        most_readings = min(most_readings, self.policy.block_readings)
        if not self.part.window_rows:
            used, eventful = self._scan_readings(times, rows[:most_readings])
            return Scanned(used, used, eventful)
        features, ends = self._windower.lookahead(rows, most_readings)
        scanned = Scanned(len(rows), 0, False)
        if len(ends):
            readings, eventful = self._scan_readings(times[ends - 1], features)
            scanned = Scanned(ends.item(readings - 1), readings, eventful)
        self._windower.advance(rows[: scanned.rows])
        return scanned

    def take_over(self, previous: "Pipeline") -> None:
        """Catch up on the previous model's latest readings, or a noisy one would set the state."""
        if _inputs(previous.part) != _inputs(self.part):
            return
        self.ring, self._windower = previous.ring, previous._windower
        self._unbroken_readings = previous._unbroken_readings
        _, readings = self.ring.latest(min(self._unbroken_readings, CATCH_UP_READINGS))
        while len(readings):
            readings = readings[self._judge(readings[: self.policy.block_readings])[0] :]

    def set_terms(self, terms: Terms) -> None:
        self._terms = terms
        self.policy.set_price(terms.price)

    def break_off(self) -> None:
        """After a gap, what came before says nothing of the present."""
        self._windower.discard()
        self._unbroken_readings = 0
        self._checked = self._checked[:0]
        self.monitor.restart()
        self.policy = self._new_policy()

    def _scan_readings(self, times: Floats, readings: Readings) -> tuple[int, bool]:
        used, eventful = self._judge(readings)
        self.ring.add(times[:used], readings[:used])
        self._unbroken_readings += used
        return used, eventful

    def _judge(self, readings: Readings) -> tuple[int, bool]:
        """The checks run ahead of the policy, over all the readings that leave their verdict as it
        is. Those that the policy stops short of come again with the next call."""
        monitor, before = self.monitor, self.monitor.verdict
        if not len(self._checked):
            if self._calibration:
                readings = self._calibration.apply(readings)
            steady = monitor.lookahead(readings) if len(readings) > 1 else 0
            monitor.advance(readings[: steady or 1])
            if before.condition == Condition.UNSOUND != monitor.verdict.condition:
                self.policy = self._new_policy()
            self._checked = monitor.usable(readings[: steady or 1])
        used, is_new = self._decide(self._checked[: len(readings)])
        self._checked = self._checked[used:]
        return used, is_new or monitor.verdict != before

    def _decide(self, readings: Readings) -> tuple[int, bool]:
        if self.monitor.verdict.condition == Condition.UNSOUND:
            return len(readings), False
        if self._onnx:
            try:
                probabilities = self._onnx.posteriors(readings[:_ONNX_READINGS])
                return self.policy.scan(probabilities.astype(np.float32))
            except LociqError as error:
                self._give_up_onnx(str(error))
                self.policy = self._new_policy()
        return self.policy.scan(readings)

    def _new_policy(self) -> SendPolicy:
        codebook = (self._onnx and self.part.onnx_codebook) or self.part.codebook
        encoder, price = Encoder(codebook, self._backend), self._terms.price
        if self._gate:
            return CascadePolicy(self.part, encoder, price, self._gate)
        return policy_class(self._terms.policy, self.part)(self.part, encoder, price)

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


def _inputs(part: DevicePart) -> object:
    return part.columns, part.window_rows, part.window_bands
