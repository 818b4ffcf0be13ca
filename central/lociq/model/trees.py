"""A fitted scikit-learn tree as plain arrays, which can be stored and run without it."""

from typing import Any, NamedTuple

import numpy as np

from lociq.common.arrays import Floats, Ints


class FlatTree(NamedTuple):
    """By node. The root is node 0, and children follow their parent."""

    feature: Ints  # negative for a leaf
    threshold: Floats  # a greater value goes right
    children: Ints  # (nodes, 3): left, right, and for a missing value; −1 for a leaf
    shares: Floats  # (nodes, classes): each class's share of the node's training rows
    rows: Ints  # how many training rows reached the node


def flatten_tree(estimator: Any, seen_classes: Ints, classes: int) -> FlatTree:
    """`seen_classes` is the `classes_` of the tree, or of the forest that it belongs to."""
    tree = estimator.tree_
    left, right = tree.children_left, tree.children_right
    shares = np.zeros((tree.node_count, classes))
    shares[:, seen_classes] = tree.value[:, 0]
    children = np.column_stack([left, right, np.where(tree.missing_go_to_left, left, right)])
    return FlatTree(tree.feature, tree.threshold, children, shares, tree.n_node_samples)
