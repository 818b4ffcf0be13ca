"""What the central has been told of one device's readings, and what it concludes from that."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from lociq.common.arrays import Floats, Ints, Readings
from lociq.common.errors import MalformedError
from lociq.fleet.loaded import LoadedModel, Outcome, PacketClassifier
from lociq.inference.encoder import Encoder
from lociq.protocol.codebook import IMPOSSIBLE, STEPS_PER_NAT
from lociq.protocol.conditions import Condition
from lociq.protocol.reference import Knowledge, Reference


@dataclass(slots=True, eq=False)
class DeviceEvidence:
    condition: Condition = Condition.SOUND
    classifier: PacketClassifier | None = None
    reference: Reference | None = None
    knowledge: Knowledge = field(default_factory=list)
    score: Ints | None = None
    at: float = -math.inf
    dispute: int = 0
    """Under `pull`, the units that would correct the reference's class."""
    state: str | None = None
    """The last class believed, even if it is no longer `current`."""
    confidence: float = 0.0
    current: bool = False
    throttled: bool = False
    """The device may be holding news back, even if the rest of its link is not."""
    _model: LoadedModel | None = None
    _classes: tuple[str, ...] = ()
    _encoder: Encoder | None = None

    def start_over(self, model: LoadedModel | None, flags: int) -> None:
        """The device has been introduced anew. If its flags cannot be, nothing changes."""
        self.classifier = model.classifier_for(flags) if model else None
        if not (model and self._model and model.part.id == self._model.part.id):
            self._encoder = self.score = None
        self._model, self._classes = model, model.part.classes if model else ()
        self.condition = Condition.SOUND
        self.reference, self.current, self.at = None, False, -math.inf

    def withdraw(self, score_too: bool = False) -> None:
        """Packets may have been missed. A throttled device goes on showing its last score."""
        self.current, self.score = False, None if score_too else self.score

    def take_condition(self, condition: Condition) -> None:
        self.condition = condition
        if not condition.has_state:
            self.withdraw(score_too=True)
            self.reference, self.at = None, -math.inf

    def take_bits(self, bits: bytes, is_delta: bool, now: float) -> None:
        """A delta, or a whole vector."""
        assert self.classifier
        if not is_delta:
            outcome = self.classifier.unpack(bits)
            self.reference = Reference(outcome.reference, self.classifier.codebook.value_bits)
        elif self.reference:
            outcome = self.classifier.follow(bytes(self.reference.values), bits)
            self.reference.values[:] = outcome.reference
        else:
            raise MalformedError("a delta without a reference")
        self.at, self.dispute = now, 0
        self._adopt(outcome)

    def take_reading(self, rows: Readings, probabilities: Floats | None, now: float) -> None:
        """The `probabilities` are a better model's opinion of it."""
        assert self._model
        self.at, self.dispute = now, 0
        if probabilities is None:
            self._encoder = self._encoder or self._model.encoder.fork()
            self.believe(self._encoder.encode(rows).tobytes())
        else:
            self.weigh(probabilities)

    def take_change(self, state: str) -> None:
        """A device that is short of bytes may tell of a change without the evidence for it.

        That adds to the history, and leaves the shown state as it was last told. Otherwise
        heartbeats, which a budget per reading does not count, would carry states for nothing.
        """
        if self.score is not None and self.classifier:
            decided = self._classes[self.classifier.decide(self.score)[0]]
            self.current = self.at > -math.inf and state == decided

    def believe(self, bins: Sequence[int]) -> None:
        assert self.classifier
        self._adopt(self.classifier.believe(bytes(bins)))

    def weigh(self, probabilities: Floats) -> None:
        """Take another model's class probabilities as the evidence."""
        assert self.classifier
        logs = np.log(np.maximum(probabilities, np.exp(IMPOSSIBLE / STEPS_PER_NAT)))
        score = np.rint(logs * STEPS_PER_NAT).astype(np.int64)
        self._adopt(Outcome(b"", self.knowledge, score, *self.classifier.decide(score)))

    def _adopt(self, outcome: Outcome) -> None:
        _, self.knowledge, self.score, state, self.confidence = outcome
        self.state, self.current = self._classes[state], True
