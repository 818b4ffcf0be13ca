"""One recipe and some labelled rows make one codebook."""

from dataclasses import replace

import numpy as np

from lociq.common.arrays import Floats, Ints, Readings
from lociq.model.axes import rotate
from lociq.model.draft import Draft, blend, to_codebook
from lociq.model.examples import Examples, class_shares, prepare, thin
from lociq.model.hyperparameters import ComponentSpec, Hyperparameters
from lociq.model.likelihoods import counts, student, thresholds
from lociq.model.logistic import logistic
from lociq.protocol.codebook import Codebook

_MOST_ROWS = 50_000
_MOST_CELLS = 4_000_000


def fit_codebook(
    values: Readings,
    labels: Ints,
    classes: int,
    recipe: Hyperparameters,
    sample_weight: Floats | None = None,
    class_weight: Floats | None = None,
) -> Codebook:
    """Fit rows whose `labels` lie in range(classes). A class may have no rows.

    The rows of a weighted class count for more in the fit. The posteriors stay true probabilities,
    since the weight enters the decision and not the prior.
    """
    class_weight = np.ones(classes) if class_weight is None else np.asarray(class_weight)
    rows, weight = thin(labels, min(_MOST_ROWS, _MOST_CELLS // max(values.shape[1], classes)))
    if sample_weight is not None:
        weight *= sample_weight[rows]
    labels = labels[rows]
    examples = prepare(values[rows], labels, weight * class_weight[labels], classes, recipe.scaling)
    whole = blend([draft(examples, part).times(part.sharpness) for part in recipe.ingredients])
    prior = class_shares(labels, classes, weight)
    # A class without rows stays as unlikely as it was.
    flattening = -recipe.balance * np.log(prior) * (examples.mass > 0)
    whole = replace(whole, bias=whole.bias + flattening)
    return to_codebook(whole, examples.scaler, prior, class_weight)


def draft(examples: Examples, spec: ComponentSpec) -> Draft:
    """Before calibration. The first n components are what asking for n would have given."""
    most = spec.components
    if spec.tables == "logistic":
        return logistic(examples, spec.shrinkage, most)
    if spec.tables == "thresholds":
        return thresholds(examples)
    axes = rotate(examples, spec.rotation, spec.shrinkage)
    if spec.tables == "trees":
        from lociq.model.boosting import boost  # it loads Numba

        if spec.rotation != "none":
            axes = np.hstack([rotate(examples, "none", spec.shrinkage), axes])
        return boost(examples, axes, most, spec.depth)
    return (student if spec.tables == "student" else counts)(examples, axes[:, :most])
