"""Supervised bins: boosted oblivious trees.

An oblivious tree makes the same split at every node of one depth. Five splits make a grid
of 32 bins, so each tree is one component, and its leaves are that component's table.
"""

import numpy as np
from numpy.typing import NDArray

from lociq.common.arrays import Bins, Floats, Ints
from lociq.inference.jit import kernel
from lociq.inference.softmax import softmax
from lociq.model.axes import Projection
from lociq.model.draft import Component, Draft
from lociq.model.examples import Examples, thin
from lociq.model.likelihoods import quantile_cuts

_LEVELS = 128
_LEARNING_RATE = 0.3
_RIDGE = 3.0
_LONGEST_STEP_NATS = 1.5
_ROWS_PER_TREE = 2500


def boost(examples: Examples, projection: Projection, trees: int, depth: int) -> Draft:
    """Newton steps on the log loss. Each split is chosen among a few axes drawn at random,
    which spreads the decision over many sensors, as a forest does."""
    random = np.random.default_rng(0)
    cuts, levels = _quantise(examples, projection)
    axes, rows = levels.shape
    tried_axes = min(axes, max(2, round(0.7 * axes**0.5)))
    step, leaves = 1 << np.arange(depth), 1 << depth
    weight = examples.weight.astype(np.float32)
    targets = examples.membership.T.astype(np.float32, order="C")
    scores = np.repeat(np.log(examples.prior).astype(np.float32)[:, None], rows, axis=1)
    components = []
    for _ in range(trees):
        posterior = softmax(scores, axis=0)
        gradient, hessian = targets - posterior * weight, posterior * (1 - posterior) * weight

        sampled = np.flatnonzero(random.random(rows) < min(0.7, _ROWS_PER_TREE / rows))
        moments = np.vstack([gradient[:, sampled], hessian.mean(axis=0)[sampled]]).T.copy()
        candidates = random.random((depth, axes)).argsort(axis=1)[:, :tried_axes].copy()
        axis, level = _best_splits(levels, sampled, moments, candidates).T
        level = np.minimum(level, [len(cuts[a]) - 1 for a in axis])

        leaf = step @ (levels[axis] > level[:, None])
        gradients, hessians = _leaf_sums(leaf, leaves, gradient, hessian)
        logits = _LEARNING_RATE * (gradients / (hessians + _RIDGE)).clip(
            -_LONGEST_STEP_NATS, _LONGEST_STEP_NATS
        )
        scores += logits.astype(np.float32).take(leaf, axis=1)
        at = np.array([cuts[a][i] for a, i in zip(axis, level, strict=True)])
        population = np.bincount(leaf, examples.weight, leaves).astype(np.float64)
        components.append(Component(axis, at, step, logits.T, population))
    return Draft(projection, tuple(components), np.zeros(examples.classes))


def _quantise(examples: Examples, projection: Projection) -> tuple[list[NDArray[np.float32]], Bins]:
    """The cuts that a tree may choose from on each axis, and each row's level among them."""
    balanced, known = thin(examples.labels, _ROWS_PER_TREE)[0], examples.quantised
    new = [axis for axis in projection.T if axis.tobytes() not in known]
    for axis, column in zip(new, new @ examples.scaled.T if new else (), strict=True):
        at = quantile_cuts(column[balanced], _LEVELS)
        known[axis.tobytes()] = at, np.searchsorted(at, column).astype(np.uint8)
    cuts, levels = zip(*(known[axis.tobytes()] for axis in projection.T), strict=True)
    return list(cuts), np.array(levels)


@kernel
def _leaf_sums(
    leaf: Ints, leaves: int, gradient: NDArray[np.float32], hessian: NDArray[np.float32]
) -> Floats:
    """Of both, by class and leaf."""
    sums = np.zeros((2, len(gradient), leaves))
    for i in range(len(leaf)):
        for c in range(len(gradient)):
            sums[0, c, leaf[i]] += gradient[c, i]
            sums[1, c, leaf[i]] += hessian[c, i]
    return sums


@kernel
def _best_splits(
    levels: Bins, sampled: Ints, moments: NDArray[np.float32], candidates: Ints
) -> Ints:
    """For each depth, the axis and level with the highest Σ gradient² / hessian over the leaves.

    `moments` holds each sampled row's negative gradient by class, and last its hessian.
    """
    depth, classes = len(candidates), moments.shape[1] - 1
    chosen = np.zeros((depth, 2), np.int64)
    leaf = np.zeros(len(sampled), np.int64)
    for layer in range(depth):
        best = -1.0
        for axis in candidates[layer]:
            sums = np.zeros((1 << layer, _LEVELS, classes + 1), np.float32)
            for i in range(len(sampled)):
                node, level = leaf[i], levels[axis, sampled[i]]
                for c in range(classes + 1):
                    sums[node, level, c] += moments[i, c]
            for level, gain in enumerate(_gains(sums)):
                if gain > best:
                    best, chosen[layer, 0], chosen[layer, 1] = gain, axis, level
        for i in range(len(sampled)):
            if levels[chosen[layer, 0], sampled[i]] > chosen[layer, 1]:
                leaf[i] += 1 << layer
    return chosen


@kernel
def _gains(sums: NDArray[np.float32]) -> Floats:
    """The gain of a cut above each level, from the moments summed by node and level."""
    nodes, classes = len(sums), sums.shape[2] - 1
    gains = np.zeros(_LEVELS - 1)
    for node in range(nodes):
        for level in range(1, _LEVELS):
            for c in range(classes + 1):
                sums[node, level, c] += sums[node, level - 1, c]
        for level in range(_LEVELS - 1):
            left = right = 0.0
            for c in range(classes):
                left += sums[node, level, c] ** 2
                right += (sums[node, -1, c] - sums[node, level, c]) ** 2
            below, whole = sums[node, level, classes], sums[node, -1, classes]
            gains[level] += left / (below + _RIDGE) + right / (whole - below + _RIDGE)
    return gains
