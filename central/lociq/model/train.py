"""From a labelled trace to a model."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from lociq.common.arrays import Floats, Mask
from lociq.common.bundle import Arrays
from lociq.common.errors import LociqError
from lociq.model import intake
from lociq.model.examples import thin
from lociq.model.features import usual_period_s, windowed
from lociq.model.fit import fit_codebook
from lociq.model.folds import LabelledRows
from lociq.model.forest import fit_forest
from lociq.model.fusion import fuse
from lociq.model.groups import split_columns, weigh
from lociq.model.hyperparameters import Hyperparameters
from lociq.model.imported import Imported
from lociq.model.model import Model, Role
from lociq.model.prices import HeldOutDevice, measure_prices, rows_for_prices
from lociq.model.scoring import Scorer
from lociq.model.search import Candidate, balanced, choose, rows_for_search
from lociq.protocol.codebook import Codebook
from lociq.protocol.part import DevicePart
from lociq.traces.trace import Trace

_SAMPLE_ROWS = 4000
_SAMPLE_BYTES = 2 << 20


@dataclass(frozen=True)
class TrainOptions:
    window_s: float | None = None
    devices: tuple[tuple[str, str], ...] = ()
    """Each device's name, and a glob for its columns."""
    class_weights: dict[str, float] = field(default_factory=dict)
    onnx: Path | None = None
    onnx_at: Literal["device", "central"] = "device"


DEFAULTS = TrainOptions()


def train(trace: Trace, options: TrainOptions = DEFAULTS) -> Model:
    """The same trace and options give the same model each time."""
    if options.onnx and options.devices:
        raise LociqError(
            "an ONNX model needs all the columns on one device; leave out --device or --onnx"
        )
    intake.check_labels(trace)
    class_weight = intake.class_weights(trace.classes, options.class_weights)
    columns = split_columns(trace.features, options.devices) or {"": trace.features}
    trace = _narrowed(trace, {column for own in columns.values() for column in own})
    period_s, window_rows = usual_period_s(trace), 0
    if options.window_s:
        window_rows = intake.rows_per_window(options.window_s, period_s, len(trace.features))
        period_s *= window_rows
    rows, held_out = intake.labelled_rows(windowed(trace, window_rows), period_s, class_weight)
    onnx = options.onnx and Imported.admit(options.onnx, rows.values.shape[1], trace.classes)

    per_column = rows.values.shape[1] // len(trace.features)
    masks = [np.isin(trace.features, own).repeat(per_column) for own in columns.values()]
    few = rows_for_search(rows)
    chosen = [choose(_columns(few, mask)) for mask in masks]
    if len(chosen) > 1:
        weights = weigh(Scorer(few), [candidate.evidence for candidate in chosen])
    else:
        chosen, weights = [balanced(few, chosen[0])], np.ones(1)

    roles, devices, played = [], [], rows_for_prices(rows)
    for (name, own), mask, best, weight in zip(
        columns.items(), masks, chosen, weights, strict=True
    ):
        codebook = _fit(_columns(rows, mask), best.recipe)
        part = DevicePart(own, trace.classes, codebook, period_s, window_rows, member=bool(name))
        device = _held_out_device(_columns(played, mask), _columns(few, mask), best.recipe, weight)
        devices.append(device if name or onnx else device.with_patience(played))
        roles.append(Role(name, replace(part, patience=devices[-1].patience), float(weight)))
    model = Model(
        tuple(roles),
        measure_prices(played, devices),
        trace.features,
        trace.columns,
        notes={
            "recipes": {name: asdict(c.recipe) for name, c in zip(columns, chosen, strict=True)},
            "validation": {"held_out": held_out, **_validation(few, chosen, weights)},
            "rows": np.bincount(rows.labels, minlength=rows.classes).tolist(),
        },
        arrays=_central_arrays(rows, dict(zip(columns, masks, strict=True))),
    )
    if onnx and options.onnx_at == "device":
        return onnx.on_device(model, played)
    return onnx.at_central(model, played, devices[0]) if onnx else model


def _narrowed(trace: Trace, wanted: set[str]) -> Trace:
    if len(wanted) == len(trace.features):
        return trace
    kept = np.isin(trace.features, list(wanted))
    features = tuple(name for name in trace.features if name in wanted)
    return replace(trace, features=features, values=trace.values[:, kept])


def _columns(rows: LabelledRows, mask: Mask) -> LabelledRows:
    return rows if mask.all() else replace(rows, values=rows.values[:, mask])


def _fit(rows: LabelledRows, recipe: Hyperparameters) -> Codebook:
    return fit_codebook(
        rows.values, rows.labels, rows.classes, recipe, rows.weight, rows.class_weight
    )


def _held_out_device(
    played: LabelledRows, few: LabelledRows, recipe: Hyperparameters, weight: float
) -> HeldOutDevice:
    folds = np.unique(played.fold).tolist()
    codebooks = {fold: _fit(few.take(few.fold != fold), recipe) for fold in folds}
    return HeldOutDevice(played.values, codebooks, weight)


def _validation(rows: LabelledRows, chosen: list[Candidate], weights: Floats) -> dict[str, Any]:
    """Per held-out row with every value known: the accuracy, each class's recall (None without
    rows), and each role's accuracy on its own."""

    def right(scores: Floats) -> Floats:
        states = (scores + np.log(rows.class_weight)).argmax(axis=1)
        return np.asarray(rows.weight * (states == rows.labels))

    alone = [rows.log_prior + candidate.evidence for candidate in chosen]
    together = right(fuse(rows.log_prior, zip(weights, alone, strict=True)))
    hits, totals = (np.bincount(rows.labels, w, rows.classes) for w in (together, rows.weight))
    return {
        "accuracy": hits.sum() / totals.sum(),
        "recall": [hit / total if total else None for hit, total in zip(hits, totals, strict=True)],
        "alone": [right(scores).sum() / totals.sum() for scores in alone],
    }


def _central_arrays(rows: LabelledRows, masks: dict[str, Mask]) -> Arrays:
    sample, _ = thin(rows.labels, min(_SAMPLE_ROWS, _SAMPLE_BYTES // rows.values[0].nbytes))
    arrays: Arrays = {
        "fusion.log_prior": rows.log_prior,
        "sample.values": rows.values[sample],
        "sample.label": rows.labels[sample],
    }
    for role, mask in ({"": np.ones(rows.values.shape[1], bool)} | masks).items():
        arrays |= fit_forest(_columns(rows, mask).values, rows.labels, rows.classes).to_arrays(role)
    return arrays
