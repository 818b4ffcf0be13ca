"""Hoeffding trees: VFDT (Domingos and Hulten, 2000) and CVFDT (Hulten, Spencer and Domingos, 2001).

Both split in two at a bin's edge, by Gini gain, whose range R is 1.
"""

from typing import ClassVar

import numpy as np

from lociq.common.arrays import Floats, Ints, Readings
from lociq.learn.hoeffding_kernels import FREE, NONE, Nodes, SlidingWindow, Slots, run
from lociq.learn.learner import Learner
from lociq.learn.space import BINS, FeatureSpace

MAX_NODES = 1024
COUNT_BYTES = 8 << 20


class HoeffdingTree(Learner):
    """VFDT. It breaks ties, looks for a split only now and then, drops poor features, and gives
    its memory to the leaves that promise most."""

    name = "hoeffding"
    window_labels: ClassVar[int] = 0

    def __init__(self, space: FeatureSpace, count_bytes: int = COUNT_BYTES) -> None:
        super().__init__(space)
        cells = (space.features, BINS, space.classes)
        slots = int(np.clip(count_bytes // (4 * np.prod(cells)), 3, MAX_NODES))
        self._nodes = Nodes(
            feature=np.full(MAX_NODES, FREE),
            cut=np.zeros(MAX_NODES, np.int64),
            children=np.full((MAX_NODES, 2), NONE),
            alternate=np.full(MAX_NODES, NONE),
            slot=np.full(MAX_NODES, NONE),
            born=np.zeros(MAX_NODES, np.int64),
            visits=np.zeros(MAX_NODES, np.int64),
            lead=np.zeros(MAX_NODES, np.int64),
            votes=np.zeros((MAX_NODES, space.classes)),
            inherited=np.ones((MAX_NODES, space.classes)),
        )
        self._slots = Slots(
            np.full(slots, NONE),
            np.zeros((slots, *cells), np.int32),
            np.zeros((slots, space.features), np.bool_),
        )
        self._window = SlidingWindow(
            np.zeros((self.window_labels, space.features), np.uint8),
            np.zeros(self.window_labels, np.int64),
            np.zeros(1, np.int64),
        )
        self._nodes.feature[0], self._nodes.slot[0], self._slots.owner[0] = NONE, 0, 0

    def _predict(self, rows: Readings) -> Floats:
        return self._run(rows, np.full(len(rows), -1))

    def _learn(self, rows: Readings, labels: Ints, ticks: Floats) -> None:
        self._run(rows, labels)

    def _run(self, rows: Readings, labels: Ints) -> Floats:
        return run(self.space.binned(rows), labels, self._nodes, self._slots, self._window)


class AdaptiveTree(HoeffdingTree):
    """CVFDT. Every node counts the rows in a window. Where another split has become better, an
    alternate subtree grows, and takes over once it is the more accurate."""

    name = "cvfdt"
    window_labels = 5000
