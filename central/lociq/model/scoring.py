"""How good some held-out evidence is, and how far to trust it."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar

from lociq.common.arrays import Floats, Ints
from lociq.inference.jit import lazy_kernel
from lociq.inference.softmax import softmax
from lociq.inference.tables import SURE_NATS
from lociq.model.examples import thin
from lociq.model.folds import LabelledRows
from lociq.model.regression import NEGLIGIBLE_NATS

Evidence = NDArray[np.float32]
"""(rows, classes): the log score less the log prior, in nats."""

_PRICES = (0.25, 1.0, 4.0)
_MOST_SHARPNESS = 2.5
_CALIBRATION_ROWS = 3000


class Scorer:
    def __init__(self, rows: LabelledRows) -> None:
        self._rows = rows
        self._log_prior = rows.log_prior.astype(np.float32)[:, None]
        self._sample, weight = thin(rows.labels, _CALIBRATION_ROWS)
        weight *= rows.weight[self._sample]
        self._share = weight / weight.sum()

    def brier(self, evidence: Evidence) -> float:
        """The squared error of the posteriors, from 0 to 2."""
        return self._brier(evidence[self._sample].T.copy())

    def sharpness(self, evidence: Evidence, least: float) -> float:
        """The factor on the evidence with the least Brier score.

        The log loss would let one drifted source, wrong with certainty, blunt all posteriors.
        """
        sample = evidence[self._sample].T.copy()
        found = minimize_scalar(
            lambda log: self._brier(sample * np.float32(np.exp(log))),
            bounds=(math.log(least), math.log(_MOST_SHARPNESS)),
            method="bounded",
            options={"xatol": 0.05},
        )
        return float(np.exp(found.x))

    def score(self, evidence: Evidence) -> float:
        """Accuracy under `push` less the frames' cost, less half the Brier score.

        The first is what the user gets. It moves in steps of whole episodes, and the second
        steadies it.
        """
        rows, worth = self._rows, self._rows.worth
        lead = leads(evidence + self._log_prior.T, rows.class_weight)
        gains = []
        for price in _PRICES:
            states, changes = simulate_regret(lead, rows.stream, price / rows.class_weight)
            accuracy = np.average(states == rows.labels, weights=worth)
            gains.append(accuracy - price * changes / len(lead))
        return float(np.mean(gains)) - self.brier(evidence) / 2

    def _brier(self, sample_by_class: Evidence) -> float:
        scores = sample_by_class + self._log_prior
        errors = softmax(np.maximum(scores - scores.max(axis=0), -NEGLIGIBLE_NATS), axis=0)
        errors[self._rows.labels[self._sample], np.arange(len(self._sample))] -= 1
        return float((errors * errors).sum(axis=0) @ self._share)


def leads(scores: NDArray[np.floating], class_weight: Floats) -> Floats:
    """From log scores in nats: how far each class is behind the best, from 0 down to −1."""
    weighted = scores + np.log(class_weight)
    behind = (weighted - weighted.max(axis=1, keepdims=True)) / SURE_NATS
    return np.ascontiguousarray(np.maximum(behind, -1), np.float64)


@lazy_kernel
def simulate_regret(lead: Floats, stream: Ints, limits: Floats) -> tuple[Ints, int]:
    """The rule of `Regret` on bare `leads`, quick enough to compare hundreds of candidates.

    Return each row's state, and the number of changes.
    """
    states, regret, held, changes = np.empty(len(lead), np.int64), np.zeros(lead.shape[1]), 0, 0
    for i in range(len(stream)):
        leader, most = held, 0.0
        for c in range(len(regret)):
            gain = lead[i, c] - lead[i, held]
            regret[c] = max(regret[c] + gain, 0.0)
            if gain > 0.0 and regret[c] > max(limits[c], most):
                leader, most = c, regret[c]
        if i == 0 or stream[i] != stream[i - 1]:
            held, regret[:] = int(lead[i].argmax()), 0.0
        elif leader != held:
            held, regret[:], changes = leader, 0.0, changes + 1
        states[i] = held
    return states, changes
