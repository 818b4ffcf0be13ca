"""From labelled rows to each role's codebook, the price curve, and what the central keeps."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from lociq.common.arrays import Floats
from lociq.common.bundle import Arrays
from lociq.model.examples import thin
from lociq.model.features import feature_mask
from lociq.model.fit import fit_codebook
from lociq.model.folds import LabelledRows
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
    """A model without input checks or a rival, and the rows and devices that gave its prices."""
    masks = [feature_mask(inputs, spec.columns, rows.values.shape[1]) for spec in specs]
    few = rows_for_search(rows)
    chosen = [choose(few.only(mask)) for mask in masks]
    if len(chosen) > 1:
        weights = weigh(Scorer(few), [candidate.evidence for candidate in chosen])
    else:
        chosen, weights = [balanced(few, chosen[0])], np.ones(1)

    roles, devices, priced = [], [], rows_for_prices(rows)
    for spec, mask, best, weight in zip(specs, masks, chosen, weights, strict=True):
        seen = {fold: few.only(mask).take(few.fold != fold) for fold in set(priced.fold.tolist())}
        codebooks = {fold: _fit(own, best.recipe) for fold, own in seen.items()}
        devices.append(HeldOutDevice(priced.only(mask).values, codebooks, weight))
        part = DevicePart(
            spec.columns,
            classes,
            _fit(rows.only(mask), best.recipe),
            spec.period_s,
            spec.window_rows,
            member=bool(spec.name),
            window_bands=spec.window_bands,
            timing=spec.timing,
            memory=spec.memory,
        )
        roles.append(Role(spec.name, part, float(weight)))
    notes = {
        "recipes": {s.name: asdict(best.recipe) for s, best in zip(specs, chosen, strict=True)},
        "validation": _validation(few, chosen, weights),
        "rows": np.bincount(rows.labels, rows.weight, rows.classes).round().astype(int).tolist(),
    }
    sample, _ = thin(rows.labels, min(_SAMPLE_ROWS, _SAMPLE_BYTES // rows.values[0].nbytes))
    arrays: Arrays = {
        "fusion.log_prior": rows.log_prior,
        "sample.values": rows.values[sample],
        "sample.label": rows.labels[sample],
    }
    curve = measure_prices(priced, devices)
    return Model(tuple(roles), curve, inputs, notes=notes, arrays=arrays), priced, devices


def _fit(rows: LabelledRows, recipe: Hyperparameters) -> Codebook:
    return fit_codebook(
        rows.values, rows.labels, rows.classes, recipe, rows.weight, rows.class_weight
    )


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
