"""One model at work on a device: rows in, through windows and any ONNX model, to a speaker."""

import logging
from collections.abc import Callable

import numpy as np

from lociq.agent.cascade import Gatekeeper
from lociq.agent.policies import SendPolicy, speaker_kind
from lociq.agent.ring import Ring
from lociq.common.arrays import Floats, Readings
from lociq.common.errors import LociqError
from lociq.inference.backend import Backend
from lociq.inference.encoder import Encoder
from lociq.inference.gaps import gap_s
from lociq.inference.gate import ATTACHMENT, Gate
from lociq.inference.onnx import OnnxClassifier
from lociq.inference.windows import Windower
from lociq.protocol.frames import Fetch, Fetched, Stamp, max_fetch
from lociq.protocol.part import DevicePart
from lociq.protocol.terms import Policy, Terms

log = logging.getLogger(__name__)

_ONNX_ROWS = 16  # a speaker may stop at the first, and the rest are then computed again
_PRICINGS_PER_SPAN = 16


class Pipeline:
    def __init__(
        self,
        part: DevicePart,
        terms: Terms,
        backend: Backend,
        onnx_fault: Callable[[], str | None],
        previous: "Pipeline | None" = None,
    ) -> None:
        self.part = part
        self.onnx_failed = False
        self._uncounted: int = previous._uncounted if previous else 0
        self._backend = backend
        self._terms = terms
        self._onnx = self._load_onnx(onnx_fault) if terms.policy != Policy.RAW else None
        self._gate = self._load_gate(onnx_fault) if terms.policy == Policy.CASCADE else None
        self.speaker = self._new_speaker()
        self.ring: Ring = Ring(part.codebook.features)
        self._windower: Windower = Windower(part.window_rows, len(part.columns))
        self._unbroken: int = 0
        if previous and _inputs(previous.part) == _inputs(part):
            self.ring, self._windower = previous.ring, previous._windower
            self._unbroken = previous._unbroken

    @property
    def uses_onnx(self) -> bool:
        return self._onnx is not None

    def scan(self, times: Floats, rows: Readings) -> tuple[int, bool]:
        """Read up to the first row that calls for a frame. Return the rows read, and if one did."""
        if not self.part.window_rows:
            return self._scan_readings(times, rows)
        used = min(len(rows), self._windower.wanted)
        features = self._windower.add(rows[:used])
        return used, features is not None and self._scan_readings(times[used - 1 :], features)[1]

    def resume(self) -> None:
        """Catch up on the readings that the previous model saw since the last gap."""
        readings = self.ring.latest(min(self._unbroken, self.speaker.memory_readings))
        while len(readings):
            readings = readings[self._consult(readings)[0] :]

    def set_terms(self, terms: Terms) -> None:
        self._terms = terms
        self.speaker.set_price(terms.price)

    def break_off(self) -> None:
        """After a gap, what came before says nothing of the present."""
        self._windower.discard()
        self._unbroken = 0
        self.speaker = self._new_speaker()

    def count(self) -> int:
        """The readings since this was last called."""
        count, self._uncounted = self._uncounted, 0
        return count

    def everything(self) -> tuple[int, range]:
        """All the boolean vectors, and all the components."""
        codebook = self.speaker.encoder.codebook
        return -(-codebook.components // codebook.value_bits), range(codebook.components)

    def fetch(self, asked: Fetch, stamp: Stamp, now: float) -> Fetched:
        ages_s = np.array(asked.ages_ms[: max_fetch(self.part.codebook.features)]) / 1000
        times, rows = self.ring.nearest(now - ages_s, gap_s(self.part.period_s))
        ages_ms = tuple(max(round(1000 * (now - at)), 0) for at in times)
        return Fetched(stamp, asked.request, ages_ms, rows.astype("<f4").tobytes())

    def _scan_readings(self, times: Floats, readings: Readings) -> tuple[int, bool]:
        used, due = self._consult(self._at_one_price(readings))
        self.ring.add(times[:used], readings[:used])
        self._uncounted += used
        self._unbroken += used
        return used, due

    def _at_one_price(self, readings: Readings) -> Readings:
        """A price that makes credit last falls in silence. Set it, and return the readings that
        it holds for: the same ones, in whatever blocks they come."""
        if not (span := self._terms.span):
            return readings
        stride = span // _PRICINGS_PER_SPAN + 1
        priced = self._uncounted // stride * stride
        self.speaker.set_price(self._terms.after(priced).price)
        return readings[: priced + stride - self._uncounted] if priced < span else readings

    def _consult(self, readings: Readings) -> tuple[int, bool]:
        if self._onnx:
            try:
                probabilities = self._onnx.posteriors(readings[:_ONNX_ROWS])
                return self.speaker.scan(probabilities.astype(np.float32))
            except LociqError as error:
                self._give_up_onnx(str(error))
                self.speaker = self._new_speaker()
        return self.speaker.scan(readings)

    def _new_speaker(self) -> SendPolicy:
        codebook = (self._onnx and self.part.onnx_codebook) or self.part.codebook
        encoder, price = Encoder(codebook, self._backend), self._terms.price
        if self._gate:
            return Gatekeeper(self.part, encoder, price, self._gate)
        return speaker_kind(self._terms.policy, self.part)(self.part, encoder, price)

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


def _inputs(part: DevicePart) -> tuple[tuple[str, ...], int]:
    return part.columns, part.window_rows
