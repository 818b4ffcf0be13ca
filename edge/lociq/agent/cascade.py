"""The device's side of a cascade: silent while it rejects, and forwarding what it cannot."""

from collections.abc import Sequence

import numpy as np

from lociq.agent.policies import SendPolicy
from lociq.common.arrays import Bins, Readings
from lociq.common.errors import LociqError
from lociq.inference.encoder import Encoder
from lociq.inference.gate import Gate, Verdict, conclude, sift
from lociq.protocol.part import DevicePart
from lociq.protocol.reference import Reference


class CascadePolicy(SendPolicy):
    """A cascade's codebook has one component, whose bin is the verdict."""

    block_readings = 1

    def __init__(self, part: DevicePart, encoder: Encoder, price: float, gate: Gate) -> None:
        super().__init__(part, encoder, price)
        self._gate = gate
        self._thresholds = np.array([threshold for _, threshold in gate.stages])

    def scan(self, rows: Readings) -> tuple[int, bool]:
        try:
            verdict = int(conclude(sift(rows[:1], self._gate.stages), self._thresholds)[0][0])
        except LociqError:
            verdict = Verdict.UNCHECKED
        forward = verdict == Verdict.PASSED and not self._gate.final
        news = forward or self.reading is not None or self.bins is None or self.bins[0] != verdict
        self.reading = rows[0].copy() if forward else None
        self.decided = self.bins = np.array([Verdict.UNCHECKED if forward else verdict], np.uint8)
        self.has_news |= bool(news)
        return 1, bool(news)

    def choose(self, bins: Bins, reference: Reference) -> tuple[int, Sequence[int]]:
        return reference.vectors, range(len(bins))
