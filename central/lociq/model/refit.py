"""Changing a model's states without its trace: from feature rows, such as the model's own sample.

Such rows do not tell how states and sensors behave in time, so that is kept from the old model.
"""

from collections.abc import Collection
from dataclasses import replace
from operator import attrgetter

import numpy as np

from lociq.common.arrays import Floats, Ints, Readings
from lociq.common.errors import LociqError
from lociq.model.classifiers import RoleSpec, fit_classifiers
from lociq.model.folds import LabelledRows, assign_folds
from lociq.model.forest import with_rival
from lociq.model.input_checks import with_input_checks
from lociq.model.intake import TrainingStreams
from lociq.model.model import Model
from lociq.model.sensors import with_timing_of
from lociq.model.threads import single_threaded
from lociq.protocol.codebook import ALARM_WEIGHT, MAX_CLASSES


@single_threaded()
def refit(
    model: Model,
    rows: Readings,
    labels: Ints,
    classes: tuple[str, ...],
    alarms: Collection[str] | None = None,
) -> Model:
    """A model of the same columns and windows. Without `alarms`, weights stay with their names."""
    if "sample.values" not in model.arrays or "onnx" in model.notes:
        raise LociqError(
            "this model's states are those of its ONNX classifier; "
            "train that on the new states, and then run `lociq train` again"
        )
    if len(classes) > MAX_CLASSES:
        raise LociqError(f"a model has at most {MAX_CLASSES} states; merge some")
    first, weights = model.roles[0], _class_weights(model, classes, alarms)
    if (
        first.part.rules
        and classes == model.classes
        and len(rows) == len(model.arrays["sample.label"])
    ):
        # Only the alarms differ, and rows in no order could not teach the rules' delays again.
        codebook = replace(first.part.codebook, class_weight=weights.astype(np.float32))
        return replace(model, roles=(replace(first, part=replace(first.part, codebook=codebook)),))
    stream = np.zeros(len(labels), np.int64)
    fold, held_out = assign_folds(labels, stream, stream, len(classes))
    labelled = LabelledRows(rows, labels, stream, fold, np.ones(len(labels)), weights)
    settled = attrgetter(*RoleSpec._fields[1:])
    specs = [RoleSpec(role.name, *settled(role.part)) for role in model.roles]
    fitted, _, _ = fit_classifiers(labelled, classes, model.inputs, specs)
    fitted.notes["validation"]["held_out"] = held_out
    streams = TrainingStreams(rows, stream, labels >= 0, labelled, held_out)
    fitted = with_input_checks(fitted, streams, model.notes.get("false_alarms"), ())
    fitted = with_rival(fitted, labelled)
    roles = tuple(
        replace(new, part=replace(new.part, sensor_limits=with_timing_of(old.part, new.part)))
        for old, new in zip(model.roles, fitted.roles, strict=True)
    )
    curve = model.curve if len(model.classes) > 1 and not first.part.rules else fitted.curve
    notes = {key: note for key, note in model.notes.items() if key != "rules"} | fitted.notes
    return replace(fitted, roles=roles, curve=curve, columns=model.columns, notes=notes)


def _class_weights(
    model: Model, classes: tuple[str, ...], alarms: Collection[str] | None
) -> Floats:
    before = dict(zip(model.classes, model.roles[0].part.codebook.class_weight, strict=True))
    weights = np.array([before.get(name, 1.0) for name in classes], np.float64)
    if alarms is None:
        return weights
    raised = np.where(weights > 1, weights, ALARM_WEIGHT)
    return np.where(np.isin(classes, list(alarms)), raised, np.minimum(weights, 1))
