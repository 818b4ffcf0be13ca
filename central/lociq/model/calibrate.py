"""Calibrating one device from a few labelled readings.

The device is taken to read (1 + a) · x + b where the training devices read x. Its mean reading of
each state is compared with the model's sample by generalised least squares, so the comparison
counts most in the directions in which a state hardly varies. Priors keep a and b small. Several are
tried, and judged by the model's own posteriors against no calibration at all.

No calibration is better than a wrong one. So each label is judged by a fit that saw none of its
readings, the gain must be clear, and the states that have no labels must not suffer.
"""

import numpy as np

from lociq.common.arrays import Floats, Ints, Readings
from lociq.inference.backend import load_backend
from lociq.inference.calibration import Calibration
from lociq.inference.encoder import Encoder
from lociq.model.examples import MAX_COLUMNS
from lociq.model.explanation import role_sample
from lociq.model.model import Model
from lociq.model.threads import single_threaded

_PRIORS = ((0.03, 0.01), (0.1, 0.01), (0.003, 0.3), (0.1, 0.3), (0.03, 3.0))
"""The likely size of a gain error, and of an offset in spreads."""
_SHARED_VARIANCE = 0.1
"""The share of a state's variance that its labelled readings have in common, however many."""
_FOLDS = 5
_LEAST_GAIN = 0.02
"""In Brier score."""
_LEAST_SIGMAS = 1.28
"""Of that gain over the labels: nine in ten useless calibrations fall short of it."""
_MOST_HARM = 0.02
"""The accuracy that an unlabelled state may lose, if the device has always read it correctly."""
_NEGLIGIBLE_SPREADS = 0.002


@single_threaded()
def calibrate(model: Model, rows: Readings, labels: Ints, given_as: Ints) -> bytes | None:
    """A packed `Calibration`, or None if none surely helps. `rows` are raw features.

    Readings of one label are much alike, and have the same number in `given_as`.
    """
    if "sample.values" not in model.arrays or model.roles[0].part.rules:
        return None
    part, sample, sample_labels = role_sample(model, "")
    known = np.isin(labels, sample_labels)
    rows, labels, label_of = rows[known], labels[known], given_as[known]
    label_of = np.unique(label_of, return_inverse=True)[1]
    if not label_of.any():
        return None
    reference = _Reference(sample, sample_labels, np.flatnonzero(part.codebook.gain)[:MAX_COLUMNS])
    encoder = Encoder(part.codebook, load_backend("numpy"))

    def scores(readings: Readings, truth: Ints, groups: Ints) -> tuple[Floats, Floats]:
        """Each group's accuracy and Brier score."""
        posteriors = encoder.posteriors(encoder.fork().encode(readings))
        right = posteriors.argmax(axis=1) == truth
        posteriors[np.arange(len(truth)), truth] -= 1
        sizes = np.bincount(groups).clip(1)
        brier = (posteriors**2).sum(axis=1)
        return np.bincount(groups, right) / sizes, np.bincount(groups, brier) / sizes

    def held_out(prior: tuple[float, float]) -> tuple[Floats, Floats]:
        corrected = np.empty_like(rows)
        for held in label_of % _FOLDS == np.arange(_FOLDS)[:, None]:
            corrected[held] = reference.fit(rows[~held], labels[~held], prior).apply(rows[held])
        return scores(corrected, labels, label_of)

    tried = {prior: held_out(prior) for prior in _PRIORS}
    prior = min(tried, key=lambda prior: tried[prior][1].sum())
    (accuracy, brier), (plain_accuracy, plain_brier) = tried[prior], scores(rows, labels, label_of)
    if not _clearly_helps(accuracy - plain_accuracy, plain_brier - brier):
        return None
    blob = reference.fit(rows, labels, prior).pack()
    corrected = Calibration.unpack(blob, rows.shape[1]).apply(sample)
    before, after = (scores(each, sample_labels, sample_labels)[0] for each in (sample, corrected))
    return blob if np.delete(before - after, labels).max(initial=0) <= _MOST_HARM else None


def _clearly_helps(accuracy_gains: Floats, brier_gains: Floats) -> bool:
    """Whether it puts half a label right, with many labels gaining or none losing."""
    is_broad = brier_gains.sum() >= _LEAST_SIGMAS * np.linalg.norm(brier_gains)
    mends = len(accuracy_gains) > 2 and accuracy_gains.max() > 0.5 and accuracy_gains.min() >= 0
    helps = accuracy_gains.sum() > 0.5 and brier_gains.mean() >= _LEAST_GAIN
    return bool(helps and (is_broad or mends))


class _Reference:
    """Each state's mean and the pooled precision of the training rows, in spreads, not centred."""

    def __init__(self, sample: Readings, labels: Ints, used: Ints) -> None:
        values = sample[:, used].astype(np.float64)
        values = np.where(np.isfinite(values), values, np.nan)
        varies = np.fmax.reduce(values) > np.fmin.reduce(values)
        self._used, values = used[varies], values[:, varies]
        self._spread = np.nanstd(values, axis=0)
        values = np.where(np.isnan(values), np.nanmean(values, axis=0), values) / self._spread
        self._means = np.zeros((labels.max() + 1, len(self._used)))
        for state in np.unique(labels):
            self._means[state] = values[labels == state].mean(axis=0)
        deviations = values - self._means[labels]
        ridge = 1e-3 * np.eye(len(self._used))
        self._precision = np.linalg.inv(deviations.T @ deviations / len(values) + ridge)

    def fit(self, rows: Readings, labels: Ints, prior: tuple[float, float]) -> Calibration:
        errors = rows[:, self._used] / self._spread - self._means[labels]
        errors[~np.isfinite(errors)] = 0.0
        states, counts = np.unique(labels, return_counts=True)
        means, weight = self._means[states], 1 / (1 / counts + _SHARED_VARIANCE)
        pulls = np.array([errors[labels == s].mean(axis=0) for s in states]) @ self._precision
        # The normal equations for a and b. The gains have a common part, such as a supply voltage.
        design, size = np.hstack([means, np.ones_like(means)]), len(self._used)
        normal = (design.T * weight) @ design * np.tile(self._precision, (2, 2))
        normal[:size, :size] += (np.eye(size) - 1 / (size + 1)) / prior[0] ** 2
        normal[size:, size:] += np.eye(size) / prior[1] ** 2
        a, b = np.linalg.solve(normal, weight @ (design * np.tile(pulls, 2))).reshape(2, size)

        a = a.clip(-0.9, 9)
        matters = np.abs(self._means * a + b).max(axis=0) > _NEGLIGIBLE_SPREADS
        gain, offset = np.ones(rows.shape[1], np.float32), np.zeros(rows.shape[1], np.float32)
        gain[self._used[matters]] = (1 / (1 + a))[matters]
        offset[self._used[matters]] = (-b * self._spread / (1 + a))[matters]
        return Calibration(gain, offset)
