"""A model in the central's memory."""

from functools import cached_property, lru_cache
from operator import getitem
from typing import NamedTuple

import numpy as np

from lociq.common.arrays import Ints
from lociq.common.errors import MalformedError
from lociq.inference.backend import load_backend
from lociq.inference.bayes import Classifier
from lociq.inference.encoder import Encoder
from lociq.inference.onnx import OnnxClassifier
from lociq.model.model import Model, Role
from lociq.protocol.codebook import Codebook
from lociq.protocol.frames import FIRST_CLASS, Flags
from lociq.protocol.reference import Knowledge, Reference

REMEMBERED_MOVES = 1024
_ONNX = int(Flags.ONNX)


class Outcome(NamedTuple):
    reference: bytes
    knowledge: Knowledge
    score: Ints
    state: int
    confidence: float


class PacketClassifier(Classifier):
    """Scores one packet's knowledge, for which NumPy takes longer to start than to add.

    The evidence for all the classes is one Python integer with 64 bits for each, so a single
    addition updates them all. The scores are those of `score`, exactly.
    """

    def __init__(self, codebook: Codebook) -> None:
        super().__init__(codebook)
        # A fleet makes the same few moves over and over.
        self.follow = lru_cache(REMEMBERED_MOVES)(self._follow)
        self.unpack = lru_cache(REMEMBERED_MOVES)(self._unpack)
        self.believe = lru_cache(REMEMBERED_MOVES)(self._believe)

    def score_one(self, knowledge: Knowledge) -> Ints:
        start, rows, sign_bits = self._packed
        total = sum(map(getitem, rows, knowledge), start) ^ sign_bits
        return np.frombuffer(total.to_bytes(8 * self.codebook.classes, "little"), "<i8")

    def _follow(self, before: bytes, delta: bytes) -> Outcome:
        reference = Reference(before, self.codebook.value_bits)
        score = self.score_one(knowledge := reference.decode(delta))
        return Outcome(bytes(reference.values), knowledge, score, *self.decide(score))

    def _unpack(self, vector: bytes) -> Outcome:
        return self._believe(bytes(Reference.unpack(vector, self.codebook).values))

    def _believe(self, bins: bytes) -> Outcome:
        score = self.score_one(knowledge := list(bins))
        return Outcome(bins, knowledge, score, *self.decide(score))

    @cached_property
    def _packed(self) -> tuple[int, list[list[int]], int]:
        """The sum starts with every sign bit added, so that no class borrows from the next."""

        def pack(scores: list[int]) -> int:
            return sum(score << 64 * index for index, score in enumerate(scores))

        sign_bits = pack([1 << 63] * self.codebook.classes)
        rows = [list(map(pack, entries)) for entries in self.evidence.tolist()]
        return pack(self.codebook.log_prior.tolist()) + sign_bits, rows, sign_bits


class LoadedModel:
    """One role of one model, ready to classify."""

    def __init__(self, model: Model, role: Role) -> None:
        self.model, self.role, self.part = model, role, role.part
        self.journal_states = ("",) * FIRST_CLASS + role.part.classes
        """By the number that a device's journal gives each. Empty ones stand for no state."""
        self._classifier = PacketClassifier(role.part.codebook)
        onnx_codebook = role.part.onnx_codebook
        self._onnx_classifier = PacketClassifier(onnx_codebook) if onnx_codebook else None
        self.opinion: OnnxClassifier | None = None
        if (onnx := model.arrays.get("opinion.onnx")) is not None:
            features = role.part.codebook.features
            self.opinion = OnnxClassifier(onnx.tobytes(), features, model.classes)

    def classifier_for(self, keyframe_flags: int) -> PacketClassifier:
        if not keyframe_flags & _ONNX:
            return self._classifier
        if self._onnx_classifier is None:
            raise MalformedError("a keyframe from an ONNX model that there is not")
        return self._onnx_classifier

    @cached_property
    def encoder(self) -> Encoder:
        # NumPy, since compiling a kernel would stall the whole fleet for seconds.
        return Encoder(self.part.codebook, load_backend("numpy"))
