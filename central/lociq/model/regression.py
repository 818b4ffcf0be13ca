"""The solver for multinomial logistic regression, in training and in online learning."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from lociq.common.arrays import Floats, Ints

NEGLIGIBLE_NATS = 30
"""Odds are held above exp(−30): smaller ones change nothing, and denormal numbers are slow."""


def fit_logistic(
    inputs: NDArray[np.floating],
    labels: Ints,
    weights: Floats,
    penalty: Floats,
    start: Floats,
    steps: int,
    offset: Floats | float = 0.0,
) -> Floats:
    """Minimise mean(weights · log loss) + Σ penalty · coefficient² / 2, by L-BFGS.

    `inputs` is (terms, rows), and its type sets the precision. It should be whitened, so that a few
    steps are enough. `penalty` is by term. `start` and the result are (terms, classes). `offset` is
    added to each class's logit.
    """
    rows, classes, dtype = len(labels), start.shape[1], inputs.dtype
    penalty, offsets = penalty[:, None], np.reshape(offset, (-1, 1)).astype(dtype)
    weight = weights.astype(dtype)
    targets = (np.eye(classes, dtype=dtype)[labels] * weight[:, None]).T

    def loss(flat: Floats) -> tuple[float, Floats]:
        coefficients = flat.reshape(start.shape)
        logits = coefficients.T.astype(dtype) @ inputs + offsets
        logits -= logits.max(axis=0)
        odds = np.exp(np.maximum(logits, -NEGLIGIBLE_NATS))
        total = odds.sum(axis=0)
        log_loss = weights @ (np.log(total) - logits[labels, np.arange(rows)])
        gradient = inputs @ (odds * (weight / total) - targets).T / rows + penalty * coefficients
        return float(log_loss / rows + (penalty * coefficients**2).sum() / 2), gradient.ravel()

    found = minimize(
        loss, start.ravel(), jac=True, method="L-BFGS-B", options={"maxiter": steps, "ftol": 1e-5}
    )
    return np.asarray(found.x.reshape(start.shape))
