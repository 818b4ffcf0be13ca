"""A model in the central's memory."""

from functools import cached_property

from lociq.common.errors import MalformedError
from lociq.inference.backend import load_backend
from lociq.inference.bayes import Classifier
from lociq.inference.encoder import Encoder
from lociq.inference.onnx import OnnxClassifier
from lociq.model.model import Model, Role
from lociq.protocol.frames import FIRST_CLASS, Flags


class LoadedModel:
    """One role of one model, ready to classify."""

    def __init__(self, model: Model, role: Role) -> None:
        self.model, self.role, self.part = model, role, role.part
        self.journal_states = ("",) * FIRST_CLASS + role.part.classes
        """By the number that a device's journal gives each. Empty ones stand for no state."""
        self._classifier = Classifier(role.part.codebook)
        onnx_codebook = role.part.onnx_codebook
        self._onnx_classifier = Classifier(onnx_codebook) if onnx_codebook else None
        self.opinion: OnnxClassifier | None = None
        if (onnx := model.arrays.get("opinion.onnx")) is not None:
            features = role.part.codebook.features
            self.opinion = OnnxClassifier(onnx.tobytes(), features, model.classes)

    def classifier_for(self, keyframe_flags: int) -> Classifier:
        if not keyframe_flags & Flags.ONNX.value:
            return self._classifier
        if self._onnx_classifier is None:
            raise MalformedError("a keyframe from an ONNX model that there is not")
        return self._onnx_classifier

    @cached_property
    def encoder(self) -> Encoder:
        # NumPy, since compiling a kernel would stall the whole fleet for seconds.
        return Encoder(self.part.codebook, load_backend("numpy"))
