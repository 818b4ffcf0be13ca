"""What a model makes of whole readings, with every value known."""

import numpy as np

from lociq.common.arrays import Floats, Ints, Readings
from lociq.fleet.layout import Layout
from lociq.fleet.loaded import LoadedModel
from lociq.inference.onnx import OnnxClassifier
from lociq.inference.softmax import softmax
from lociq.model.fusion import fuse, group_prior
from lociq.model.model import Model
from lociq.protocol.rules import Rules


class Predictor:
    """As the devices would decide, or with `at_central`, as the central would from raw readings."""

    def __init__(self, model: Model, at_central: bool = False) -> None:
        self.model = model
        self.class_weight = model.roles[0].part.codebook.class_weight.astype(np.float64)
        self._columns = Layout(model).columns
        self._loaded = [LoadedModel(model, role) for role in model.roles]
        part = model.roles[0].part
        self._onnx = self._loaded[0].opinion if at_central else None
        if part.onnx_codebook and not at_central:
            blob = part.attachments["onnx"]
            self._onnx = OnnxClassifier(blob, part.codebook.features, part.classes)

    def __call__(self, rows: Readings) -> Floats:
        if self._onnx:
            return self._onnx.posteriors(rows)
        probabilities = [self._alone(loaded_model, rows) for loaded_model in self._loaded]
        if not self.model.fused:
            return probabilities[0]
        weights = [role.weight for role in self.model.roles]
        score = fuse(
            group_prior(self.model),
            zip(weights, np.log(np.array(probabilities) + 1e-14), strict=True),
        )
        return softmax(score)

    def _alone(self, loaded_model: LoadedModel, rows: Readings) -> Floats:
        part, rows = loaded_model.part, rows[:, self._columns[loaded_model.role.name]]
        if part.rules:
            return np.eye(len(part.classes))[_states_by(part.rules, rows)]
        encoder = loaded_model.encoder.fork()
        return encoder.posteriors(encoder.encode(rows))


def _states_by(rules: Rules, rows: Readings) -> Ints:
    """By the thresholds alone, since single readings have no past for the delays."""
    holds = [(rows[:, c.feature] > c.threshold) == c.above for c in rules.comparisons]
    states = np.full(len(rows), rules.rules[-1].state)
    for rule in reversed(rules.rules):
        if rule.when and rule.after is None:
            states[np.all([holds[index] for index in rule.when], axis=0)] = rule.state
    return states
