"""The models that the central knows, and which of them each device should run."""

import zlib
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from lociq.common.errors import LociqError, MalformedError
from lociq.inference.backend import load_backend
from lociq.inference.bayes import Classifier
from lociq.inference.encoder import Encoder
from lociq.inference.onnx import OnnxClassifier
from lociq.model.model import Model, Role
from lociq.protocol.frames import Flags


class LoadedModel:
    """One role of one model, ready to classify."""

    def __init__(self, model: Model, role: Role) -> None:
        self.model, self.role, self.part = model, role, role.part
        self._classifier = Classifier(role.part.codebook)
        onnx_codebook = role.part.onnx_codebook
        self._onnx_classifier = Classifier(onnx_codebook) if onnx_codebook else None
        self.opinion: OnnxClassifier | None = None
        if (onnx := model.arrays.get("opinion.onnx")) is not None:
            features = role.part.codebook.features
            self.opinion = OnnxClassifier(onnx.tobytes(), features, model.classes)

    def classifier_for(self, keyframe_flags: int) -> Classifier:
        if not keyframe_flags & Flags.ONNX:
            return self._classifier
        if self._onnx_classifier is None:
            raise MalformedError("a keyframe from an ONNX model that there is not")
        return self._onnx_classifier

    @cached_property
    def encoder(self) -> Encoder:
        # NumPy, since compiling a kernel would stall the whole fleet for seconds.
        return Encoder(self.part.codebook, load_backend("numpy"))


class RolloutPlan(NamedTuple):
    """Which models the fleet should run."""

    current: Model
    previous: Model | None = None
    candidate: Model | None = None
    percent: int = 0

    def __str__(self) -> str:
        if not self.candidate:
            return f"model {self.current.id} on the whole fleet"
        staged = f"model {self.candidate.id} on {self.percent}% of the fleet"
        return f"{staged}, and {self.current.id} on the rest"

    @property
    def models(self) -> list[Model]:
        """Where two have a part in common, the later one here is credited with it."""
        return list(filter(None, (self.previous, self.candidate, self.current)))

    @property
    def ids(self) -> tuple[str, str, str, int]:
        previous, candidate = (m.id if m else "" for m in (self.previous, self.candidate))
        return self.current.id, previous, candidate, self.percent


def same_roles(first: Model, second: Model) -> bool:
    return {role.name for role in first.roles} == {role.name for role in second.roles}


class Catalog:
    """`current` is the fleet's model. A `candidate` goes to `percent` of the fleet."""

    def __init__(self, model: Model) -> None:
        self.current = model
        self.previous: Model | None = None
        self.candidate: Model | None = None
        self.percent = 0
        self._loaded: dict[int, LoadedModel] = {}
        self.learn(model)

    @property
    def plan(self) -> RolloutPlan:
        return RolloutPlan(self.current, self.previous, self.candidate, self.percent)

    def follow(self, plan: RolloutPlan) -> None:
        for model in plan.models:
            self.learn(model)
        self.current, self.previous, self.candidate, self.percent = plan

    def learn(self, model: Model) -> None:
        """Be able to follow devices that run `model`."""
        self._loaded |= {role.part.id: LoadedModel(model, role) for role in model.roles}

    def loaded_model(self, part_id: int) -> LoadedModel | None:
        return self._loaded.get(part_id)

    def wanted(self, device: str, group: str, role: str) -> LoadedModel | None:
        """None if the model has no such role. A group's members all get the same model."""
        # Salted, or a stage would be the same devices as one central's share.
        staged = zlib.crc32(f"stage {group or device}".encode()) % 100 < self.percent
        model = self.candidate if self.candidate and staged else self.current
        return next((self._loaded[r.part.id] for r in model.roles if r.name == role), None)

    def deploy(self, model: Model, percent: int = 100) -> None:
        if not same_roles(model, self.current):
            raise LociqError(
                "the new model's roles differ from the fleet's; train it with the same --device"
            )
        self.learn(model)
        self.candidate, self.percent = (model, percent) if percent < 100 else (None, 0)
        if percent == 100 and model.id != self.current.id:
            self.previous, self.current = self.current, model

    def roll_back(self) -> None:
        """Withdraw the candidate or, without one, return to the model before."""
        if self.candidate:
            self.candidate, self.percent = None, 0
        elif self.previous:
            self.current, self.previous = self.previous, None
        else:
            raise LociqError("there is no earlier model to return to; roll out the one you want")
        self.learn(self.current)

    def forget_all_but(self, in_use: Iterable[int]) -> None:
        models = self.plan.models
        kept = {role.part.id for model in models for role in model.roles}.union(in_use)
        self._loaded = {key: value for key, value in self._loaded.items() if key in kept}
