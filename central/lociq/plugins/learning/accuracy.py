"""How the model in service has done on the labels, beside the frozen one, in bounded memory."""

import numpy as np

from lociq.common.arrays import Floats

SERIES = ("with learning", "frozen model")
MAX_POINTS = 64
FIRST_WIDTH_LABELS = 10


class AccuracyHistory:
    def __init__(self) -> None:
        self.bins: Floats = np.zeros((MAX_POINTS, 1 + len(SERIES)))
        """For each stretch of labels: their number, and how many each series got right."""

    def add(self, *right: float) -> None:
        width = max(self.bins[0, 0], FIRST_WIDTH_LABELS)
        if self.bins[-1, 0] >= width:
            pairs = self.bins[::2] + self.bins[1::2]
            self.bins, width = np.vstack([pairs, np.zeros_like(pairs)]), 2 * width
        self.bins[np.argmax(self.bins[:, 0] < width)] += (1, *right)

    def curves(self) -> dict[str, list[list[float]]]:
        used = self.bins[self.bins[:, 0] > 0]
        ends, shares = used[:, 0].cumsum(), (used[:, 1:] / used[:, :1]).round(3)
        return {n: np.column_stack([ends, shares[:, i]]).tolist() for i, n in enumerate(SERIES)}
