"""From labelled rows to each role's codebook, the price curve, and what the central keeps."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from lociq.common.arrays import Floats, Mask
from lociq.common.bundle import Arrays
from lociq.model.examples import thin
from lociq.model.features import feature_mask
from lociq.model.fit import fit_codebook
from lociq.model.folds import LabelledRows
from lociq.model.forest import DEFERRED, fit_forest
from lociq.model.fusion import fuse
from lociq.model.groups import weigh
from lociq.model.hyperparameters import Hyperparameters
from lociq.model.model import Model, Role
from lociq.model.prices import HeldOutDevice, measure_prices, rows_for_prices
from lociq.model.scoring import Scorer
from lociq.model.search import Candidate, balanced, choose, rows_for_search
from lociq.protocol.codebook import Codebook
from lociq.protocol.part import DevicePart
from lociq.protocol.timing import Memory, Timing

_SAMPLE_ROWS = 4000
_DEFERRED_ROWS = 500
_SAMPLE_BYTES = 2 << 20


class RoleSpec(NamedTuple):
    """What is settled about a role before it is fitted."""

    name: str
    columns: tuple[str, ...]
    period_s: float
    window_rows: int
    window_bands: int
    timing: Timing | None = None
    memory: Memory | None = None


def fit_classifiers(
    rows: LabelledRows, classes: tuple[str, ...], inputs: tuple[str, ...], specs: Sequence[RoleSpec]
) -> tuple[Model, LabelledRows, list[HeldOutDevice]]:
    """A model without input checks, and the rows and the devices that its prices came from."""
    masks = [feature_mask(inputs, spec.columns, rows.values.shape[1]) for spec in specs]
    few = rows_for_search(rows)
    chosen = [choose(few.only(mask)) for mask in masks]
    if len(chosen) > 1:
        weights = weigh(Scorer(few), [candidate.evidence for candidate in chosen])
    else:
        chosen, weights = [balanced(few, chosen[0])], np.ones(1)

    roles, devices, priced = [], [], rows_for_prices(rows)
    for spec, mask, best, weight in zip(specs, masks, chosen, weights, strict=True):
        device = _held_out_device(priced.only(mask), few.only(mask), best.recipe, weight)
        devices.append(device if spec.name else device.with_patience(priced))
        part = DevicePart(
            spec.columns,
            classes,
            _fit(rows.only(mask), best.recipe),
            spec.period_s,
            spec.window_rows,
            member=bool(spec.name),
            patience=devices[-1].patience,
            window_bands=spec.window_bands,
            timing=spec.timing,
            memory=spec.memory,
        )
        roles.append(Role(spec.name, part, float(weight)))
    names = [spec.name for spec in specs]
    notes = {
        "recipes": {name: asdict(best.recipe) for name, best in zip(names, chosen, strict=True)},
        "validation": _validation(few, chosen, weights),
        "rows": np.bincount(rows.labels, rows.weight, rows.classes).round().astype(int).tolist(),
    }
    arrays = _central_arrays(rows, dict(zip(names, masks, strict=True)), roles[0].part)
    curve = measure_prices(priced, devices)
    return Model(tuple(roles), curve, inputs, notes=notes, arrays=arrays), priced, devices


def _fit(rows: LabelledRows, recipe: Hyperparameters) -> Codebook:
    return fit_codebook(
        rows.values, rows.labels, rows.classes, recipe, rows.weight, rows.class_weight
    )


def _held_out_device(
    priced: LabelledRows, few: LabelledRows, recipe: Hyperparameters, weight: float
) -> HeldOutDevice:
    folds = np.unique(priced.fold).tolist()
    codebooks = {fold: _fit(few.take(few.fold != fold), recipe) for fold in folds}
    return HeldOutDevice(priced.values, codebooks, weight)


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


def _central_arrays(rows: LabelledRows, masks: dict[str, Mask], part: DevicePart) -> Arrays:
    sample, _ = thin(rows.labels, min(_SAMPLE_ROWS, _SAMPLE_BYTES // rows.values[0].nbytes))
    arrays: Arrays = {
        "fusion.log_prior": rows.log_prior,
        "sample.values": rows.values[sample],
        "sample.label": rows.labels[sample],
    }
    if len(sample) == len(rows.labels) < _DEFERRED_ROWS and not (part.member or part.memory):
        return arrays | {DEFERRED: np.ones(1, bool)}
    plain = np.arange(rows.values.shape[1]) < (part.base_features if part.memory else np.inf)
    for role, mask in (masks | {"": plain}).items():
        arrays |= fit_forest(rows.only(mask).values, rows.labels, rows.classes).to_arrays(role)
    return arrays
