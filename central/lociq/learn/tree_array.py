"""A fixed number of small batch trees: the members of an ensemble, or the models of concepts."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.tree import DecisionTreeClassifier

from lociq.common.arrays import Floats, Ints
from lociq.inference.jit import kernel
from lociq.model.trees import flatten_tree

MAX_LEAVES = 32
Scaled = NDArray[np.float32]


class TreeArray(NamedTuple):
    feature: Ints  # (trees, nodes); negative for a leaf
    threshold: Floats
    children: Ints  # (trees, nodes, 2)
    shares: Floats  # (trees, nodes, classes)

    @classmethod
    def of(cls, trees: int, classes: int) -> "TreeArray":
        """Trees that know nothing yet."""
        shape = (trees, 2 * MAX_LEAVES)
        return cls(
            np.full(shape, -1),
            np.zeros(shape),
            np.zeros((*shape, 2), np.int64),
            np.full((*shape, classes), 1 / classes),
        )

    def grow(self, tree: int, rows: Scaled, labels: Ints) -> None:
        # A split has to gain more than one mislabelled row could, or the tree learns the noise.
        fitted = DecisionTreeClassifier(
            max_leaf_nodes=MAX_LEAVES,
            min_samples_leaf=3,
            min_impurity_decrease=1.5 / len(rows),
            random_state=0,
        ).fit(rows, labels)
        classes = self.shares.shape[2]
        flat = flatten_tree(fitted, fitted.classes_, classes)
        used = slice(len(flat.feature))
        self.feature[tree, used], self.threshold[tree, used] = flat.feature, flat.threshold
        self.children[tree, used] = flat.children[:, :2]
        votes = 1 / classes + flat.shares * flat.rows[:, None]
        self.shares[tree, used] = votes / votes.sum(axis=1, keepdims=True)

    def copy_tree(self, source: int, target: int) -> None:
        for array in self:
            array[target] = array[source]

    def predict(self, rows: Scaled) -> Floats:
        """(rows, trees, classes)"""
        leaves = _leaves(rows, self.feature, self.threshold, self.children)
        return self.shares[np.arange(len(self.shares)), leaves]

    def likelihoods(self, rows: Scaled, labels: Ints) -> Floats:
        """(rows, trees): the probability that each tree gives to each row's label."""
        return self.predict(rows)[np.arange(len(rows)), :, labels]


@kernel
def _leaves(rows: Scaled, feature: Ints, threshold: Floats, children: Ints) -> Ints:
    leaves = np.empty((len(rows), len(feature)), np.int64)
    for row in range(len(rows)):
        for tree in range(len(feature)):
            node = 0
            while feature[tree, node] >= 0:
                above = rows[row, feature[tree, node]] > threshold[tree, node]
                node = children[tree, node, int(above)]
            leaves[row, tree] = node
    return leaves
