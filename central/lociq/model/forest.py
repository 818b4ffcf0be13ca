"""The rival: a random forest, kept in the model as plain arrays so that a replay can run it."""

from dataclasses import dataclass, fields, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from lociq.common.arrays import Floats, Ints, Readings
from lociq.common.bundle import Arrays
from lociq.common.errors import LociqError, MalformedError
from lociq.inference.jit import lazy_kernel
from lociq.model.examples import thin
from lociq.model.features import feature_mask
from lociq.model.folds import LabelledRows
from lociq.model.model import Model
from lociq.model.trees import FlatTree, flatten_tree

_DEFERRED = "rival.deferred"
"""Marks a model whose sample has all its training rows. Its forest is grown when one is wanted."""
TREES = 50
MAX_ROWS = 50_000
MAX_LEAF_CELLS = 4_000_000
_MOST_WORK = 250_000  # rows × columns tried per split


@dataclass(frozen=True, eq=False)
class Forest:
    """Nodes are numbered so that children follow their parent. A link of ~n means leaf n."""

    roots: NDArray[np.int32]  # (trees,): links
    feature: NDArray[np.int32]  # (nodes,)
    threshold: Floats  # (nodes,): a greater value goes right
    links: NDArray[np.int32]  # (nodes, 3): left, right, and for a missing value
    leaves: NDArray[np.float32]  # (leaves, classes)

    def __post_init__(self) -> None:
        # The kernel checks no bounds, and these arrays come from a file.
        nodes, links = self.feature.size, np.append(self.links, self.roots)
        if not (
            self.feature.shape == self.threshold.shape == (nodes,)
            and self.links.shape == (nodes, 3)
            and (self.roots.ndim, self.leaves.ndim) == (1, 2)
            and links.dtype == self.feature.dtype == np.int32
            and self.feature.min(initial=0) >= 0
            and ((-len(self.leaves) <= links) & (links < nodes)).all()
            and ((self.links < 0) | (self.links > np.arange(nodes)[:, None])).all()
        ):
            raise MalformedError("a model whose forest is damaged; train it again")

    def posteriors(self, values: Readings) -> Floats:
        """One row of class probabilities for each row of (windowed) features."""
        if values.ndim != 2 or values.shape[1] <= self.feature.max(initial=0):
            raise ValueError(f"too few features for this forest: {values.shape}")
        rows = np.ascontiguousarray(values, np.float32)
        return _vote(rows, self.roots, self.feature, self.threshold, self.links, self.leaves)


def with_rival(model: Model, rows: LabelledRows) -> Model:
    """`rows` are those that the model was trained on."""
    arrays: Arrays = {_DEFERRED: np.ones(1, bool)}
    if len(model.arrays["sample.label"]) < len(rows.labels):
        arrays = {
            f"rival.{role}.{name}": array
            for role in dict.fromkeys(["", *(each.name for each in model.roles)])
            for name, array in vars(_grown(model, role, rows.values, rows.labels)).items()
        }
    return replace(model, arrays=model.arrays | arrays)


@lru_cache(maxsize=8)
def rival_forest(model: Model, role: str = "") -> Forest:
    """The forest on one role's columns, or with no role on all of `model.inputs`. No memory."""
    if _DEFERRED in model.arrays:
        return _grown(model, role, model.arrays["sample.values"], model.arrays["sample.label"])
    try:
        return Forest(*(model.arrays[f"rival.{role}.{field.name}"] for field in fields(Forest)))
    except KeyError as error:
        raise LociqError("this model holds no rival forest; `lociq train` stores one") from error


def _grown(model: Model, role: str, values: Readings, labels: Ints) -> Forest:
    part = next((each.part for each in model.roles if each.name == role), None)
    if part:
        own = feature_mask(model.inputs, part.columns, values.shape[1])
        values = values[:, own][:, : part.base_features]
    return fit_forest(values, labels, len(model.classes))


def fit_forest(values: Readings, labels: Ints, classes: int) -> Forest:
    from sklearn.ensemble import RandomForestClassifier  # a second to import; replay needs none

    rows, weight = thin(labels, min(MAX_ROWS, int(_MOST_WORK / values.shape[1] ** 0.5)))
    values, labels = values[rows], labels[rows]
    most_leaves = MAX_LEAF_CELLS // (TREES * classes)
    fitted = RandomForestClassifier(
        TREES,
        min_samples_leaf=2,
        random_state=0,
        n_jobs=-1,
        max_leaf_nodes=most_leaves if len(labels) > 4 * most_leaves else None,
    ).fit(
        np.where(np.isfinite(values), values, np.float32("nan")),
        labels,
        weight if weight.max() > 1 else None,
    )

    return _join([flatten_tree(tree, fitted.classes_, classes) for tree in fitted.estimators_])


def _join(trees: list[FlatTree]) -> Forest:
    sizes = [len(tree.feature) for tree in trees]
    starts = np.cumsum([0, *sizes[:-1]])
    nodes = FlatTree(*map(np.concatenate, zip(*trees, strict=True)))
    inner = nodes.feature >= 0
    leaves_so_far = np.cumsum(~inner, dtype=np.int32)
    link = np.where(inner, np.cumsum(inner, dtype=np.int32) - 1, -leaves_so_far)
    return Forest(
        link[starts],
        nodes.feature[inner].astype(np.int32),
        nodes.threshold[inner],
        link[(nodes.children + np.repeat(starts, sizes)[:, None])[inner]],
        nodes.shares[~inner].astype(np.float32),
    )


@lazy_kernel
def _vote(
    rows: Readings,
    roots: NDArray[np.int32],
    feature: NDArray[np.int32],
    threshold: Floats,
    links: NDArray[np.int32],
    leaves: NDArray[np.float32],
) -> Floats:
    votes = np.zeros((len(rows), leaves.shape[1]))
    for root in roots:
        for i in range(len(rows)):
            node = root
            while node >= 0:
                value = rows[i, feature[node]]
                node = links[node, int(value > threshold[node]) if np.isfinite(value) else 2]
            for c in range(leaves.shape[1]):
                votes[i, c] += leaves[~node, c] / len(roots)
    return votes
