"""The experts that a central chooses among, and the local learners that they form."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lociq.bandits.experts import Expert
from lociq.common.arrays import Floats, Readings
from lociq.common.errors import LociqError
from lociq.fleet.host import PluginHost
from lociq.fleet.layout import Layout
from lociq.inference.onnx import OnnxClassifier
from lociq.model.model import Model
from lociq.model.onnx_check import read_onnx
from lociq.plugins.predictor import Predictor

MAX_EXPERTS = 32
OWN_NAMES = ("choice", "learner", "model", "vote")


class ExpertFile(NamedTuple):
    path: Path
    role: str = ""
    """With a role, it takes that device's columns only."""


class ExpertPool:
    def __init__(self, model: Model, files: Sequence[ExpertFile], kind: str = "") -> None:
        if len(files) > MAX_EXPERTS:
            raise LociqError(f"{len(files)} experts are too many; give at most {MAX_EXPERTS}")
        self.model, self.kind = model, kind
        self.layout = Layout(model)
        self._class_weight = model.roles[0].part.codebook.class_weight.astype(np.float64)
        self._predictor: Predictor | None = None
        taken = {*OWN_NAMES, *self.layout.columns}
        self.given: dict[str, list[Expert]] = {role: [] for role in ("", *self.layout.columns)}
        """The user's experts, by role."""
        for file in dict.fromkeys(files):
            name = file.path.stem
            if name in taken:
                name = f"{file.role} {file.path}".strip()
            taken.add(name)
            self.given[file.role].append(self._load(name, file))

    def teams(
        self, host: PluginHost, learner: Callable[[Readings], Floats] | None, hedged: bool
    ) -> dict[str, list[Expert]]:
        """The first chooses among all that see a whole reading. The others are for Hedge."""
        whole = [self._expert("model", lambda rows: self._by_model(host, rows))]
        whole += [self._expert("learner", learner)] if learner else []
        whole += self.given[""]
        teams = {"choice": whole}
        if hedged:
            teams |= {expert.name: [expert] for expert in whole if len(whole) > 1}
            for role in filter(None, self.layout.columns):
                teams[role] = [self._member(host, role), *self.given[role]]
        return teams

    def _expert(
        self, name: str, posteriors: Callable[[Readings], Floats], version: str = ""
    ) -> Expert:
        return Expert(name, posteriors, version, self._class_weight)

    def _load(self, name: str, file: ExpertFile) -> Expert:
        blob = read_onnx(file.path)
        columns = (
            self.layout.columns[file.role] if file.role else np.arange(len(self.layout.features))
        )
        try:
            classifier = OnnxClassifier(blob, len(columns), self.model.classes)
        except LociqError as error:
            raise LociqError(f"{file.path}: {error}") from error
        version = hashlib.sha256(blob).hexdigest()[:16]
        return self._expert(name, lambda rows: classifier.posteriors(rows[:, columns]), version)

    def _member(self, host: PluginHost, name: str) -> Expert:
        def posteriors(rows: Readings) -> Floats:
            role = next(role for role in host.plans[self.kind].current.roles if role.name == name)
            loaded_model = host.loaded_model(role.part.id)
            assert loaded_model
            encoder = loaded_model.encoder.fork()
            return encoder.posteriors(encoder.encode(rows[:, self.layout.columns[name]]))

        return self._expert(f"{name} model", posteriors)

    def _by_model(self, host: PluginHost, rows: Readings) -> Floats:
        """What the central would make of raw readings with no experts."""
        current = host.plans[self.kind].current
        if not self._predictor or self._predictor.model is not current:
            self._predictor = Predictor(current, at_central=True)
        return self._predictor(rows)
