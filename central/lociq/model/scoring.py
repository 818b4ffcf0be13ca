"""How good some held-out evidence is, and how far to trust it."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar

from lociq.inference.softmax import softmax
from lociq.model.examples import thin
from lociq.model.folds import LabelledRows
from lociq.model.patience import leads, simulate_regret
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
        rows = self._rows
        lead = leads(evidence + self._log_prior.T, rows.class_weight)
        gains = []
        for price in _PRICES:
            right, frames = simulate_regret(lead, rows, price)
            gains.append(right.sum() - price * frames.sum())
        return float(np.mean(gains)) - self.brier(evidence) / 2

    def _brier(self, sample_by_class: Evidence) -> float:
        scores = sample_by_class + self._log_prior
        errors = softmax(np.maximum(scores - scores.max(axis=0), -NEGLIGIBLE_NATS), axis=0)
        errors[self._rows.labels[self._sample], np.arange(len(self._sample))] -= 1
        return float((errors * errors).sum(axis=0) @ self._share)
