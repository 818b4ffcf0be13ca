"""Two signs of drift: readings unlike those of the training, and more errors than it promised."""

from collections import deque

import numpy as np

from lociq.common.arrays import Floats, Ints, Readings
from lociq.learn.space import FeatureSpace

AUDITS, OUTLIER_QUANTILE = 40, 0.99
OUTLIER_SHARE_ON, OUTLIER_SHARE_OFF = 0.4, 0.15
LABELS, ERROR_SIGMAS, LEAST_EXCESS = 50, 4.0, 0.15
_SHRINKAGE = 0.01
_MOST_FEATURES = 512


class CovariateDriftDetector:
    """Needs no labels. A reading is an outlier if it is far from every class, by Mahalanobis's
    distance over all the features. So a mere change in the classes' shares is no drift."""

    def __init__(self, space: FeatureSpace, sample: Readings, labels: Ints) -> None:
        self.audits: deque[Readings] = deque(maxlen=AUDITS)
        self.alarmed = False
        self._space = space
        scaled = space.scaled(sample)
        present, labels = np.unique(labels, return_inverse=True)
        self._means = np.array([scaled[labels == c].mean(axis=0) for c in range(len(present))])
        inside = scaled - self._means[labels]
        # The limits come from other rows than the covariance, which would find its own too usual.
        self._whiten = _whitening(inside[::2])
        distances = np.linalg.norm(inside @ self._whiten, axis=1)
        overall = np.quantile(distances[1::2], OUTLIER_QUANTILE)
        self._limits = np.array(
            [np.quantile(distances[labels == c], OUTLIER_QUANTILE) for c in range(len(present))]
        ).clip(min=max(overall, 1e-9))

    def take(self, rows: Readings) -> None:
        self.audits.extend(rows)
        if len(self.audits) == AUDITS:
            self.alarmed = self.survey()[0] >= (
                OUTLIER_SHARE_OFF if self.alarmed else OUTLIER_SHARE_ON
            )

    def survey(self) -> tuple[float, int]:
        """The share of the audits that are outliers, and the feature that is furthest out."""
        scaled = self._space.scaled(np.array(self.audits))
        white, centres = scaled @ self._whiten, self._means @ self._whiten
        distances = np.array([np.linalg.norm(white - centre, axis=1) for centre in centres]).T
        relative = distances / self._limits
        outlying = relative.min(axis=1) > 1
        offsets = (scaled - self._means[relative.argmin(axis=1)])[outlying]
        return float(outlying.mean()), int(np.abs(offsets).sum(axis=0).argmax())


class ErrorRateDriftDetector:
    def __init__(self, promised_accuracy: float) -> None:
        self.promised_accuracy = promised_accuracy
        self.right: deque[float] = deque(maxlen=LABELS)
        self.alarmed = False

    @property
    def accuracy(self) -> float:
        return sum(self.right) / len(self.right)

    def take(self, share_right: float) -> None:
        self.right.append(share_right)
        usual = np.clip(self.promised_accuracy, 0.05, 0.95)
        excess = max(ERROR_SIGMAS * np.sqrt(usual * (1 - usual) / len(self.right)), LEAST_EXCESS)
        if len(self.right) >= LABELS // 5:
            self.alarmed = bool(usual - self.accuracy > (excess / 2 if self.alarmed else excess))


def _whitening(inside: Floats) -> Floats:
    """Of a very wide trace, only the leading axes, as there are too few rows for the rest."""
    _, sizes, axes = np.linalg.svd(inside, full_matrices=False)
    spreads = np.sqrt(sizes**2 / len(inside) + _SHRINKAGE)
    return np.asarray((axes.T / spreads)[:, :_MOST_FEATURES])
