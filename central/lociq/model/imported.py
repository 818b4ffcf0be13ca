"""A user's ONNX classifier, packed into a model."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from lociq.common.arrays import Floats
from lociq.common.errors import LociqError
from lociq.inference.onnx import OnnxClassifier
from lociq.model.draft import Draft, to_codebook
from lociq.model.folds import LabelledRows
from lociq.model.likelihoods import BINS, on_axis
from lociq.model.model import Model, Role
from lociq.model.prices import HeldOutDevice, SecondOpinionDevice, measure_prices
from lociq.model.scaling import Scaler
from lociq.protocol.codebook import Codebook

_STEPS = 1 << 16
_SMALL = (0.0001, 0.002, 0.01)
_LEAST_AGREEMENT = 0.8
"""Calibrated probabilities part from the label on a few rows; scores of another kind on most."""
_LEAST_GAIN_IN_RECALL = 0.2
"""However one guesses, the classes' recalls add up to about 1."""


@dataclass(frozen=True)
class Imported:
    """The classifier has usually seen the training rows. That hides its false alarms, so its best
    price comes out low, which costs bytes and not accuracy."""

    blob: bytes
    classifier: OnnxClassifier

    @classmethod
    def admit(cls, path: Path, features: int, classes: tuple[str, ...]) -> Self:
        from lociq.model.onnx_check import read_onnx  # slow to import, and seldom needed

        blob = read_onnx(path)
        return cls(blob, OnnxClassifier(blob, features, classes))

    def on_device(self, model: Model, rows: LabelledRows) -> Model:
        """The device keeps the trained codebook too, for when onnxruntime fails it."""
        probabilities = self._checked_posteriors(rows)
        codebook = probability_codebook(probabilities, np.exp(rows.log_prior), rows.class_weight)
        part = replace(model.roles[0].part, onnx_codebook=codebook, attachments={"onnx": self.blob})
        codebooks = dict.fromkeys(np.unique(rows.fold).tolist(), codebook)
        curve = measure_prices(rows, [HeldOutDevice(probabilities.astype(np.float32), codebooks)])
        notes = model.notes | _note("device", probabilities, rows)
        return replace(model, roles=(Role("", part),), curve=curve, notes=notes)

    def at_central(self, model: Model, rows: LabelledRows, device: HeldOutDevice) -> Model:
        probabilities = self._checked_posteriors(rows)
        asking = SecondOpinionDevice(device.values, device.codebooks, opinions=probabilities)
        return replace(
            model,
            roles=(Role("", replace(model.roles[0].part, second_opinion=True)),),
            curve=measure_prices(rows, [asking]),
            notes=model.notes | _note("central", probabilities, rows),
            arrays=model.arrays | {"opinion.onnx": np.frombuffer(self.blob, np.uint8)},
        )

    def _checked_posteriors(self, rows: LabelledRows) -> Floats:
        probabilities = self.classifier.posteriors(rows.values)
        states, own = probabilities.argmax(axis=1), self.classifier.own_labels(rows.values)
        if own is not None and (agreement := np.mean(states == own)) < _LEAST_AGREEMENT:
            raise LociqError(
                f"the ONNX model's highest score is that of its own label in only {agreement:.0%} "
                "of the rows; export a model that gives one probability for each class"
            )
        totals = np.bincount(rows.labels, rows.weight)
        hits = np.bincount(rows.labels, rows.weight * (states == rows.labels))
        # A model that favours rare classes may be right less often than a guess, and still useful.
        recalls = hits[totals > 0] / totals[totals > 0]
        if hits.sum() <= totals.max() and recalls.sum() < 1 + _LEAST_GAIN_IN_RECALL:
            raise LociqError(
                f"the ONNX model gets {hits.sum() / totals.sum():.3f} of the rows right, and "
                f"guessing {totals.max() / totals.sum():.3f}; check that it takes the columns in "
                "the trace's order and units, and has the same classes"
            )
        return probabilities


def _note(place: str, probabilities: Floats, rows: LabelledRows) -> dict[str, object]:
    accuracy = float(np.mean(probabilities.argmax(axis=1) == rows.labels))
    return {"onnx": {"at": place, "accuracy": accuracy}}


def probability_codebook(probabilities: Floats, prior: Floats, class_weight: Floats) -> Codebook:
    """Takes class probabilities as its features, and gives them back as its posterior.

    Component c bins p(c), and adds log p(c) to class c alone.
    """
    classes = len(prior)
    edges = np.union1d(_SMALL, np.linspace(0, 1, BINS + 1 - len(_SMALL)))
    at, middles = (edges[1:-1] * _STEPS).astype(np.float32), (edges[:-1] + edges[1:]) / 2
    components = tuple(
        on_axis(c, at, probabilities[:, c] * _STEPS, np.outer(np.log(middles), np.eye(classes)[c]))
        for c in np.argsort(-prior, kind="stable").tolist()
    )
    scaler = Scaler(
        np.zeros(classes, np.uint8),
        np.zeros(classes, np.float32),
        np.full(classes, _STEPS, np.float32),
    )
    draft = Draft(np.eye(classes, dtype=np.int16), components, -np.log(prior))
    return to_codebook(draft, scaler, prior, class_weight)
