"""Two signs of drift: readings unlike those of the training, and more errors than it promised."""

from collections import deque
from collections.abc import Iterable

import numpy as np

from lociq.common.arrays import Floats, Ints, Readings
from lociq.learn.space import FeatureSpace

INLIER = -1
OUTLIER_QUANTILE = 0.99
OUTLIER_SHARE_ON, OUTLIER_SHARE_OFF = 0.4, 0.15
LABELS, ERROR_SIGMAS, LEAST_EXCESS = 50, 4.0, 0.15
_SHRINKAGE = 0.01
_MOST_FEATURES = 512


class OutlierTest:
    """A reading is an outlier if it is far from every class, by Mahalanobis's distance over all
    the features. So a mere change in the classes' shares is no drift."""

    def __init__(self, space: FeatureSpace, sample: Readings, labels: Ints) -> None:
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

    def __call__(self, rows: Readings) -> list[int]:
        """For each row, the feature that is furthest out, or INLIER."""
        scaled = self._space.scaled(rows)
        white, centres = scaled @ self._whiten, self._means @ self._whiten
        distances = np.array([np.linalg.norm(white - centre, axis=1) for centre in centres]).T
        relative = distances / self._limits
        furthest = np.abs(scaled - self._means[relative.argmin(axis=1)]).argmax(axis=1)
        return list(np.where(relative.min(axis=1) > 1, furthest, INLIER).tolist())


class CovariateDriftDetector:
    """Needs no labels: it watches the share of outliers among the last readings."""

    def __init__(self, readings: int) -> None:
        self.results: deque[int] = deque(maxlen=readings)
        self.alarmed = False

    @property
    def share(self) -> float:
        return 1 - self.results.count(INLIER) / len(self.results)

    @property
    def worst_feature(self) -> int:
        return max(sorted(set(self.results) - {INLIER}), key=self.results.count)

    def take(self, results: Iterable[int]) -> None:
        """As `OutlierTest` gives them."""
        self.results.extend(results)
        if len(self.results) == self.results.maxlen:
            self.alarmed = self.share >= (OUTLIER_SHARE_OFF if self.alarmed else OUTLIER_SHARE_ON)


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
