"""Tables trained to discriminate: logistic regression, along the axes of its own weights."""

import numpy as np

from lociq.common.arrays import Floats
from lociq.model.axes import as_integers
from lociq.model.draft import Draft
from lociq.model.examples import Examples
from lociq.model.likelihoods import even_cuts, moments, on_axis
from lociq.model.regression import fit_logistic
from lociq.protocol.codebook import STEPS_PER_SPREAD

_ITERATIONS = 40


def logistic(examples: Examples, penalty: float, most_axes: int) -> Draft:
    weights, bias = _regress(examples, penalty)
    # The weights have rank classes − 1 at most. Their axes are ranked by the logits they move.
    logits = examples.standard @ weights
    rank = min(len(weights), examples.classes - 1, most_axes)
    directions = np.linalg.eigh(logits.T @ logits)[1][:, ::-1][:, :rank]
    projection = as_integers(weights @ directions)
    units = np.abs(weights @ directions).max(axis=0) / np.abs(projection).max(axis=0).clip(1)
    slopes = (directions * units / STEPS_PER_SPREAD).T
    rotated, means, scales = moments(examples, projection)
    components = []
    for axis, column in enumerate(rotated.T):
        at = even_cuts(column, means[:, axis], scales[:, axis])
        half = (at[-1] - at[0]) / (2 * max(len(at) - 1, 1))
        middles = np.append(at - half, at[-1] + half)
        components.append(on_axis(axis, at, column, np.outer(middles, slopes[axis])))
    return Draft(projection, tuple(components), bias)


def _regress(examples: Examples, penalty: float) -> tuple[Floats, Floats]:
    """Minimise the mean log loss + penalty · |weights|² / 2. The bias omits the prior."""
    rows, classes = examples.membership.shape
    # In a basis where the curvature is about even, a few dozen steps are enough.
    variances, vectors = np.linalg.eigh(sum(examples.scatter))
    basis = vectors / np.sqrt(np.maximum(variances, 0) / (4 * classes) + penalty)
    inputs = np.vstack([(examples.standard @ basis).T, np.full(rows, classes**0.5)]).astype(
        np.float32
    )
    penalties = np.append(penalty * (basis**2).sum(axis=0), 1e-6)
    start, log_prior = np.zeros((len(inputs), classes)), np.log(examples.prior)
    weights = fit_logistic(
        inputs, examples.labels, examples.weight, penalties, start, _ITERATIONS, log_prior
    )
    return basis @ weights[:-1], weights[-1] * classes**0.5
