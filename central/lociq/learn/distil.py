"""From a learner to a model that devices can run: a transform and tables that agree with it.

The learner relabels the training sample and the recent readings with its probabilities, so that
old rows fill the space without bringing back an old concept.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from lociq.common.arrays import Floats, Ints, Readings
from lociq.inference.backend import load_backend
from lociq.inference.encoder import Encoder
from lociq.learn.learner import Learner
from lociq.model.fit import fit_codebook
from lociq.model.hyperparameters import ComponentSpec, Hyperparameters, recipe_of
from lociq.model.input_checks import widened
from lociq.model.model import Model
from lociq.model.threads import single_threaded
from lociq.protocol.codebook import Codebook

SAMPLE_ROWS, RECENT_ROWS = 1500, 500
RECENT_SHARE = 0.5
"""The recent readings' share of the total weight, which puts the bins where they now lie."""
_LEAST_PROBABILITY = 0.005
_SMALL = (
    ComponentSpec("logistic", "none", shrinkage=1e-5),
    ComponentSpec("trees", "none", depth=2),
)
"""Tried before the trained components: they are a smaller download, and the first extrapolates."""
_ENOUGH_AGREEMENT = 0.97


@single_threaded()
def distil(
    teacher: Learner, frozen: Model, labelled: Readings, audited: Readings, columns: dict[str, Ints]
) -> Model:
    """From recent readings. `columns` are each role's, within a row.

    The input checks are widened for the labelled readings only: an audited one may be a fault.
    """
    recent = np.vstack([labelled, audited])
    sample = frozen.arrays["sample.values"]
    sample, recent = sample[:: -(-len(sample) // SAMPLE_ROWS)], recent[-RECENT_ROWS:]
    pool = np.concatenate([sample, recent])
    row_weight = np.ones(len(pool))
    row_weight[len(sample) :] = min(
        RECENT_SHARE / (1 - RECENT_SHARE) * len(sample) / len(recent), 10
    )
    probabilities = teacher.predict(pool)
    roles = []
    for role in frozen.roles:
        trained, class_weight = recipe_of(frozen, role.name), role.part.codebook.class_weight
        candidates = [*(replace(trained, ingredients=(small,)) for small in _SMALL), trained]
        codebook = _imitate(
            pool[:, columns[role.name]], probabilities, row_weight, candidates, class_weight
        )
        # An ONNX model on the device would decide in place of the tables.
        part = replace(role.part, codebook=codebook, onnx_codebook=None, attachments={})
        roles.append(replace(role, part=widened(part, labelled[:, columns[role.name]])))
    return replace(
        frozen,
        roles=tuple(roles),
        notes=frozen.notes | {"learned": {"from": frozen.id, "by": teacher.name}},
        arrays={name: a for name, a in frozen.arrays.items() if not name.startswith("rival.")},
    )


def _imitate(
    pool: Readings,
    probabilities: Floats,
    row_weight: Floats,
    candidates: Sequence[Hyperparameters],
    class_weight: NDArray[np.float32],
) -> Codebook:
    """By the first candidate that decides as `probabilities` do, or else the closest."""
    classes = probabilities.shape[1]
    rows, labels = np.nonzero(probabilities >= min(_LEAST_PROBABILITY, 0.5 / classes))
    weight = row_weight[rows] * probabilities[rows, labels]
    tried = []
    for hyperparameters in candidates:
        codebook = fit_codebook(
            pool[rows], labels, classes, hyperparameters, weight, class_weight.astype(np.float64)
        )
        encoder = Encoder(codebook, load_backend("numpy"))
        states = encoder.posteriors(encoder.encode(pool)).argmax(axis=1)
        same = states == probabilities.argmax(axis=1)
        if (agreement := np.average(same, weights=row_weight)) >= _ENOUGH_AGREEMENT:
            return codebook
        tried.append((agreement, codebook))
    return max(tried, key=lambda pair: pair[0])[1]
