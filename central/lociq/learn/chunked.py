"""What the learners that grow batch trees share: gathering rows into chunks."""

from abc import abstractmethod

import numpy as np

from lociq.common.arrays import Floats, Ints, Readings
from lociq.learn.learner import Learner, runs
from lociq.learn.space import FeatureSpace
from lociq.learn.tree_array import Scaled

CHUNK_LABELS = 100


class ChunkedLearner(Learner):
    def __init__(self, space: FeatureSpace) -> None:
        super().__init__(space)
        self._chunk_rows = np.zeros((CHUNK_LABELS, space.features), np.float32)
        self._chunk_labels = np.zeros(CHUNK_LABELS, np.int64)
        self._filled = np.zeros((), np.int64)

    def _learn(self, rows: Readings, labels: Ints, ticks: Floats) -> None:
        scaled = self._scaled(rows)
        for run in runs(len(rows), int(self._filled), CHUNK_LABELS):
            self._observe(scaled[run], labels[run])
            place = slice(int(self._filled), int(self._filled) + run.stop - run.start)
            self._chunk_rows[place], self._chunk_labels[place] = scaled[run], labels[run]
            self._filled[...] = place.stop % CHUNK_LABELS
            if not self._filled:
                self._close(self._chunk_rows, self._chunk_labels)

    def _scaled(self, rows: Readings) -> Scaled:
        return self.space.scaled(rows).astype(np.float32)

    def _observe(self, rows: Scaled, labels: Ints) -> None:
        """See rows before their chunk is full."""

    @abstractmethod
    def _close(self, rows: Scaled, labels: Ints) -> None:
        """Learn a full chunk."""
